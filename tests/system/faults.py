"""Tiers that refuse changes or fill up, alike on both stores. Make one before mounting."""

import contextlib
import errno
import os

from cold import DirectoryCold
from disks import Disk, FlashDisk, bind
from s3_proxy import error_reply, s3_proxy
from support import MIB, run


def add_proxy(rig):
    proxy = rig.undo.enter_context(s3_proxy(rig.cold.settings["endpoint"]))
    rig.cold.settings["endpoint"] = proxy.endpoint
    return proxy


class Refusing:
    """Refuses changes outside some top-level folders, which must exist in a directory store."""

    def __init__(self, rig):
        self.rig, self.folders = rig, ()
        self.proxy = None if isinstance(rig.cold, DirectoryCold) else add_proxy(rig)
        self.code = errno.EACCES if self.proxy else errno.EROFS
        if not self.proxy:
            bind(rig.cold.path, rig.cold.path)

    def allow_only(self, *folders):
        if self.proxy:
            self.proxy.set(writable=[f"{self.rig.cold.PREFIX}{folder}/" for folder in folders])
            return
        self.folders = folders
        for folder in folders:
            bind(self.rig.cold.path / folder, self.rig.cold.path / folder)
        run("mount", "-o", "remount,bind,ro", self.rig.cold.path)

    def lift(self):
        if self.proxy:
            self.proxy.set(writable=None)
        else:
            run("mount", "-o", "remount,bind,rw", self.rig.cold.path)
            for folder in self.folders:
                run("umount", "--lazy", self.rig.cold.path / folder)


class Filling:
    """A directory store on a small disk; or a bucket that says that its quota is used up."""

    def __init__(self, rig, size=64 * MIB):
        self.proxy = None if isinstance(rig.cold, DirectoryCold) else add_proxy(rig)
        if not self.proxy:
            self.disk = Disk(rig, "cold", size)
            (self.disk.path / ".tierfs").mkdir()

    def fill(self, spare=0):
        if self.proxy:
            self.proxy.inject(error_reply(403, "QuotaExceeded"), "^PUT")
            return
        self.disk.fill(".tierfs/hog")
        hog = self.disk.path / ".tierfs/hog"
        os.truncate(hog, hog.stat().st_size - spare)

    def lift(self):
        if self.proxy:
            self.proxy.heal()
        else:
            with contextlib.suppress(FileNotFoundError):
                (self.disk.path / ".tierfs/hog").unlink()


class FillingFlash:
    """Hot and warm on a disk that someone else fills. The index is elsewhere."""

    def __init__(self, rig):
        self.disk = FlashDisk(rig, 64 * MIB)
        rig.index = rig.root / "index"

    def fill(self, spare=0):
        self.disk.fill()
        os.truncate(self.disk.path / "hog", (self.disk.path / "hog").stat().st_size - spare)

    def lift(self):
        (self.disk.path / "hog").unlink()
