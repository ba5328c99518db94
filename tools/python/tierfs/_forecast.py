"""What an iterator is going to yield, found without drawing from it.

Drawing early would change the job: it moves random generators, and the position that a checkpoint saves. A
live iterator cannot be copied either, except with its whole process. So a forked process runs on ahead.

That process never waits for the job, since every page that the job writes while it lives is held twice.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import pickle
import random
import signal
import socket
import sys
from collections.abc import Generator, Iterable
from typing import Any, NoReturn, TypeVar

if sys.platform == "linux":
    import resource

T = TypeVar("T")

_PATIENCE_S = 10
_LIFE_S = 60
_BUFFER_BYTES = 1 << 20  # The kernel may grant less.
_PR_SET_DUMPABLE = 4

in_forecast = False


def _protect_shared_memory() -> None:
    """From here on a write to it ends this process, with no core dump."""
    libc = ctypes.CDLL(None)
    with open("/proc/self/maps", "rb") as maps:
        spans = [fields[0] for fields in map(bytes.split, maps) if fields[1] in (b"rw-s", b"rwxs")]
    libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))
    for span in spans:
        start, end = (int(address, 16) for address in span.split(b"-"))
        if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ):
            raise OSError("shared memory cannot be protected")


def _isolate(keep: int) -> None:
    """Keeps this process from what it shares with the job: finalizers, files, connections and memory."""
    gc.disable()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # It would wait for threads that a fork leaves behind.
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd != keep:
            os.dup2(null, fd)
    _protect_shared_memory()
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))  # Nor may it open or connect again.


def _run_ahead(items: Iterable[T], job: socket.socket, random_state: tuple[Any, ...]) -> NoReturn:
    global in_forecast
    try:
        in_forecast = True
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.alarm(_LIFE_S)
        _isolate(job.fileno())
        random.setstate(random_state)  # A fork seeds it afresh.
        job.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        job.setblocking(False)
        with job.makefile("wb") as stream:
            for item in items:
                stream.write(pickle.dumps(item))
    finally:
        os._exit(0)


def _fork(items: Iterable[T], job: socket.socket) -> int:
    random_state = random.getstate()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # The handlers are the job's.
    try:
        return os.fork() or _run_ahead(items, job, random_state)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def forecast(items: Iterable[T]) -> Generator[T, None, None]:
    """Yields what `items` would, from where it stands at the first next().

    It ends early once a socket's buffer has been filled, and on any failure.
    """
    job = os.getpid()
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        ours, theirs = socket.socketpair()
        with ours, theirs, ours.makefile("rb") as stream:
            child = _fork(items, theirs)
            try:
                theirs.close()
                ours.settimeout(_PATIENCE_S)
                while True:
                    yield pickle.load(stream)
            finally:
                if os.getpid() == job and os.waitpid(child, os.WNOHANG)[0] == 0:
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
