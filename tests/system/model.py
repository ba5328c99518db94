"""Random file operations. Each is a function of a root, so it can be applied to two trees."""

import errno
import mmap
import os
import stat

from support import CHUNK, EXCHANGE, NOREPLACE, opened, pattern, rename2

NAMES = "abcdef"  # Few, so that operations collide and names are reused as other kinds of file.


def write(path, flags, offset, size, seed):
    with opened(path, os.O_WRONLY | flags) as fd:
        return os.pwrite(fd, pattern(seed, size), offset)


def store(path, offset, seed):
    with opened(path, os.O_RDWR) as fd:
        if size := os.fstat(fd).st_size:
            with mmap.mmap(fd, size) as memory:
                start = offset % size
                memory[start:start + 100] = pattern(seed, min(100, size - start))


def read(path, offset, size):
    with opened(path) as fd:
        return os.pread(fd, size, offset)


def read_then_write(path, flags, offset, size, seed):
    """Through handles that are open for writing well before they change anything, if they do."""
    with opened(path, os.O_RDWR | flags) as first, opened(path, os.O_RDWR) as second:
        before = os.pread(first, size, offset)
        if seed % 4 == 1:
            os.ftruncate(first, os.fstat(first).st_size)
        elif seed % 4:
            os.pwrite(first, pattern(seed, 100), offset)
        return before + os.pread(second, size + 100, offset)


def allocate(path, offset, size):
    with opened(path, os.O_WRONLY) as fd:
        os.posix_fallocate(fd, offset, size + 1)


def copy(source, target, size):
    with opened(source) as old, opened(target, os.O_WRONLY | os.O_CREAT) as new:
        if os.path.sameopenfile(old, new) or source.is_dir():
            return
        while size and (copied := os.copy_file_range(old, new, size)):
            size -= copied


def symlink(path, target):
    os.symlink(target, path)


def link(old, new):
    os.link(old, new, follow_symlinks=False)


def listing(path):
    return sorted(os.listdir(path))


def attributes(path):
    seen = os.lstat(path)
    if stat.S_ISDIR(seen.st_mode):
        return stat.filemode(seen.st_mode)
    return stat.filemode(seen.st_mode), seen.st_size, seen.st_nlink


def xattrs(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("user.")}


def set_mtime(path, mtime_ns):
    os.utime(path, ns=(0, mtime_ns))
    return os.stat(path).st_mtime_ns


class Name(str):
    """An argument that is a path below the root."""


class Chooser:
    """Draws operations from the state of the reference tree alone, so the mount is not listed for it."""

    def __init__(self, chance, reference):
        self.chance = chance
        self.reference = reference

    def existing(self, wanted=lambda path: True):
        paths = sorted(path for path in self.reference.rglob("*") if wanted(path))
        if not paths or self.chance.random() < 0.05:
            return self.fresh()
        return Name(self.chance.choice(paths).relative_to(self.reference))

    def file(self):
        return self.existing(lambda path: path.is_file())

    def directory(self):
        return self.existing(lambda path: path.is_dir())

    def fresh(self):
        """A name that may or may not be taken."""
        folders = [path.relative_to(self.reference) for path in self.reference.glob("**")]
        folder = self.chance.choice(sorted(path for path in folders if len(path.parts) < 3))
        return Name(folder / self.chance.choice(NAMES))

    def size(self):
        return self.chance.randrange(self.chance.choices([1, 200, 20_000, 3 * CHUNK], [1, 10, 10, 1])[0])

    def operation(self):
        """(function, arguments)"""
        choice, seed = self.chance.choice, self.chance.getrandbits(32)
        create = os.O_CREAT | choice([0, os.O_TRUNC, os.O_EXCL, os.O_APPEND])
        table = [
            (12, lambda: (write, self.fresh(), create, 0, self.size(), seed)),
            (10, lambda: (write, self.file(), choice([0, os.O_TRUNC, os.O_APPEND]), self.size(), self.size(),
                          seed)),
            (10, lambda: (read, self.file(), choice([0, self.size()]), self.size())),
            (4, lambda: (read_then_write, self.file(), choice([0, os.O_APPEND]), self.size(), self.size(),
                         seed)),
            (3, lambda: (store, self.file(), self.size(), seed)),
            (4, lambda: (os.truncate, self.file(), self.size())),
            (1, lambda: (allocate, self.file(), self.size(), self.size())),
            (2, lambda: (copy, self.file(), self.fresh(), self.size())),
            (10, lambda: (rename2, self.existing(), self.fresh(), choice([0, 0, NOREPLACE]))),
            (3, lambda: (rename2, self.directory(), self.fresh(), 0)),
            (4, lambda: (rename2, self.existing(), self.existing(), choice([0, EXCHANGE]))),
            (3, lambda: (link, self.existing(), self.fresh())),
            # Targets that lead nowhere keep every operation inside its tree.
            (2, lambda: (symlink, self.fresh(), f"nowhere/{seed}")),
            (9, lambda: (os.unlink, self.existing())),
            (4, lambda: (os.mkdir, self.fresh())),
            (4, lambda: (os.rmdir, self.directory())),
            (2, lambda: (os.chmod, self.existing(), choice([0o700, 0o755, 0o640]))),
            (2, lambda: (set_mtime, self.existing(), seed * 1000 + 1)),
            (2, lambda: (os.setxattr, self.existing(), f"user.{choice('xy')}", pattern(seed, 20))),
            (1, lambda: (xattrs, self.existing())),
            (3, lambda: (attributes, self.existing())),
            (2, lambda: (listing, self.directory())),
        ]
        [draw] = self.chance.choices([draw for _, draw in table], [weight for weight, _ in table])
        function, *arguments = draw()
        return function, arguments


def apply(root, function, arguments):
    """The result, or the name of the error."""
    try:
        return function(*[root / value if isinstance(value, Name) else value for value in arguments])
    except OSError as error:
        return errno.errorcode[error.errno]
