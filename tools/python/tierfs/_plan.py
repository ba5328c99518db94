"""The client's side of the plan file in include/fs/protocol.h."""

from __future__ import annotations

import functools
import operator
import os
import struct
import sys
import warnings
from collections.abc import Iterable
from typing import NamedTuple, Union

from . import _control

if sys.platform == "linux":
    import fcntl

Path = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

_NAME = b".tierfs-plan"
_PIECE_BYTES = 8192
_PATH_BYTES_MAX = 4095
_FOLDERS_MAX = 65536
# _IOW('t', 0xf0, char[8192]), _IO('t', 0xf1) and _IOW('t', 0xf3, uint64_t), as on x86, ARM and RISC-V.
_ADD = 1 << 30 | _PIECE_BYTES << 16 | ord("t") << 8 | 0xF0
_CANCEL = ord("t") << 8 | 0xF1
_LEAD = 1 << 30 | 8 << 16 | ord("t") << 8 | 0xF3


class Range(NamedTuple):
    """Part of a file, in bytes."""

    path: Path
    offset: int
    length: int


Entry = Union[Path, tuple[Path, int, int]]


def path_of(entry: Entry) -> Path:
    return entry[0] if isinstance(entry, tuple) else entry


def _range_text(offset: int, length: int) -> bytes:
    offset, length = operator.index(offset), operator.index(length)
    if offset < 0 or length < 0:
        raise ValueError(f"a range's offset and length cannot be negative: {offset}, {length}")
    return b"\t%d\t%d" % (offset, length)


def _real_path(path: bytes) -> bytes:
    return os.path.realpath(path)


def _mount_of(path: Path) -> bytes | None:
    """The top of the tierfs mount that holds a file, as this process sees it."""
    if sys.platform != "linux":
        return None
    try:
        top = os.path.dirname(_control.through_fuse(_real_path(os.fsencode(path))))
        os.getxattr(top, "system.tierfs.status")
        while top != b"/" and os.stat(os.path.dirname(top)).st_dev == os.stat(top).st_dev:
            top = os.path.dirname(top)
    except (OSError, ValueError):
        return None
    return top


class Plan:
    """Files or ranges in the order that they will be read, on the mount that holds the file `near`.

    A plan is advice, so a failure is only a warning, after which it does nothing. It is true while it works.
    As a context manager, it is closed at the end of the block, or cancelled by an exception.
    """

    def __init__(self, near: Path) -> None:
        self._fd: int | None = None
        self._pid = os.getpid()
        self._piece = bytearray()
        self._added_bytes = 0
        self._has_ranges = False
        self._real_folder = functools.lru_cache(_FOLDERS_MAX)(_real_path)
        top = _mount_of(near)
        if top is None:
            return
        self._prefix = os.path.join(top, b"")
        try:
            self._fd = os.open(self._prefix + _NAME, os.O_RDONLY)
        except OSError as error:
            self._give_up(error)

    def __bool__(self) -> bool:
        return self._fd is not None

    def add(self, path: Entry, offset: int | None = None, length: int | None = None) -> None:
        """Takes a path, or a path, an offset and a length, which may be one tuple.

        Entries are sent a few hundred at a time. Those outside the mount are left out.
        """
        if isinstance(path, tuple):
            path, offset, length = path
        if (offset is None) != (length is None):
            raise TypeError("a range needs both an offset and a length")
        suffix = b"" if offset is None or length is None else _range_text(offset, length)
        if not self:
            return
        given = os.fsencode(path)
        if b"\0" in given:
            return
        folder, name = os.path.split(given)
        real = os.path.join(self._real_folder(folder), name)
        if not real.startswith(self._prefix):  # It may be a symlink into the mount.
            real = self._real_folder(real)
        inside = real[len(self._prefix):] + suffix
        if not real.startswith(self._prefix) or len(inside) > _PATH_BYTES_MAX:
            return
        if len(self._piece) + len(inside) >= _PIECE_BYTES:
            self.flush()
        self._piece += inside + b"\0"
        self._added_bytes += len(inside) + 1
        self._has_ranges |= bool(suffix)

    def flush(self) -> None:
        """Sends the paths added so far."""
        piece, self._piece = self._piece, bytearray()
        if piece:
            self._control(_ADD, piece.ljust(_PIECE_BYTES, b"\0"))

    def tell(self) -> int:
        """The place just after the last entry, for reached()."""
        return self._added_bytes

    def reached(self, place: int) -> None:
        """The readers have got this far. The mount cannot see that of ranges that are in the page cache."""
        self.flush()
        if self._has_ranges:
            self._control(_LEAD, bytearray(struct.pack("=Q", self._added_bytes - place)))

    def close(self) -> None:
        """No more paths will come. The mount follows the plan to its end."""
        self.flush()
        self._release()

    def cancel(self) -> None:
        """The rest of the files will not be read."""
        self._control(_CANCEL, bytearray(1))
        self._release()

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self.cancel()
        else:
            self.close()

    def _control(self, command: int, argument: bytearray) -> None:
        # A forked worker has a copy of this object, but the plan is not its own.
        if self._fd is None or os.getpid() != self._pid:
            return
        try:
            fcntl.ioctl(self._fd, command, argument)
        except OSError as error:
            self._give_up(error)

    def _release(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def _give_up(self, error: OSError) -> None:
        self._release()
        warnings.warn(f"the tierfs mount at {os.fsdecode(self._prefix)} refused a plan, so reading goes on "
                      f"without one: {error.strerror}", RuntimeWarning)


def plan(paths: Iterable[Entry]) -> bool:
    """Plans a whole list at once, on the mount that holds its first file. False if there is no such mount."""
    rest = iter(paths)
    first = next(rest, None)
    if first is None:
        return False
    with Plan(path_of(first)) as made:
        made.add(first)
        for path in rest if made else ():
            made.add(path)
        made.flush()
        return bool(made)
