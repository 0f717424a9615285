"""Running a function in a child process, so that a crash or a hang costs that call alone.

Each calling thread keeps one child. Children are plain subprocesses, which dask's daemonic workers may start too.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_local = threading.local()
_children: set[subprocess.Popen[bytes]] = set()


class LostError(Exception):
    """The child crashed, was killed, raised something unforeseen, or ran out of time."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


def _start(threads: int) -> subprocess.Popen[bytes]:
    environment = (
        os.environ
        | dict.fromkeys(THREAD_VARIABLES, str(threads))
        | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    )
    command = [sys.executable, "-P", "-m", __name__, str(threads), str(os.getpid())]
    # Decoders' own messages are dropped: they could quote a patient's details.
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )
    _children.add(child)
    return child


def _stop(child: subprocess.Popen[bytes]) -> None:
    _children.discard(child)
    child.kill()
    child.wait()


def stop_children() -> None:
    for child in list(_children):
        _stop(child)


def _call(function: Callable[..., T], arguments: tuple[Any, ...], timeout_s: float, threads: int) -> T:
    child = getattr(_local, "child", None)
    if child is None or child.poll() is not None:
        child = _local.child = _start(threads)
    assert child.stdin and child.stdout
    started, timer = time.monotonic(), threading.Timer(timeout_s, child.kill)
    timer.start()
    try:
        pickle.dump((function, arguments), child.stdin)
        child.stdin.flush()
        done, value = pickle.load(child.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        was_stopped, late = child not in _children, time.monotonic() - started >= timeout_s
        _stop(child)
        cause = (
            f"it was still running after {timeout_s:g} s"
            if late
            else f"its process crashed or was killed (status {child.returncode})"
        )
        raise LostError(cause, late or was_stopped) from None
    finally:
        timer.cancel()
    if not done:
        _stop(child)  # After running out of memory, or a CUDA error, only a new process is sure to be sound.
        raise LostError(value)
    return value


def isolated(function: Callable[..., T], arguments: tuple[Any, ...], timeout_s: float, threads: int = 1) -> T:
    """A call that is lost is tried once more in a new child, unless it ran out of time."""
    try:
        return _call(function, arguments, timeout_s, threads)
    except LostError as lost:
        if lost.timed_out:
            raise
    return _call(function, arguments, timeout_s, threads)


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent or os.name == "nt":
        time.sleep(0.2)
    os._exit(1)


def _serve(threads: int, parent: int) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that a library prints may get among the replies.
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    from gpucad.backends import become_worker

    become_worker(threads)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = True, function(*arguments)
            except Exception as error:
                reply = False, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
