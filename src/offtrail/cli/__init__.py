"""The command line. Each verb imports what it needs only when it runs, so that `--help` is quick."""

import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

import offtrail
from offtrail.cli import check, evaluate, export, listing, report, resume, search, sweep, train
from offtrail.core.errors import InputError, Notice, RunError
from offtrail.core.signals import Interrupted

app = typer.Typer(
    help="Exploration for reinforcement learning. Try: offtrail train MiniGrid-DoorKey-8x8-v0",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.train)
app.command("search")(search.search)
app.command("resume")(resume.resume)
app.command("eval")(evaluate.evaluate)
app.command("export")(export.export)
app.command("sweep")(sweep.sweep)
app.command("report")(report.report)
app.command("list")(listing.show)
app.command("check")(check.check)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if version:
        print(f"offtrail {offtrail.__version__}")
        raise typer.Exit


def main() -> None:
    """Exits with 2 after a mistake in the input, 1 if a run fails, and 128 + the signal that stopped it."""
    show_warning = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any) -> None:
        if category is Notice:
            print(f"Note: {message}", file=sys.stderr, flush=True)
        else:
            show_warning(message, category, *where)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", Notice)
            warnings.showwarning = show  # type: ignore[assignment]
            app(prog_name="offtrail")
    except InputError as error:
        _leave(error, 2, "Error: ")
    except RunError as error:
        _leave(error, 1, "Error: ")
    except Interrupted as stop:
        _leave(stop, 128 + stop.signal_number, "")


def _leave(error: BaseException, status: int, prefix: str) -> NoReturn:
    print(f"{prefix}{error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    sys.exit(status)
