"""An object that lives in a process of its own, which can neither hang its owner by dying nor outlive it.

`multiprocessing` does not fit: it runs the user's script again in each child, and a sweep's workers
may not have children through it.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from offtrail.core.errors import InputError, RunError

# A scheduler sends SIGTERM to every process of a job. Workers go on, so that their owner can save.
_START = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
from offtrail.envs.workers import serve
serve(int(sys.argv[1]))
"""
_CLOSING_SECONDS = 2


class Worker:
    """Builds `build()` in a new process. Each `send` calls one of its methods, and `receive` has the result.

    `name` says in errors what the process held.
    """

    def __init__(self, build: Callable[[], Any], name: str) -> None:
        self.name = name
        try:
            recipe = cloudpickle.dumps(build)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The function that makes the env cannot be sent to another process ({error}). "
                "Let it create all that the env needs, or use one thread."
            ) from error
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            process_group=0,  # out of reach of Ctrl-C, also before its first line has run
        )
        assert self.process.stdin
        assert self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        self._write(sys.path)
        self._write(recipe)

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def receive(self) -> Any:
        try:
            fault, result = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            raise RunError(f"The process of {self.name} {_ending(self.process.returncode)}.") from None
        if fault is InputError:
            raise InputError(result)
        if fault:
            raise RunError(f"The process of {self.name} failed:\n{result}")
        return result

    def close(self) -> None:
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self.process.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _write(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the process is gone, which `receive` reports
            _post(self._requests, message)


def _post(pipe: IO[bytes], message: Any) -> None:
    try:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except Exception:  # a lambda, or an info that holds an open file
        data = cloudpickle.dumps(_sendable(message))
    pipe.write(data)
    pipe.flush()


def _sendable(value: Any) -> Any:
    """`value` with None in place of whatever cannot be pickled."""
    if type(value) is dict:
        return {key: _sendable(child) for key, child in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_sendable, value))
    try:
        cloudpickle.dumps(value)
    except Exception:
        return None
    return value


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    hint = " The machine may have run out of memory." if status == -9 else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}).{hint}".rstrip(".")


def serve(owner: int) -> None:
    """The worker's side: answer requests until the owner closes the pipe or dies."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a simulator prints must not reach the replies
    if os.name == "posix":
        threading.Thread(target=_die_with, args=(owner,), daemon=True).start()
    held = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        recipe = pickle.load(requests)
        while True:
            method, arguments = pickle.load(requests)
            try:
                held = pickle.loads(recipe)() if held is None else held
                reply = (None, getattr(held, method)(*arguments))
            except InputError as error:
                reply = (InputError, str(error))  # type: ignore[assignment]
            except Exception:
                reply = (RunError, traceback.format_exc().rstrip())  # type: ignore[assignment]
            _post(replies, reply)
    os._exit(0)


def _die_with(owner: int) -> None:
    """A worker that is stuck in its simulator would never notice the closed pipe."""
    while os.getppid() == owner:
        time.sleep(0.5)
    os._exit(1)
