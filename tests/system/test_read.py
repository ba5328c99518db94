"""An existing cold tier is there at once, and reads give its bytes from whichever tier."""

import errno
import fcntl
import os
import stat
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import KERNEL_HAS_PASSTHROUGH, paused
from support import (
    CHUNK, DIRECTORY, KIB, MIB, Link, assert_same, assert_tree, dataset, fails_with, opened, pattern,
    read_mapped, read_range, read_tree, run,
)

SIZES = [1, 4095, 4096, 4097, 110_000, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 17]
FILES = {f"sizes/{size}": pattern(size, size) for size in SIZES}


def test_the_whole_tree_appears(rig):
    tree = FILES | {"empty": b"", "a/b/c/d/deep": b"deep", "hollow": DIRECTORY}
    rig.mount(tree)
    assert_tree(read_tree(rig.mnt), tree)
    assert_tree(rig.cold.tree(), tree)


@pytest.mark.parametrize("read", [lambda path: path.read_bytes(), read_mapped], ids=["read", "mmap"])
@pytest.mark.no_prefetch
def test_every_tier_gives_the_same_bytes(rig, read):
    rig.mount(FILES)
    for tier, move in [("cold", rig.demote), ("warm", rig.promote), ("hot", rig.promote)]:
        rig.demote()
        move(to=tier)
        rig.remount()  # Forgets the kernel's page cache.
        assert set(rig.tiers().values()) == {tier}
        for name, data in FILES.items():
            assert_same(read(rig / name), data, f"{name} on {tier}")
        rig.wait_status(open_handles=0, buffer_bytes=0)  # A large file is stored after it is read.


def test_ranges_across_chunks_and_past_the_end(rig):
    data = pattern("f", 5 * CHUNK + 5)
    rig.mount({"f": data})
    for offset, size in [(len(data) - 3, 100), (CHUNK - 1, 2), (2 * CHUNK - 9, CHUNK + 18), (len(data), 1),
                         (10 * CHUNK, 1), (0, 1)]:
        assert_same(read_range(rig / "f", offset, size), data[offset:offset + size], f"{size} at {offset}")


def test_direct_io(rig):
    data = pattern("f", 2 * CHUNK + 4 * KIB)
    rig.mount({"f": data})
    for move in rig.demote, rig.promote:
        move("f")
        run("dd", f"if={rig / 'f'}", f"of={rig.root / 'copy'}", "iflag=direct", "bs=256K")
        assert_same((rig.root / "copy").read_bytes(), data)


def test_many_readers_of_the_same_cold_files(rig):
    files = dataset("d", 20, 50 * KIB) | {"large": pattern("large", 6 * CHUNK)}
    rig.mount(files)
    with ThreadPoolExecutor(8) as pool:
        for tree in pool.map(read_tree, [rig.mnt] * 8):
            assert_tree(tree, files)


def test_files_are_read_when_flash_is_too_small_for_them(rig):
    files = dataset("d", 12, 900 * KIB)
    rig.mount(files, hot=2 * MIB, warm=None)
    for _ in range(2):
        assert_tree(read_tree(rig.mnt), files)
    assert 0 < rig.flash("used_bytes") <= 2 * MIB


def test_a_read_file_moves_to_flash_and_stays_after_a_remount(rig):
    rig.mount({"read": b"read", "unread": b"unread"})
    assert (rig / "read").read_bytes() == b"read"
    rig.wait_tier("read", "hot")
    rig.remount()
    assert rig.tiers() == {"read": "hot", "unread": "cold"}
    assert (rig / "read").read_bytes() == b"read"
    assert (rig.tier("hot")["opens"], rig.tier("cold")["read_bytes"]) == (1, 0)


def test_missing_and_mistaken_paths(rig):
    rig.mount({"d/f": b"f"})
    for path, code in [("absent", errno.ENOENT), ("d/absent", errno.ENOENT), ("d/f/below", errno.ENOTDIR),
                       ("d", errno.EISDIR), ("n" * 256, errno.ENAMETOOLONG)]:
        with fails_with(code):
            (rig / path).read_bytes()


def test_a_file_is_not_a_terminal(rig):
    rig.mount({"f": b"f"})
    with opened(rig / "f") as fd, fails_with(errno.ENOTTY):
        fcntl.ioctl(fd, termios.TCGETS, bytes(64))


@pytest.mark.directory_only
def test_symlinks_and_odd_names(rig):
    names = ["with space", "new\nline", "100%+", "é", "e\u0301", os.fsdecode(b"\xff\xfe"), "n" * 255, "-rf"]
    tree = {f"d/{name}": os.fsencode(name) for name in names}
    tree |= {"link": Link("d/with space"), "dangling": Link("/no/where"), "folder": Link("d")}
    rig.mount(tree)
    assert_tree(read_tree(rig.mnt), tree)
    assert (rig / "link").read_bytes() == b"with space"
    assert (rig / "link").lstat().st_size == len("d/with space")
    assert len(rig.tiers("d")) == len(names)


@pytest.mark.directory_only
def test_attributes_are_those_of_the_cold_directory(rig):
    rig.cold.put({"d/f": b"12345"})
    for name, mode in [("d/f", 0o640), ("d", 0o2751)]:
        os.chown(rig.cold.path / name, 1234, 5678)
        os.chmod(rig.cold.path / name, mode)
        os.utime(rig.cold.path / name, ns=(0, 1_500_000_000_123_456_789))
    rig.mount()
    for name, mode in [("d/f", stat.S_IFREG | 0o640), ("d", stat.S_IFDIR | 0o2751)]:
        seen = (rig / name).stat()
        assert (seen.st_mode, seen.st_uid, seen.st_gid) == (mode, 1234, 5678)
        assert seen.st_mtime_ns == 1_500_000_000_123_456_789


@pytest.mark.directory_only
def test_programs_run_from_the_mount(rig):
    run("cp", "/bin/echo", rig.cold.path)
    rig.mount()
    for move in rig.demote, rig.promote:
        move("echo")
        assert run(rig / "echo", "hello").stdout == "hello\n"


@pytest.mark.directory_only
def test_only_passthrough_keeps_the_daemon_off_the_data_path(rig):
    data = pattern("f", 4 * MIB)
    rig.mount({"f": data})
    rig.promote("f")
    status = rig.status()
    assert status["passthrough"] == (rig.passthrough and KERNEL_HAS_PASSTHROUGH)
    if not status["passthrough"]:
        assert_same((rig / "f").read_bytes(), data)
        assert rig.tier("hot")["read_bytes"] >= len(data)
        return
    with opened(rig / "f") as fd, paused(status["pid"]):
        assert_same(os.pread(fd, len(data), 0), data)


@pytest.mark.directory_only
def test_a_damaged_local_copy_is_never_served_short(rig):
    data = pattern("f", 100 * KIB)
    rig.mount({"cut": data, "gone": data[1:]})
    rig.promote()
    rig.umount()
    for copy in rig.copies("hot"):
        if copy.stat().st_size == len(data):
            os.truncate(copy, 1000)
        else:
            copy.unlink()
    rig.mount()
    assert_tree(read_tree(rig.mnt), {"cut": data, "gone": data[1:]})
