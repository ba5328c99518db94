"""Holds a version of a dataset on flash for the length of a with block, as `tierfs dataset run` does."""

from __future__ import annotations

import contextlib
import os
import threading
import urllib.parse
import warnings
from collections.abc import Iterator
from typing import Any

from . import _control
from ._commands import deadline_after, real_path
from ._plan import Path

# The request of a job that is killed outright ends this much later.
_LEASE_S = 300
_RENEWAL_S = 60
# Not to be held up at exit by a cold tier that is away.
_RELEASE_S = 30


@contextlib.contextmanager
def hold(version: Path, *, wait: bool = True, timeout: float | None = None) -> Iterator[bool]:
    """Requests a version such as "/data/imagenet@v2", and gives whether it is on a tierfs mount.

    With `wait`, the block starts once it is staged; otherwise it is staged meanwhile. If only a part fits,
    that is a warning, and the rest is read from the cold tier.
    """
    path = real_path(version)
    if not _control.is_on_mount(path):
        yield False
        return
    folder, name = os.path.split(path)
    tree, _, label = name.rpartition(b"@")
    if not tree or not label:
        raise ValueError(f"{os.fsdecode(version)!r} names no version; write it like /data/imagenet@v2")
    address = {"tree": urllib.parse.quote(tree), "version": urllib.parse.quote(label),
               "id": f"run-{os.urandom(4).hex()}"}

    def order(verb: str, deadline: float | None, **fields: Any) -> dict[str, Any]:
        return _control.order({"order": f"dataset {verb}", **address, **fields}, [folder], deadline)

    def order_or_warn(verb: str, **fields: Any) -> None:
        try:
            order(verb, deadline_after(_RELEASE_S), **fields)
        except OSError as error:
            warnings.warn(f"cannot {verb} {os.fsdecode(path)}: {error}", RuntimeWarning)

    over = threading.Event()

    def renew() -> None:
        while not over.wait(_RENEWAL_S):
            order_or_warn("request", for_s=_LEASE_S)

    pid, deadline = os.getpid(), deadline_after(timeout)
    note = order("request", deadline, for_s=_LEASE_S, background=not wait).get("note")
    renewer = threading.Thread(target=renew, name="tierfs-hold", daemon=True)
    renewer.start()
    try:
        if note:
            warnings.warn(f"{os.fsdecode(path)}: {note}", RuntimeWarning, stacklevel=3)
        if wait:
            order("stage", deadline)
        yield True
    finally:
        if os.getpid() == pid:  # A forked child leaves the block too, but the request is not its own.
            over.set()
            renewer.join()
            order_or_warn("release")
