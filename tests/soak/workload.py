"""Readers and writers that check every answer they get, and stop at the first error."""

import contextlib
import ctypes
import itertools
import mmap
import os
import random
import time

from support import (
    CHUNK, DIRECTORY, KIB, NOREPLACE, Link, Repeating, assert_same, assert_tree, dataset, opened, pattern,
    read_mapped, read_range, read_tree, rename2, sync_path,
)

FILES_MAX = 40  # For each writer, so that a long run stays the same size.
FILE_BYTES_MAX = 256 * KIB


def checkpoint(number):
    """Says which one it is, so that a reader can tell whether it is whole."""
    return b"%16d" % number + pattern(number, 20 * KIB + number % 1000)


class Reader:
    def __init__(self, root, files, seed):
        self.root, self.files, self.names = root, files, sorted(files)
        self.chance = random.Random(f"reader {seed}")

    def step(self):
        name = self.chance.choice(self.names)
        path, data, how = self.root / name, self.files[name], self.chance.randrange(10)
        if how == 0:
            folder = os.path.dirname(name)
            listed = sorted(f"{folder}/{entry}" for entry in os.listdir(path.parent))
            assert listed == [other for other in self.names if os.path.dirname(other) == folder]
        elif how == 1:
            latest = (self.root / "writer0/latest").read_bytes()
            assert_same(latest, checkpoint(int(latest[:16])), "the checkpoint")
        elif len(data) > CHUNK and how > 2:
            offset = self.chance.randrange(len(data))
            assert_same(read_range(path, offset, 100 * KIB), data[offset:offset + 100 * KIB], name)
        else:
            assert_same(read_mapped(path) if how == 3 else path.read_bytes(), data, name)


class Writer:
    """Changes one directory, and a model of it. Most changes would fail or show if they ran twice."""

    def __init__(self, root, seed):
        self.root = root
        self.chance = random.Random(f"writer {seed}")
        self.numbers = itertools.count()
        self.files = {}  # Hard links share a bytearray.
        self.links, self.folders = {}, []
        self.log, self.latest = bytearray(), None
        root.mkdir()
        self.log_fd = os.open(root / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.save()

    def tree(self):
        files = {name: bytes(data) for name, data in self.files.items()}
        fixed = {"log": bytes(self.log), "latest": self.latest}
        return files | self.links | dict.fromkeys(self.folders, DIRECTORY) | fixed

    def step(self):
        changes = [
            self.create, self.create, self.create, self.append, self.append, self.append_to_log, self.rename,
            self.rename, self.replace, self.link, self.unlink, self.overwrite, self.truncate, self.store,
            self.tag, self.symlink, self.folder, self.save, self.read_unlinked, self.verify, self.verify,
        ]
        count = len(self.files)
        (self.create if count < 5 else self.unlink if count > FILES_MAX else self.chance.choice(changes))()

    def _bytes(self):
        return self.chance.randbytes(self.chance.choice([1, 100, 5 * KIB, 70 * KIB]))

    def _new(self):
        return os.path.join(self.chance.choice(["", *self.folders]), f"f{next(self.numbers)}")

    def _old(self):
        return self.chance.choice(list(self.files))

    def _write(self, name, flags, data):
        with opened(self.root / name, os.O_WRONLY | flags) as fd:
            assert os.write(fd, data) == len(data)
            if self.chance.random() < 0.05:
                os.fsync(fd)

    def create(self):
        name, data = self._new(), self._bytes()
        self._write(name, os.O_CREAT | os.O_EXCL, data)
        self.files[name] = bytearray(data)

    def append(self):
        name, data = self._old(), self._bytes()
        if len(self.files[name]) < FILE_BYTES_MAX:
            self._write(name, os.O_APPEND, data)
            self.files[name] += data

    def append_to_log(self):
        if len(self.log) > FILE_BYTES_MAX:
            os.ftruncate(self.log_fd, 0)
            self.log.clear()
        line = b"line %d\n" % next(self.numbers)
        assert os.write(self.log_fd, line) == len(line)
        self.log += line

    def overwrite(self):
        name, data = self._old(), self._bytes()
        self._write(name, os.O_TRUNC, data)
        self.files[name][:] = data

    def truncate(self):
        name = self._old()
        size = len(self.files[name]) // 2 + 1
        os.truncate(self.root / name, size)
        del self.files[name][size:]

    def store(self):
        name, byte = self._old(), self.chance.randrange(256)
        with opened(self.root / name, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
            # The fault may wait out an outage, which another thread ends. ctypes lets go of the GIL.
            ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(mapping)), byte, 1)
        self.files[name][0] = byte

    def rename(self):
        old, new = self._old(), self._new()
        rename2(self.root / old, self.root / new, NOREPLACE)
        self.files[new] = self.files.pop(old)

    def replace(self):
        old, new = self._old(), self._old()
        if self.files[old] is not self.files[new]:
            os.rename(self.root / old, self.root / new)
            self.files[new] = self.files.pop(old)

    def link(self):
        old, new = self._old(), self._new()
        os.link(self.root / old, self.root / new)
        self.files[new] = self.files[old]

    def unlink(self):
        name = self._old()
        os.unlink(self.root / name)
        del self.files[name]

    def read_unlinked(self):
        name = self._old()
        with open(self.root / name, "rb") as file:
            os.unlink(self.root / name)
            assert_same(file.read(), bytes(self.files.pop(name)), name)

    def tag(self):
        path = self.root / self._old()
        os.setxattr(path, "user.tag", b"tag", os.XATTR_CREATE)
        os.removexattr(path, "user.tag")

    def symlink(self):
        if self.links:
            os.unlink(self.root / self.links.popitem()[0])
        else:
            name = f"s{next(self.numbers)}"
            os.symlink("log", self.root / name)
            self.links[name] = Link("log")

    def folder(self):
        """Makes one; or removes the oldest if it is empty, and else renames it."""
        new = f"d{next(self.numbers)}"
        if len(self.folders) < 4:
            os.mkdir(self.root / new)
            self.folders.append(new)
            return
        old = self.folders.pop(0)
        inside = [name for name in self.files if os.path.dirname(name) == old]
        if not inside:
            os.rmdir(self.root / old)
            return
        os.rename(self.root / old, self.root / new)
        self.folders.append(new)
        for name in inside:
            self.files[f"{new}/{os.path.basename(name)}"] = self.files.pop(name)

    def save(self):
        self.latest = checkpoint(next(self.numbers))
        self._write("latest.tmp", os.O_CREAT | os.O_EXCL, self.latest)
        os.rename(self.root / "latest.tmp", self.root / "latest")
        if self.chance.random() < 0.1:
            sync_path(self.root)

    def verify(self):
        name = self._old()
        data = self.files[name]
        assert_same((self.root / name).read_bytes(), bytes(data), name)
        assert (self.root / name).stat().st_nlink == sum(other is data for other in self.files.values())


class Workload:
    """Eight readers and four writers, which run for the length of a with block."""

    FILES = dataset("small", 200, 60 * KIB) | dataset("large", 4, 3 * CHUNK + 1)

    def __init__(self, rig, seed, rest_s=0):
        self.rig, self.rest_s = rig, rest_s
        self.writers = [Writer(rig / f"writer{n}", (seed, n)) for n in range(4)]
        readers = [Reader(rig.mnt, self.FILES, (seed, n)) for n in range(8)]
        self.loops = [Repeating(self._paced(client.step)) for client in self.writers + readers]
        self._running = contextlib.ExitStack()

    def _paced(self, step):
        def paced():
            step()
            time.sleep(self.rest_s)
        return paced

    def __enter__(self):
        for loop in self.loops:
            self._running.enter_context(loop)
        return self

    def __exit__(self, *failure):
        try:
            self._running.__exit__(*failure)
        finally:
            for writer in self.writers:
                os.close(writer.log_fd)

    def operations(self):
        return sum(loop.rounds for loop in self.loops)

    def has_failed(self):
        return any(loop.failure for loop in self.loops)

    def check(self):
        """The mount and the cold tier equal the model, and nothing is left open or on flash."""
        expected = dict(self.FILES)
        for writer in self.writers:
            expected |= {f"{writer.root.name}/{name}": value for name, value in writer.tree().items()}
        self.rig.wait_closed()
        self.rig.flush(timeout="5m")
        assert_tree(self.rig.cold.tree(), expected)
        self.rig.remount()  # Or the kernel would answer from its caches.
        assert_tree(read_tree(self.rig.mnt), expected)
        self.rig.demote_everything()
        assert self.rig.flash("used_bytes") == 0, self.rig.tierfs("status", self.rig.mnt).stdout
