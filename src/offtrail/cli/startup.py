"""Starting and ending the command's process quickly."""

import gc


def load_trainer() -> None:
    """Import PyTorch, Numba and the trainer, and hide their objects from the garbage collector.

    They live as long as the process, and passes over them take a second at its start and its end.
    """
    gc.disable()
    try:
        import offtrail.cli.result  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
