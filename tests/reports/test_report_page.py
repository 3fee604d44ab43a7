"""The page, its files and the terminal, from the command line and in a real browser."""

import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from run_folders import write_run, write_seeds

from offtrail import InputError, reports
from offtrail.cli.report import report as command
from offtrail.experiments.search import search
from offtrail.reports.exploration import default_entries, early_and_late, read_sample, visit_map

ODD = "=1+<script>document.title='ran'</script> [bold]$\\frac$ \x1b[31m"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
CHROMIUM_FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The folder that `offtrail report` ran in, and what it printed."""
    root = tmp_path_factory.mktemp("report")
    write_seeds(root, [0.1, 0.2, 0.6], "plain", env=ODD)
    write_seeds(root, [0.7, 0.8, 0.9], "mix", env=ODD, bonus="e3b+rnd", steps_to_success=400, maps=True)
    write_run(root / "broken", env=ODD, seed=3, reached=10, status="failed", error=ODD)
    code = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); import offtrail.cli as c"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; c.main()", "report", root],
        capture_output=True,
        text=True,
        check=True,
    )
    return root, done.stdout


def test_the_terminal_shows_the_results_and_what_was_left_out(written):
    root, output = written
    row = next(line for line in output.splitlines() if line.startswith("e3b+rnd"))
    assert row.split() == ["e3b+rnd", "1,000", "3", "-", "0.8", "[0.7,", "0.9]", "1", "3", "400", "4"]
    assert f"Left out: {root / 'broken'}: failed at 10 of 1,000 steps" in output
    assert "[bold]" in output
    assert "\x1b" not in output


def test_a_report_never_loads_torch(written):
    assert written[1].endswith("False\n")


def test_tables_are_saved_with_numbers_as_numbers_and_text_as_text(written):
    with (written[0] / "report_files" / "results.csv").open(newline="") as file:
        plain, mix = csv.DictReader(file)
    assert plain["env"].startswith("'=1+")
    assert [float(mix[key]) for key in ("return", "return_low", "return_high")] == pytest.approx(
        [0.8, 0.7, 0.9]
    )
    assert (plain["steps_to_success"], float(mix["steps_to_success"])) == ("inf", 400)


def test_the_page_works_alone_in_a_browser(written, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    alone = tmp_path / "moved.html"
    shutil.copy(written[0] / "report.html", alone)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(alone.as_uri())
        assert (requests, errors, page.title()) == ([alone.as_uri()], [], "offtrail report")
        drawn = page.evaluate("[...document.images].filter(i => i.naturalWidth > 500).map(i => i.className)")
        assert drawn[:4] == ["return", "solved by steps", "solved by seconds", "IQM"]
        assert {"profiles", "probability", "raw bonus", "visits", "bonus per visit"} < set(drawn)
        assert len(list((written[0] / "report_files").glob("*.png"))) == len(drawn)
        assert "0.8 [0.7, 0.9]" in page.inner_text("#results")
        assert "<script>" in page.inner_text("#left_out")
        assert not page.is_visible("#runs")
        page.click("text=Every run")
        assert page.locator("#runs tbody tr:visible").count() == 7
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_run_still_going_gets_its_panels_and_old_figures_go(tmp_path):
    run = write_run(tmp_path / "run", bonus="rnd", reached=500, status="running")
    (run / "visits.npz").write_bytes(b"PK\x03\x04 cut short")
    (files := tmp_path / "page_files").mkdir()
    for name in ["learning-3.png", "mine.png"]:
        (files / name).touch()
    result = reports.report(run, tmp_path / "page.html", format="PDF")
    assert [path.name for path in files.glob("*.png")] == ["mine.png"]
    assert [path.read_bytes()[:4] for path in files.glob("exploration-*.pdf")] == [b"%PDF"] * 4
    assert any("visits.npz is damaged" in note for note in result.notes)


def test_maps_show_the_first_and_last_quarter(tmp_path):
    (early, first, _), (late, last, paid) = early_and_late(write_run(tmp_path / "run", maps=True))
    assert (early, late) == ("steps 0 to 250", "steps 750 to 1,000")
    assert (first[0, 0], first.count(), last[2, 3], last.count(), paid[2, 3]) == (20, 1, 40, 1, 0.5)


def test_a_map_of_pickled_objects_is_refused(tmp_path):
    np.savez(tmp_path / "visits.npz", visits=np.array([{}]), bonus=[0], steps=[0])
    with pytest.raises(InputError, match="allow_pickle"):
        early_and_late(tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": "config.toml"}, r"ends in \.html"),
        ({"out": "config.toml/page.html"}, "Cannot write"),
        ({"format": "pgn"}, "Did you mean 'png'"),
        ({"ranges": ["Grid-v0=1:0"]}, "LOW below HIGH"),
        ({"ranges": ["0:1"]}, "ENV=LOW:HIGH"),
        ({"labels": ["no bons=Plain"]}, "Did you mean 'no bonus'"),
        ({"labels": ["no bonus"]}, "NAME=LABEL"),
        ({"order": ["rnd"]}, "--order"),
        ({"baseline": "Grid-v0"}, "--baseline"),
        ({"entries": "0"}, "two entries"),
        ({"width": float("nan")}, "inches"),
    ],
)
def test_mistakes_get_a_message(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(write_run(tmp_path / "run"))
    with pytest.raises(InputError, match=words):
        command(["."], **options)


@pytest.mark.parametrize(
    "link", ["report.html", ".report.html.partial", "report_files/runs.csv", "report_files"]
)
def test_nothing_is_written_or_deleted_through_a_link(tmp_path, link):
    run = write_run(tmp_path / "run", rows=0, reached=10, status="running")
    (outside := tmp_path / "outside").mkdir()
    for name in ("runs.csv", "scales.csv"):
        (outside / name).write_text("mine")
    (run / link).parent.mkdir(exist_ok=True)
    (run / link).symlink_to(outside if link == "report_files" else outside / "runs.csv")
    if link == "report_files":
        with pytest.raises(InputError, match="is a link"):
            reports.report(run)
    else:
        assert "running" in (reports.report(run).files / "runs.csv").read_text()
    assert [path.read_text() for path in outside.iterdir()] == ["mine", "mine"]


def write_sample(folder, observations, visits):
    names, steps = ["pos[0]", "fixed", "pos[1]"], np.arange(len(visits))
    np.savez(folder / "coverage.npz", names=names, observations=observations, visits=visits, steps=steps)
    return read_sample(folder)


def test_a_map_counts_the_visits_to_two_entries_on_axes_shared_with_other_runs(tmp_path):
    near = write_sample(tmp_path, [[0, 7, 0], [0, 7, 0], [0.5, 7, 1]], [10, 1, 4])
    far = write_sample(tmp_path, [[1, 7, 1]], [1])
    assert default_entries([near, far]) == (0, 2)
    assert default_entries([far]) == ("steps", 0)
    axes = visit_map(near, ("0", "pos[1]"), [near, far])
    assert axes.collections[0].get_array().tolist() == [[11, None, None], [None, 4, None]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("pos[0]", "pos[1]")


def test_each_panel_is_a_file_of_the_width_asked_for(tmp_path):
    run = write_run(tmp_path / "run", rows=0, reached=10, status="running")
    write_sample(run, [[0, 7, 0], [1, 7, 1]], [1, 1])
    (panel,) = reports.report(run, format="pdf", width=2.5, map=(2, "steps")).files.glob("*.pdf")
    assert re.search(rb"/MediaBox \[ 0 0 180 ", panel.read_bytes())
    with pytest.raises(InputError, match="from 0 to 2"):
        reports.report(run, map=(0, 3))
    assert panel.exists()


def test_a_searchs_folder_gets_its_own_table_curves_and_map(tmp_path, capsys):
    found = search("Maze-A-v0", out=tmp_path / "search", steps=6000, progress=False)
    command([found.path])
    assert "Searches: 1." in capsys.readouterr().out
    drawn = sorted(path.name.split("-")[2] for path in (found.path / "report_files").glob("*.png"))
    assert drawn == ["best", "cells", "map"]

    write_run(tmp_path / "run", env="Maze-A-v0", rows=0, status="running")
    result = reports.report(tmp_path)
    ((row,), (trained,)) = result.tables["searches"].rows, result.tables["results"].rows
    assert (row["best return"], row["coverage"], trained["seeds"]) == (1, found.coverage, 0)
    assert [run.folder.name for run in reports.load_runs([tmp_path])[0]] == ["run"]
