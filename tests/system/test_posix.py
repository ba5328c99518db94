"""Writes behave as on ext4, and what they did survives a demotion and a remount."""

import errno
import os
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from disks import bind
from support import (
    CHUNK, DIRECTORY, EXCHANGE, KIB, MIB, NOREPLACE, Link, assert_same, assert_tree, fails_with, opened,
    pattern, read_tree, rename2, run, wait_for,
)

pytestmark = pytest.mark.also_with_defaults


def stages(rig):
    """For a check that must hold now, and again once the bytes are only in the cold tier."""
    yield
    rig.wait_closed()
    rig.flush()
    rig.demote()
    rig.refresh()
    rig.remount()
    yield


def assert_lasting(rig, expected):
    for _ in stages(rig):
        assert_tree(read_tree(rig.mnt), expected)
    assert_tree(rig.cold.tree(), expected)


def test_create_overwrite_append_and_truncate(rig):
    data = pattern("f", 2 * CHUNK + 9)
    rig.mount(dict.fromkeys(["patched", "appended", "shrunk", "grown", "replaced"], data))
    (rig / "new").write_bytes(data)
    (rig / "empty").touch()
    with opened(rig / "patched", os.O_WRONLY) as fd:
        os.pwrite(fd, b"patch", CHUNK - 2)
    with open(rig / "appended", "ab") as file:
        file.write(b"tail")
    os.truncate(rig / "shrunk", 10)
    os.truncate(rig / "grown", 5)
    os.truncate(rig / "grown", 9000)
    (rig / "replaced").write_bytes(b"short")
    assert_lasting(rig, {
        "new": data, "empty": b"", "patched": data[:CHUNK - 2] + b"patch" + data[CHUNK + 3:],
        "appended": data + b"tail", "shrunk": data[:10], "grown": data[:5] + bytes(8995),
        "replaced": b"short",
    })


def test_truncating_on_open_fetches_nothing(rig):
    rig.mount({"f": pattern("f", 4 * MIB)})
    (rig / "f").write_bytes(b"new")
    assert rig.tier("cold")["read_bytes"] == 0


def test_size_and_mtime_follow_an_open_writer(rig):
    rig.mount({"f": b"old"})
    os.utime(rig / "f", (5, 5))
    with opened(rig / "f") as reader, opened(rig / "f", os.O_WRONLY | os.O_APPEND) as writer:
        assert os.read(reader, 100) == b"old"
        for size in 7, 11:
            os.write(writer, b"more")
            assert (rig / "f").stat().st_size == size and os.read(reader, 100) == b"more"
        assert (rig / "f").stat().st_mtime > time.time() - 600
        os.ftruncate(writer, 2)
        assert os.pread(reader, 100, 0) == b"ol"


def test_appends_from_many_writers_all_land(rig):
    def append(writer):
        for n in range(100):
            with opened(rig / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT) as fd:
                os.write(fd, f"{writer} {n}\n".encode())

    rig.mount(writeback_delay="1ms")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    rig.flush()
    lines = rig.cold.read("log").decode().splitlines()
    assert sorted(lines) == sorted(f"{writer} {n}" for writer in range(4) for n in range(100))


def test_fallocate_holes_and_copy_file_range(rig):
    data = pattern("f", CHUNK + 5)
    rig.mount({"source": data, "punched": data})
    run("fallocate", "--length", "100000", rig / "allocated")
    run("fallocate", "--keep-size", "--length", "200000", rig / "allocated")
    run("fallocate", "--punch-hole", "--offset", "4096", "--length", "8192", rig / "punched")
    with opened(rig / "source") as source, opened(rig / "copy", os.O_WRONLY | os.O_CREAT) as copy:
        while os.copy_file_range(source, copy, 300_000):
            pass
    assert_lasting(rig, {"source": data, "copy": data, "allocated": bytes(100_000),
                         "punched": data[:4096] + bytes(8192) + data[12288:]})


def test_a_sparse_file(rig):
    rig.mount()
    with opened(rig / "f", os.O_RDWR | os.O_CREAT) as fd:
        os.pwrite(fd, b"end", 16 * MIB)
        assert os.fstat(fd).st_blocks * 512 < MIB
        assert os.lseek(fd, 0, os.SEEK_DATA) == 16 * MIB and os.lseek(fd, 0, os.SEEK_HOLE) == 0
    assert_lasting(rig, {"f": bytes(16 * MIB) + b"end"})


def test_renames(rig):
    rig.mount({"a": b"a", "b": b"b", "x": b"x", "y": b"y", "d/sub/f": b"f", "hollow": DIRECTORY, "m": b"m",
               "n/g": b"g"})
    with fails_with(errno.EEXIST):
        rename2(rig / "a", rig / "b", NOREPLACE)
    with fails_with(errno.ENOENT):
        rename2(rig / "a", rig / "absent", EXCHANGE)
    rename2(rig / "a", rig / "c", NOREPLACE)
    (rig / "c").rename(rig / "b")
    rename2(rig / "x", rig / "y", EXCHANGE)
    rename2(rig / "m", rig / "n", EXCHANGE)
    (rig / "d").rename(rig / "hollow")
    assert_lasting(rig, {"b": b"a", "x": b"y", "y": b"x", "hollow/sub/f": b"f", "n": b"m", "m/g": b"g"})


def test_mistakes_get_the_usual_errors(rig):
    tree = {"f": b"f", "d/sub/g": b"g", "e/h": b"h"}
    rig.mount(tree)
    for code, call, *names in [
        (errno.EEXIST, os.mkdir, "f"), (errno.ENOTEMPTY, os.rmdir, "d"), (errno.ENOTDIR, os.rmdir, "f"),
        (errno.EISDIR, os.unlink, "d"), (errno.ENOENT, os.mkdir, "no/d"), (errno.EPERM, os.link, "d", "l"),
        (errno.ENOTEMPTY, os.rename, "d", "e"), (errno.EINVAL, os.rename, "d", "d/sub/d"),
        (errno.EISDIR, os.rename, "f", "d"), (errno.ENOTDIR, os.rename, "d", "f"),
        (errno.ENAMETOOLONG, os.mkdir, "n" * 256),
    ]:
        with fails_with(code):
            call(*[rig / name for name in names])
    assert_lasting(rig, tree)


def test_hard_links_and_symlinks(rig):
    rig.mount({"a": b"old", "d": DIRECTORY})
    os.link(rig / "a", rig / "d/b")
    os.link(rig / "a", rig / "c")
    (rig / "s").symlink_to("d/b")
    rig.flush()
    (rig / "c").write_bytes(b"new")
    (rig / "c").unlink()
    assert_lasting(rig, {"a": b"new", "d/b": b"new", "s": Link("d/b")})
    assert (rig / "a").stat().st_nlink == 2 and (rig / "a").samefile(rig / "s")


def test_modes_owners_and_times(rig):
    rig.mount({"old": b"old"})
    (rig / "new").write_bytes(b"new")
    (rig / "d").mkdir()
    (rig / "d/inner").touch()
    (rig / "link").symlink_to("new")
    times = (1_400_000_000_000_000_001, 1_500_000_000_987_654_321)
    modes = {"old": 0o4711, "new": 0o400, "d": 0o1770, "link": 0o777}
    for name, mode in modes.items():
        os.lchown(rig / name, 1234, 5678)
        if name != "link":
            os.chmod(rig / name, mode)
        os.utime(rig / name, ns=times, follow_symlinks=False)
    for _ in stages(rig):
        for name, mode in modes.items():
            seen = (rig / name).lstat()
            assert (stat.S_IMODE(seen.st_mode), seen.st_uid, seen.st_gid) == (mode, 1234, 5678), name
            assert (seen.st_atime_ns, seen.st_mtime_ns) == times, name


def test_a_directory_counts_its_subdirectories_and_dates_its_changes(rig):
    rig.mount({"d/old": DIRECTORY})
    d = rig / "d"
    for change, links in [((d / "sub").mkdir, 4), ((d / "f").touch, 4), ((d / "f").unlink, 4),
                          (lambda: (d / "sub").rename(rig / "sub"), 3), ((d / "old").rmdir, 2)]:
        os.utime(d, (5, 5))
        change()
        assert d.stat().st_mtime > 5 and d.stat().st_nlink == links


def test_a_setgid_directory_passes_on_its_group(rig):
    rig.mount({"d": DIRECTORY})
    os.chown(rig / "d", 0, 5678)
    (rig / "d").chmod(0o2775)
    (rig / "d/f").touch()
    (rig / "d/sub").mkdir()
    assert (rig / "d/f").stat().st_gid == (rig / "d/sub").stat().st_gid == 5678
    assert (rig / "d/sub").stat().st_mode & stat.S_ISGID and not (rig / "d/f").stat().st_mode & stat.S_ISGID


def test_extended_attributes(rig):
    rig.mount({"f": b"f", "d": DIRECTORY})
    values = {"user.empty": b"", "user.large": pattern("x", 3 * KIB)}
    for path in rig / "f", rig / "d":
        for name, value in (values | {"user.gone": b"x"}).items():
            os.setxattr(path, name, value, os.XATTR_CREATE)
        os.removexattr(path, "user.gone")
        with fails_with(errno.EEXIST):
            os.setxattr(path, "user.empty", b"x", os.XATTR_CREATE)
        with fails_with(errno.ENODATA):
            os.setxattr(path, "user.gone", b"x", os.XATTR_REPLACE)
    for _ in stages(rig):
        for path in rig / "f", rig / "d":
            assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == values


@pytest.mark.once
def test_the_extended_attributes_of_a_file_have_a_limit(rig):
    rig.mount({"f": b"f"})
    for name in "user.a", "user.b":
        os.setxattr(rig / "f", name, bytes(64 * KIB))
    with fails_with(errno.ENOSPC):
        os.setxattr(rig / "f", "user.c", b"x")
    os.setxattr(rig / "f", "user.a", pattern("a", 64 * KIB))
    os.removexattr(rig / "f", "user.b")
    os.setxattr(rig / "f", "user.c", b"x")
    assert sorted(os.listxattr(rig / "f")) == ["user.a", "user.c"]


def test_fifos_and_sockets_work_and_stay_in_the_index(rig):
    rig.mount({"f": b"f"})
    os.mkfifo(rig / "fifo", 0o640)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as endpoint:
        endpoint.bind(str(rig / "socket"))
        endpoint.sendto(b"ping", str(rig / "socket"))
        assert endpoint.recv(10) == b"ping"
    for _ in stages(rig):
        assert (rig / "fifo").stat().st_mode == stat.S_IFIFO | 0o640 and (rig / "socket").is_socket()
        with opened(rig / "fifo", os.O_RDWR) as fd:
            os.write(fd, b"ping")
            assert os.read(fd, 10) == b"ping"
    assert_tree(rig.cold.tree(), {"f": b"f"})


def test_files_unlinked_or_renamed_while_open(rig):
    data = pattern("f", 20 * CHUNK)
    rig.mount({"cold": data, "keep": b""})
    with opened(rig / "cold") as cold, opened(rig / "tmp", os.O_RDWR | os.O_CREAT) as scratch:
        with opened(rig / "part", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as part:
            os.write(part, b"before ")
            (rig / "part").rename(rig / "whole")
            os.write(part, b"after")
        (rig / "cold").unlink()
        (rig / "tmp").unlink()
        os.write(scratch, b"scratch")
        rig.flush()
        assert sorted(os.listdir(rig.mnt)) == ["keep", "whole"]
        assert (os.pread(scratch, 10, 0), os.fstat(scratch).st_nlink) == (b"scratch", 0)
        assert_same(os.pread(cold, len(data), 0), data)
    rig.wait_closed()
    wait_for(lambda: len(rig.copies("hot") + rig.copies("warm")) == 1, "the unlinked files to be freed")
    assert_lasting(rig, {"keep": b"", "whole": b"before after"})


def test_the_private_name_is_hidden_and_refused(rig):
    rig.mount({"f": b"f", "d": DIRECTORY, ".tierfs/note": b"private"})
    private = rig / ".tierfs"
    for make in [private.mkdir, private.touch, lambda: private.symlink_to("f"), lambda: os.mkfifo(private),
                 lambda: os.link(rig / "f", private), lambda: (rig / "f").rename(private)]:
        with fails_with(errno.EPERM, errno.EACCES, errno.EINVAL):
            make()
    (rig / "d/.tierfs").write_bytes(b"ordinary")
    assert_lasting(rig, {"f": b"f", "d/.tierfs": b"ordinary"})


def assert_read_only(rig):
    assert rig.status()["read_only"] and os.statvfs(rig.mnt).f_flag & os.ST_RDONLY
    f = rig / "f"
    for change in [(rig / "new").touch, (rig / "d").mkdir, f.unlink, lambda: f.write_bytes(b""),
                   lambda: f.chmod(0o600)]:
        with fails_with(errno.EROFS):
            change()
    assert f.read_bytes() == b"f"
    rig.wait_tier("f", "hot")
    rig.refresh()


def test_the_ro_option(rig):
    rig.mount({"f": b"f"}, options=["ro"])
    assert_read_only(rig)
    assert rig.cold.read("f") == b"f"


@pytest.mark.directory_only
def test_a_read_only_cold_tier_makes_the_mount_read_only(rig):
    rig.cold.put({"f": b"f"})
    bind(rig.cold.path, rig.cold.path, "-o", "ro")
    rig.mount()
    assert_read_only(rig)
