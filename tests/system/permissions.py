"""Acting as other users, and ACLs in the form that the kernel takes."""

import contextlib
import errno
import os
import pickle
import stat
import struct

ALICE, BOB, CAROL, STAFF = 1001, 1002, 1003, 2000
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
TAGS = {"u": 1, "g": 4, "m": 16, "o": 32}  # A named user or group has twice that.


def acting_as(uid, step, groups=(), umask=0o022):
    """Returns what step() does in a process of that user, whose group has the same number."""
    __tracebackhide__ = True
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setgroups(groups)
            os.setgid(uid)
            os.setuid(uid)
            os.umask(umask)
            os.write(writer, pickle.dumps(step()))
        except BaseException as failure:
            os.write(writer, pickle.dumps(failure))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pickle.load(pipe)
    os.waitpid(child, 0)
    if isinstance(result, BaseException):
        raise result
    return result


def may_open(uid, path, flags=os.O_RDONLY, groups=()):
    try:
        acting_as(uid, lambda: os.close(os.open(path, flags)), groups)
    except PermissionError:
        return False
    return True


def acl(text):
    """From "u::rw-,u:1001:r--,g::---,m::r--,o::---"."""
    value = struct.pack("<I", 2)
    for tag, name, rights in (entry.split(":") for entry in text.split(",")):
        bits = sum(bit for bit, letter in zip((4, 2, 1), rights) if letter != "-")
        value += struct.pack("<HHI", TAGS[tag] * (2 if name else 1), bits, int(name or 0xFFFFFFFF))
    return value


def acl_of(path, kind=ACCESS):
    try:
        return os.getxattr(path, kind, follow_symlinks=False)
    except OSError as failure:
        if failure.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise


def access_of(path):
    """All that decides who may use it."""
    status = os.lstat(path)
    return stat.filemode(status.st_mode), status.st_uid, status.st_gid, acl_of(path), acl_of(path, DEFAULT)


def attributes_below(root, times=True):
    """{path: (*access_of(path), mtime)}, with no file opened."""
    found = {}
    for folder, directories, files in os.walk(root):
        with contextlib.suppress(ValueError):
            directories.remove(".tierfs")
        for path in (os.path.join(folder, name) for name in directories + files):
            found[os.path.relpath(path, root)] = *access_of(path), times and os.lstat(path).st_mtime_ns
    return found
