"""The client's side of the control file in include/fs/protocol.h."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

if sys.platform == "linux":
    import fcntl

_NAME = b".tierfs-control"
_ALIAS_SUFFIX = b"+fuse"
_PIECE_BYTES = 8192
_MESSAGE_BYTES = 65536
_INODES_MAX = 1024
# _IOW('t', 0xf2, char[8192]), as x86, ARM and RISC-V number it.
_SEND = 1 << 30 | _PIECE_BYTES << 16 | ord("t") << 8 | 0xF2
_PAUSE_S = 0.05
# A command that itself brings the worker down must not do so for ever.
_SENDS_MAX = 100

_connections: set[int] = set()


class Error(OSError):
    """The mount refused a command, or could not carry it out. The message says why."""


def _close_inherited() -> None:
    """A loader's workers would otherwise keep a command alive, and one of the user's connections."""
    while _connections:
        with contextlib.suppress(OSError):
            os.close(_connections.pop())


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_inherited)


def query(path: bytes, name: str) -> Any:
    """The mount's answer about a path, or None if it has none."""
    if sys.platform != "linux":
        return None
    while True:
        try:
            return json.loads(os.getxattr(path, f"system.tierfs.{name}"))
        except ConnectionAbortedError:  # The worker was replaced, on a kernel that cannot ask again.
            time.sleep(_PAUSE_S)
        except OSError as error:
            if error.errno in (errno.ENOTSUP, errno.ENODATA):
                return None
            raise


def through_fuse(path: bytes) -> bytes:
    """A real path; or if it is in a pack that the kernel serves, the path to that file through FUSE."""
    end = path.rfind(b"@")
    while end >= 0 and sys.platform == "linux":
        top = path[:end] + path[end:].partition(b"/")[0]
        with contextlib.suppress(OSError):
            if os.path.ismount(top) and query(top + _ALIAS_SUFFIX, "pass") is not None:
                return top + _ALIAS_SUFFIX + path[len(top):]
        end = path.rfind(b"@", 0, end)
    return path


def is_on_mount(path: bytes) -> bool:
    """Whether a real path is in a tierfs mount, or would be if it could be reached."""
    while True:
        try:
            return query(through_fuse(path), "status") is not None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if path == os.path.dirname(path):
                return False
            path = os.path.dirname(path)


def directory_of(path: bytes) -> bytes:
    return path if os.path.isdir(path) else os.path.dirname(path)


def _check_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline:
        raise TimeoutError(errno.ETIMEDOUT, "the tierfs mount did not finish in time")


@contextlib.contextmanager
def _connect(path: bytes, deadline: float | None) -> Iterator[int]:
    os.stat(path)
    while True:
        try:
            fd = os.open(os.path.join(directory_of(path), _NAME), os.O_RDONLY | os.O_NOFOLLOW)
            break
        except BlockingIOError:  # This user has too many commands running.
            _check_time(deadline)
            time.sleep(_PAUSE_S)
        except FileNotFoundError:
            raise Error(f"{os.fsdecode(path)}: there is no control file beside it; mount a directory and not "
                        "one file, or run 'tierfs restart' if tierfs was upgraded") from None
    _connections.add(fd)
    try:
        yield fd
    finally:
        _connections.discard(fd)
        os.close(fd)


def _converse(fd: int, request: dict[str, Any], deadline: float | None) -> dict[str, Any]:
    message = json.dumps(request).encode() + b"\0"
    for at in range(0, len(message), _PIECE_BYTES):
        fcntl.ioctl(fd, _SEND, bytearray(message[at:at + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")))
    while True:
        with contextlib.suppress(BlockingIOError):
            received = os.read(fd, _MESSAGE_BYTES)
            if not received:
                raise BrokenPipeError
            reply = json.loads(received)
            if "error" in reply:
                raise Error(reply["error"])
            if "done" in reply:
                return dict(reply["done"])
        _check_time(deadline)


def order(request: dict[str, Any], paths: Sequence[bytes], deadline: float | None = None) -> dict[str, Any]:
    """Gives one command about real paths of one mount, again to each new worker, and returns its totals."""
    for _ in range(_SENDS_MAX):
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ConnectionAbortedError):
            with _connect(paths[0], deadline) as fd:
                for at in range(0, len(paths), _INODES_MAX):
                    answers = [query(path, "pass") for path in paths[at:at + _INODES_MAX]]
                    done = _converse(fd, {**request, "inodes": [answer["inode"] for answer in answers],
                                          "passes": [answer["pass"] for answer in answers],
                                          "more": at + _INODES_MAX < len(paths)}, deadline)
                return done
    raise Error(f"the worker stopped {_SENDS_MAX} times during this command; see the mount's log")
