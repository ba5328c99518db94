"""flush, promote, pin, unpin and where, with the rights and limits of whoever calls them.

Off a tierfs mount each does nothing, and returns False or None. On one, a failure raises OSError. A command
takes any number of paths, and `timeout` is in seconds: after it, TimeoutError is raised.
"""

from __future__ import annotations

import ctypes
import dataclasses
import math
import os
import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from . import _control
from ._plan import Path


@dataclasses.dataclass(frozen=True)
class Where:
    """Where a file is. One that is only partly on flash is "cold", with some `local_bytes`."""

    tier: Literal["hot", "warm", "cold"]
    flushed: bool
    size_bytes: int
    local_bytes: int


def real_path(path: Path) -> bytes:
    return os.path.realpath(os.fsencode(path))


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _sync_mount(path: bytes) -> None:
    """Makes the kernel hand over what it still holds, such as stores to a mapping."""
    folder, device = _control.directory_of(path), os.stat(path).st_dev
    while not os.access(folder, os.R_OK) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    if os.stat(folder).st_dev != device:
        os.sync()
        return
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fsdecode(path))
    finally:
        os.close(fd)


def _order(request: dict[str, Any], paths: Sequence[Path], timeout: float | None, warns: bool = True) -> bool:
    deadline = deadline_after(timeout)
    mounts: dict[int, list[bytes]] = {}
    for path in map(_control.through_fuse, map(real_path, paths)):
        if os.path.exists(path) and os.stat(path).st_dev in mounts or _control.is_on_mount(path):
            mounts.setdefault(os.stat(path).st_dev, []).append(path)
    for inside in mounts.values():
        if request["order"] == "flush":
            _sync_mount(inside[0])
        note = _control.order(request, inside, deadline).get("note")
        if note and warns:  # Such as that scratch files stay on flash.
            warnings.warn(note, RuntimeWarning, stacklevel=3)
    return sum(map(len, mounts.values())) == len(paths)


def flush(*paths: Path, timeout: float | None = None) -> bool:
    """Returns once the cold tier has all that was written at or below the paths. True if all are on mounts.

    Close or flush your own buffered files first. After a timeout, write-back goes on.
    """
    return _order({"order": "flush"}, paths, timeout)


def promote(*paths: Path, to: Literal["hot", "warm", "shared"] = "hot", timeout: float | None = None) -> bool:
    """Brings files or trees to a faster tier, and returns once they are there."""
    return _order({"order": "promote", "to": to}, paths, timeout)


def pin(*paths: Path, to: Literal["hot", "warm"] = "hot", seconds: float | None = None,
        timeout: float | None = None) -> bool:
    """Brings files or trees to flash, and keeps them there for `seconds`, or as long as the mount allows."""
    if seconds is not None and not 0 < seconds < 2 ** 31:
        raise ValueError(f"a pin cannot last {seconds} seconds; leave that out for the longest time allowed")
    request = {"order": "pin", "to": to, "for_ns": math.ceil((seconds or 0) * 1e9)}
    return _order(request, paths, timeout, warns=seconds is not None)  # Otherwise expiry is no news.


def unpin(*paths: Path, timeout: float | None = None) -> bool:
    """Removes one's own pins at or below the paths."""
    return _order({"order": "unpin"}, paths, timeout, warns=False)


def where(path: Path) -> Where | None:
    """Where a regular file is, or None off a mount."""
    real = _control.through_fuse(real_path(path))
    if not os.path.exists(real) and not _control.is_on_mount(real):
        return None
    answer = _control.query(real, "where")
    if answer is not None:
        return Where(answer["tier"], answer["flushed"], answer["size_bytes"], answer["local_bytes"])
    if _control.is_on_mount(real):
        raise _control.Error(f"{os.fsdecode(path)} is not a regular file, so it is on no tier")
    return None
