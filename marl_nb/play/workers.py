"""Objects that live in other processes, and whose methods are called side by side.

A worker is a fresh interpreter that is sent its object through cloudpickle. So it starts alike on
every system, takes classes and lambdas from a notebook, and never runs the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

import cloudpickle
import psutil

MAX_WORKERS = 256

START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from marl_nb.play.workers import serve; serve(int(sys.argv[1]))"
)


class WorkerError(RuntimeError):
    """A worker died, or failed in a way that cannot be sent back as it is."""


class WorkerTraceback(Exception):
    """The cause of an error that a worker raised. Its text is the traceback from over there."""


def share_out(items: range, workers: int) -> list[range]:
    """`items` in one run for each worker that can be kept busy, or in one for this process."""
    if not isinstance(workers, Integral) or not 0 <= workers <= MAX_WORKERS:
        raise ValueError(f"workers must be a whole number from 0 to {MAX_WORKERS}: {workers!r}.")
    size, parts = len(items), max(1, min(workers, len(items)))
    return [items[size * n // parts : size * (n + 1) // parts] for n in range(parts)]


class Workers:
    """What each of `makers` returns: in a process of its own if `remote`, else in this one."""

    def __init__(self, makers: Sequence[Callable[[], Any]], remote: bool) -> None:
        self.local = [] if remote else [make() for make in makers]
        self._remote = [_Worker(make) for make in makers] if remote else []

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call `method` on the first objects, each with its own tuple of `arguments`."""
        if not self._remote:
            return [getattr(o, method)(*a) for o, a in zip(self.local, arguments, strict=False)]
        answers = [w.ask(method, a) for w, a in zip(self._remote, arguments, strict=False)]
        return [answer() for answer in answers]

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        for worker in self._remote:
            worker.stop()


class _Worker:
    """One process. A thread talks to it, so that an interrupt cannot leave half a message."""

    def __init__(self, make: Callable[[], Any]) -> None:
        try:
            self._maker = cloudpickle.dumps(make)
        except Exception as error:
            raise TypeError(
                f"A worker needs a copy of make_env and of each policy, and got none: {error}. "
                "Open files, locks and connections inside the environment, or pass workers=0."
            ) from error
        self._start()

    def _start(self) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-c", START, str(os.getpid()), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1", **os.environ},
            start_new_session=True,  # an interrupt is for the owner alone
        )
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._requests.put((self._maker, None))
        self.stop = weakref.finalize(self, _stop, process, self._requests)
        Thread(target=_talk, args=(process, self._requests), daemon=True).start()

    def ask(self, method: str, arguments: tuple[Any, ...]) -> Callable[[], Any]:
        """Start a call, and give the function that waits for its result."""
        if not self.stop.alive:
            self._start()
        reply: SimpleQueue[bytes | None] = SimpleQueue()
        self._requests.put((cloudpickle.dumps((method, arguments)), reply))
        return partial(self._answer, reply)

    def _answer(self, reply: "SimpleQueue[bytes | None]") -> Any:
        if (message := reply.get()) is None:
            self.stop()
            raise WorkerError(
                f"A worker died, with exit code {self._process.returncode}: the environment "
                "crashed, left the interpreter, or ran out of memory. A model is kept as trained "
                "so far, and the next call starts a new worker with fresh environments."
            )
        result, trace = pickle.loads(message)
        if trace:
            raise result from WorkerTraceback(f"\n{trace}")
        return result


def _talk(process: Any, requests: "SimpleQueue[Any]") -> None:
    with suppress(OSError), process:
        for message, reply in iter(requests.get, None):
            answer = None
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                _send(message, process.stdin)
                answer = reply and pickle.load(process.stdout)
            if reply:
                reply.put(answer)


def _stop(process: "subprocess.Popen[bytes]", requests: "SimpleQueue[Any]") -> None:
    requests.put(None)
    try:
        process.wait(1)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _send(message: bytes, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve(owner: int) -> None:
    """A worker's life: make its object, and answer calls until the owner is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_end_with, args=(psutil.Process(owner),), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an environment prints must not get into the replies
    with suppress(EOFError, BrokenPipeError):
        maker, made = pickle.load(requests), None
        while message := pickle.load(requests):
            try:
                made = made or pickle.loads(maker)()
                method, arguments = pickle.loads(message)
                reply = cloudpickle.dumps((getattr(made, method)(*arguments), None))
            except Exception as error:
                reply = cloudpickle.dumps((_sendable(error), traceback.format_exc()))
            _send(reply, replies)


def _sendable(error: Exception) -> Exception:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return WorkerError(f"{type(error).__name__}: {error}")


def _end_with(owner: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
