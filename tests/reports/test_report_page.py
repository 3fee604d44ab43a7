"""The page, its files and the terminal, from the command line and in a real browser."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from run_folders import write_run, write_seeds

from offtrail import InputError, reports
from offtrail.cli.report import report as command
from offtrail.reports.exploration import early_and_late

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
        assert drawn == ["learning", "aggregates", "profiles", "improvement", "exploration", "exploration"]
        assert len(list((written[0] / "report_files").glob("*.png"))) == len(drawn)
        assert "0.8 [0.7, 0.9]" in page.inner_text("#results")
        assert "<script>" in page.inner_text("#left_out")
        assert not page.is_visible("#runs")
        page.click("text=Every run")
        assert page.locator("#runs tbody tr:visible").count() == 7
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_run_still_going_gets_its_close_up_and_old_figures_go(tmp_path):
    run = write_run(tmp_path / "run", bonus="rnd", reached=500, status="running")
    (run / "visits.npz").write_bytes(b"PK\x03\x04 cut short")
    (files := tmp_path / "page_files").mkdir()
    for name in ["learning-3.png", "mine.png"]:
        (files / name).touch()
    result = reports.report(run, tmp_path / "page.html", format="PDF")
    assert {path.name for path in files.glob("*.p*")} == {"exploration-1.pdf", "mine.png"}
    assert (files / "exploration-1.pdf").read_bytes().startswith(b"%PDF")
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
    ],
)
def test_mistakes_get_a_message(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(write_run(tmp_path / "run"))
    with pytest.raises(InputError, match=words):
        command(["."], **options)
