"""Disks that fail: ones that lose power, stall or fill, and a folder that refuses changes."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import uuid

from rig import KERNEL_HAS_PASSTHROUGH, mounts_under, send_signal
from support import MIB, libc, opened, run

FIFREEZE = 0xC0045877
EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2

THAW = 'read -r -t 60 _; fsfreeze --unfreeze "$0"'
# The new id is seen only by the daemon. Its mount reaches the test through the rig's shared folder.
AFTER_REBOOT = 'mount --make-rprivate /proc && mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'

# Writes are passed through only on a disk with ample room. Its image is sparse.
ROOMY = 40 << 30


class Disk:
    """A filesystem of its own in a rig's folder, at `path`. Only an ext4 can fail."""

    def __init__(self, rig, name, size=64 * MIB, inodes=None, kind="ext4", flags=()):
        self.rig, self.kind = rig, kind
        self.image, self.path = rig.root / f"{name}.img", rig.root / name
        self.path.mkdir(exist_ok=True)
        self.image.touch()
        os.truncate(self.image, size)
        flags = list(flags)
        if kind == "ext4":
            flags += ["-b", "4096", "-m", "0", *(["-N", inodes] if inodes else [])]
        if size == ROOMY:
            flags += ["-N", inodes or 16384, "-J", "size=4", "-O", "^resize_inode,sparse_super2"]
        run(f"mkfs.{kind}", *([] if kind == "exfat" else ["-q"]), *flags, self.image)
        if str(rig.root) not in mounts_under(rig.root.parent):
            run("mount", "--bind", "--make-private", rig.root, rig.root)
            run("mount", "--make-shared", rig.root)
            rig.undo.callback(run, "umount", "--lazy", rig.root)
        self._attach()
        if kind == "ext4":
            (self.path / "lost+found").rmdir()

    def _attach(self):
        # A long commit interval leaves durability to fsync alone.
        run("mount", "-o", "loop,commit=600" if self.kind == "ext4" else "loop", self.image, self.path)

    def _ioctl(self, request, argument=0):
        with opened(self.path) as fd:
            assert os.fstat(fd).st_dev != self.image.stat().st_dev, "that would stop the machine's own disk"
            fcntl.ioctl(fd, request, argument)

    def fail(self):
        """Drops whatever was not synced, and answers with EIO from now on."""
        self._ioctl(EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))

    def detach(self):
        run("umount", "--lazy", self.path)

    def attach(self):
        """Brings back what had reached the disk."""
        # The old filesystem may linger, in use or in another namespace, so the new one gets its own file.
        survivor = self.image.with_suffix(".new")
        run("cp", "--sparse=always", self.image, survivor)
        survivor.replace(self.image)
        self._attach()

    def sync(self):
        with opened(self.path) as fd:
            assert libc.syncfs(fd) == 0

    @contextlib.contextmanager
    def stalled(self):
        """Whatever writes to it waits, and cannot be killed. Another process ends that, come what may."""
        with subprocess.Popen(["bash", "-c", THAW, self.path], stdin=subprocess.PIPE, start_new_session=True):
            self._ioctl(FIFREEZE)
            yield

    def fill(self, name="hog"):
        """Takes every free block."""
        with opened(self.path / name, os.O_WRONLY | os.O_CREAT) as fd:
            for step in 16 * MIB, MIB, 4096:
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(fd, os.fstat(fd).st_size, step)

    def fill_inodes(self, name="hog"):
        (self.path / name).mkdir(exist_ok=True)
        with contextlib.suppress(OSError):
            while True:
                (self.path / name / uuid.uuid4().hex).touch()


def cut_power(rig, disks):
    """Drops whatever was not synced, and the daemon with it."""
    send_signal(rig.processes(), signal.SIGSTOP)
    for disk in disks:
        disk.fail()
    rig.kill()


def reboot(rig, disks):
    """The next mount can tell that the disks lost their caches."""
    for disk in disks:
        disk.detach()
        disk.attach()
    # Newer kernels never reuse a mount's id. A namespace is a last resort: it keeps others' mounts alive.
    if KERNEL_HAS_PASSTHROUGH:
        return
    boot_id = rig.root / f"boot-{uuid.uuid4()}"
    boot_id.write_text(boot_id.name.removeprefix("boot-") + "\n")
    rig.mount_wrapper = [
        "unshare", "--mount", "--propagation", "unchanged", "sh", "-c", AFTER_REBOOT, boot_id,
    ]


class FlashDisk(Disk):
    """Holds a rig's hot and warm tiers."""

    def __init__(self, rig, size=ROOMY, inodes=None):
        super().__init__(rig, "flash", size, inodes)
        rig.hot, rig.warm = self.path / "hot", self.path / "warm"

    def cut_power(self):
        cut_power(self.rig, [self])

    def reboot(self):
        reboot(self.rig, [self])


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
