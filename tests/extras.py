"""Tests that need an optional library: skipping them without it, and running them alone once it is there."""

import contextlib
import re
import traceback
from pathlib import Path

import pytest

SKIPPED = "offtrail/skipped"  # the key in pytest's cache


@contextlib.contextmanager
def skip_without_extras():
    """Skip if a user's program imports a missing library, or offtrail asks for an extra.

    A missing library that offtrail imports without asking for its extra is a failure.
    """
    import offtrail

    try:
        yield
    except ModuleNotFoundError as error:
        source = Path(offtrail.__file__).parent
        files = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
        if (error.name or "").startswith("offtrail") or any(source in file.parents for file in files):
            raise
        pytest.skip(f"could not import {error.name!r}")
    except offtrail.InputError as error:
        if not isinstance(error.__cause__, ModuleNotFoundError) or " extra" not in str(error):
            raise
        pytest.skip(f"could not import {error.__cause__.name!r}")


def pytest_addoption(parser):
    parser.addoption(
        "--last-skipped",
        action="store_true",
        help="run only what the last run skipped, and fail if a library is still missing",
    )


def pytest_configure(config):
    if config.getoption("--last-skipped"):
        config.pluginmanager.register(Rerun(config))
    elif hasattr(config, "cache") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Record())


class Record:
    """Notes which tests and files a run skips."""

    def __init__(self):
        self.reasons = {}

    def pytest_runtest_logreport(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            self.reasons[report.nodeid] = report.longrepr[2]

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session):
        session.config.cache.set(SKIPPED, sorted(self.reasons))


class Rerun(Record):
    """Runs what `Record` noted."""

    def __init__(self, config):
        super().__init__()
        self.chosen = set(config.cache.get(SKIPPED, []))

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self.chosen & {item.nodeid, item.nodeid.split("::")[0]}]

    def pytest_sessionfinish(self, session):
        if any(re.search(r"could not import|\bextra\b", reason) for reason in self.reasons.values()):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            print("\nSome tests are still skipped for lack of a library. Add it to the 'dev' extra.")
