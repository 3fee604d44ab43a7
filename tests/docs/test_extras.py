"""What skips for lack of an optional library, and what the second run of CI then does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from extras import skip_without_extras

from offtrail import InputError
from offtrail.core import errors


@pytest.mark.parametrize("program", ["import absent_library", "errors.require('absent_library', 'atari')"])
def test_a_missing_optional_library_skips(program):
    with pytest.raises(pytest.skip.Exception, match="absent_library"), skip_without_extras():
        exec(program)


@pytest.mark.parametrize(
    ("program", "file"),
    [
        ("import offtrail.absent", "page.md"),
        ("import absent", errors.__file__),
        ("raise InputError", "page.md"),
    ],
)
def test_other_errors_fail(program, file):
    try:
        with pytest.raises((ModuleNotFoundError, InputError)), skip_without_extras():
            exec(compile(program, file, "exec"))
    except pytest.skip.Exception:
        pytest.fail("It was skipped.")


def test_the_second_run_has_only_the_skipped_tests_and_lets_none_stay_skipped(tmp_path):
    def run(*options):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_ADDOPTS": ""}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        command = [sys.executable, "-m", "pytest", "-q", "-p", "extras", *options]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result.returncode, result.stdout.splitlines()[-1].split(" in ")[0]

    needs = "__import__('pytest').importorskip('optional')"
    (tmp_path / "test_some.py").write_text(f"def test_a(): pass\ndef test_b(): {needs}\n")
    (tmp_path / "test_all.py").write_text(f"{needs}\ndef test_c(): pass\ndef test_d(): pass\n")
    assert run() == (0, "1 passed, 2 skipped")
    assert run("--last-skipped") == (1, "2 skipped")
    (tmp_path / "optional.py").touch()
    assert run("--last-skipped") == (0, "3 passed")
