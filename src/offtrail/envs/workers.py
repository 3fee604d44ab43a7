"""An object that lives in a process of its own, which can neither hang its owner by dying nor outlive it.

`multiprocessing` does not fit: it runs the user's script again in each child, and a sweep's workers
may not have children through it.
"""

import contextlib
import os
import pickle
import select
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
from offtrail.core.signals import catching

# A scheduler sends SIGTERM to every process of a job. Workers go on, so that their owner can save.
# The pipes leave the standard streams, which a simulator and its children may read and write.
_START = """
import os, pickle, signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.path[:] = pickle.load(requests)
from offtrail.envs.workers import serve
serve(requests, replies, int(sys.argv[1]))
"""
_CLOSING_SECONDS = 60  # for the object's own `close`
_GRACE_SECONDS = 2  # for a call that is under way when the owner leaves


class Worker:
    """Builds `build()` in a new process. Each `send` calls one of its methods, and `receive` has the result.

    Its `close` is called at the end, also if the owner dies. `name` says in errors what the process held.
    """

    def __init__(self, build: Callable[[], Any], name: str) -> None:
        self.name, self.busy = name, False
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
        self.busy = True
        self._write((method, arguments))

    def receive(self) -> Any:
        try:
            fault, result = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            raise RunError(f"The process of {self.name} {_ending(self.process.returncode)}.") from None
        self.busy = False
        if fault is RunError:
            raise RunError(f"The process of {self.name} failed:\n{result}")
        if fault:
            raise fault(*result)
        return result

    def dismiss(self) -> None:
        """Let it begin to close."""
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                pipe.close()

    def close(self) -> None:
        """Wait until it has closed. If it dies or hangs, the processes that it started are ended too."""
        self.dismiss()
        if self.process.returncode is not None:
            return
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5 * _GRACE_SECONDS if self.busy else _CLOSING_SECONDS)
        finally:
            if self.process.returncode != 0 and os.name == "posix":
                with contextlib.suppress(OSError):
                    os.killpg(self.process.pid, signal.SIGKILL)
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


class _Abandoned(BaseException):
    """Ends a call whose result nobody waits for."""


def serve(requests: IO[bytes], replies: IO[bytes], owner: int) -> None:
    """The worker's side: answer requests until the owner closes the pipe or dies, then close the object."""
    held, closing, closed = None, threading.Event(), threading.Event()

    def abandon(*_: Any) -> None:
        if not closing.is_set():
            raise _Abandoned

    with catching(lambda *_: None):
        if os.name == "posix":
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.siginterrupt(number, False)
            signal.signal(signal.SIGUSR2, abandon)
            os.register_at_fork(after_in_child=replies.close)  # or a fork would hide this process's death
            threading.Thread(target=_watch, args=(requests, owner, closing, closed), daemon=True).start()
        try:
            with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError, _Abandoned):
                recipe = pickle.load(requests)
                while True:
                    method, arguments = pickle.load(requests)
                    reply: tuple[Any, Any]
                    try:
                        held = pickle.loads(recipe)() if held is None else held
                        reply = None, getattr(held, method)(*arguments)
                    except InputError as error:
                        reply = InputError, (str(error),)
                    except (SystemExit, KeyboardInterrupt) as error:
                        reply = type(error), error.args
                    except Exception:
                        reply = RunError, traceback.format_exc().rstrip()
                    _post(replies, reply)
        finally:
            closing.set()
            with contextlib.suppress(OSError):
                replies.close()
            if held is not None:
                held.close()
            sys.unraisablehook = lambda _: None  # a closed MuJoCo renderer complains during Python's exit
            closed.set()


def _watch(requests: IO[bytes], owner: int, closing: threading.Event, closed: threading.Event) -> None:
    """A worker that is stuck in its simulator would never notice that its owner has left."""
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    while os.getppid() == owner and not hang_up.poll(500):
        pass
    if not closing.wait(_GRACE_SECONDS):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
    if closing.wait(_GRACE_SECONDS) and closed.wait(_CLOSING_SECONDS):
        time.sleep(_GRACE_SECONDS)  # for Python's own exit, which a simulator's thread can hold up
    os.killpg(0, signal.SIGKILL)
