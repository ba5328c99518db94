"""Disks that fail: one that loses power, and a folder that refuses changes."""

import fcntl
import os
import signal
import struct
import uuid

from rig import send_signal
from support import MIB, opened, run

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2

# The new id is seen only by the daemon. Its mount reaches the test through the rig's shared folder.
AFTER_REBOOT = 'mount --make-rprivate /proc && mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'


class FlashDisk:
    """Puts a rig's hot and warm tiers on an ext4 of their own."""

    def __init__(self, rig, size=512 * MIB):
        self.rig = rig
        self.image, self.path = rig.root / "flash.img", rig.root / "flash"
        self.path.mkdir()
        self.image.touch()
        os.truncate(self.image, size)
        run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", self.image)
        run("mount", "--bind", "--make-private", rig.root, rig.root)
        run("mount", "--make-shared", rig.root)
        rig.undo.callback(run, "umount", "--lazy", rig.root)
        self._attach()
        rig.hot, rig.warm = self.path / "hot", self.path / "warm"

    def _attach(self):
        # A long commit interval leaves durability to fsync alone.
        run("mount", "-o", "loop,commit=600", self.image, self.path)

    def cut_power(self):
        """Drops whatever was not synced, and the daemon with it."""
        send_signal(self.rig.processes(), signal.SIGSTOP)
        with opened(self.path) as fd:
            assert os.fstat(fd).st_dev != self.image.stat().st_dev, "that would stop the machine's own disk"
            fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        self.rig.kill()

    def reboot(self):
        """Brings back what had reached the disk. The next mount sees another boot id."""
        run("umount", "--lazy", self.path)
        # The old filesystem may linger in another mount namespace, so the new one gets its own file.
        survivor = self.image.with_suffix(".new")
        run("cp", "--sparse=always", self.image, survivor)
        survivor.replace(self.image)
        self._attach()
        boot_id = self.rig.root / f"boot-{uuid.uuid4()}"
        boot_id.write_text(boot_id.name.removeprefix("boot-") + "\n")
        self.rig.mount_wrapper = [
            "unshare", "--mount", "--propagation", "unchanged", "sh", "-c", AFTER_REBOOT, boot_id,
        ]


def block(rig, name):
    """Makes a folder of a cold directory refuse new and removed names. Returns what undoes that."""
    def unblock():
        if (rig.cold.path / name).exists():
            run("chattr", "-i", rig.cold.path / name)

    run("chattr", "+i", rig.cold.path / name)
    rig.undo.callback(unblock)
    return unblock


def bind(source, target, *options):
    target.mkdir(exist_ok=True)
    run("mount", "--bind", *options, source, target)
