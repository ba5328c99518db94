"""Inode numbers, listings, df and du, and the index that answers for them."""

import ctypes
import os
import struct

import pytest

from cold import S3Cold
from rig import paused
from support import DIRECTORY, KIB, MIB, dataset, libc, opened, pattern, run


def entries_from(path, cookie=0):
    """(name, inode, cookie of the next entry), as getdents gives them, a few at a time."""
    buffer, entries = ctypes.create_string_buffer(2048), []
    with opened(path) as fd:
        os.lseek(fd, cookie, os.SEEK_SET)
        while size := libc.getdents64(fd, buffer, len(buffer)):
            assert size > 0, os.strerror(ctypes.get_errno())
            rest = buffer.raw[:size]
            while rest:
                inode, following, length = struct.unpack_from("QqH", rest)
                entries.append((rest[19:length].split(b"\0")[0].decode(), inode, following))
                rest = rest[length:]
    return entries


def inodes(root):
    return {path.relative_to(root): path.lstat().st_ino for path in root.rglob("*")}


def test_inode_numbers_survive_migration_refresh_and_remount(rig):
    rig.mount(dataset("d", 20, KIB))
    before = inodes(rig.mnt)
    assert len(set(before.values())) == 25
    for step in rig.promote, rig.refresh, rig.remount, rig.demote, rig.remount:
        step()
        assert inodes(rig.mnt) == before


def test_an_inode_number_follows_a_rename_and_is_never_reused(rig):
    rig.mount({"a": b"a"})
    number = (rig / "a").stat().st_ino
    (rig / "a").rename(rig / "b")
    rig.flush()
    rig.refresh()
    assert (rig / "b").stat().st_ino == number
    seen = {number}
    for interruption in rig.umount, rig.kill, rig.kill:
        (rig / "b").unlink()
        interruption()
        rig.mount()
        (rig / "b").write_bytes(b"b")
        assert (rig / "b").stat().st_ino not in seen
        seen.add((rig / "b").stat().st_ino)


def test_a_listing_gives_types_and_inodes(rig):
    rig.mount({"d/file": b"", "d/folder": DIRECTORY})
    (rig / "d/link").symlink_to("file")
    rig.remount()
    kinds = {e.name: (e.is_dir(follow_symlinks=False), e.is_symlink()) for e in os.scandir(rig / "d")}
    assert kinds == {"file": (False, False), "folder": (True, False), "link": (False, True)}
    listed = {name: inode for name, inode, _ in entries_from(rig / "d")}
    assert listed == {name: os.lstat(f"{rig.mnt}/d/{name}").st_ino for name in [".", "..", *kinds]}


@pytest.mark.directory_only
def test_cookies_survive_a_remount_and_changes_to_the_directory(rig):
    rig.mount({f"d/{n}": b"" for n in range(1500)})
    entries = entries_from(rig / "d")
    assert sorted(name for name, _, _ in entries) == sorted([".", "..", *map(str, range(1500))])
    middle = entries[700][2]
    rig.remount()
    assert entries_from(rig / "d", middle) == entries[701:]
    for name, _, _ in entries[600:701]:
        (rig / "d" / name).unlink()
        (rig / "d" / f"new{name}").touch()
    rest = [name for name, _, _ in entries_from(rig / "d", middle) if not name.startswith("new")]
    assert rest == [name for name, _, _ in entries[701:]]


@pytest.mark.directory_only
def test_removing_entries_while_listing_misses_none(rig):
    rig.mount({f"d/{n}": b"" for n in range(1500)})
    for entry in os.scandir(rig / "d"):
        os.unlink(entry.path)
    assert os.listdir(rig / "d") == []


def test_du_is_the_same_on_every_tier(rig):
    rig.mount({"d/a": pattern("a", 3 * MIB), "d/b": pattern("b", 400 * KIB)})
    for move in rig.demote, rig.promote:
        move()
        assert 3472 <= int(run("du", "-sk", rig / "d").stdout.split()[0]) <= 3472 + 16


def test_df_counts_files_and_bytes(rig):
    rig.mount(dataset("d", 40, 100 * KIB))
    rig.wait_scanned()
    status, seen = rig.status(), os.statvfs(rig.mnt)
    assert (status["files"], status["bytes"]) == (40, 4000 * KIB)
    assert seen.f_files - seen.f_ffree == 40 + 6  # With the root, d and its four classes.
    assert (seen.f_blocks - seen.f_bfree) * seen.f_frsize >= 4000 * KIB
    assert 0 < seen.f_bavail <= seen.f_bfree and seen.f_ffree > 0 and seen.f_namemax == 255


@pytest.mark.once
def test_df_promises_no_more_than_the_cold_disk_has(rig):
    run("mount", "-t", "tmpfs", "-o", "size=32M", "cold", rig.cold.path)
    rig.mount({"f": pattern("f", 8 * MIB)}, hot=4 * MIB, warm=None)
    seen = os.statvfs(rig.mnt)
    assert 20 * MIB <= seen.f_bavail * seen.f_frsize <= 24 * MIB


def test_scanned_metadata_needs_no_cold_request(rig):
    rig.mount(dataset("d", 40, KIB), refresh="never")
    rig.wait_scanned()
    # A bucket's listing has no modes, so two files of each of the four directories are asked, once.
    for allowed in 2 * 4 if isinstance(rig.cold, S3Cold) else 0, 0:
        before = rig.tier("cold")["requests"]
        assert len(run("find", rig.mnt, "-ls").stdout.splitlines()) == 46
        assert not (rig / "d/absent").exists()
        assert rig.tier("cold")["requests"] - before <= allowed
        assert rig.flash("files") == 0
        rig.remount()


def test_without_the_scan_a_directory_is_listed_on_first_use(rig):
    rig.mount({"a/b/c/f": b"f", "other/g": b"g"}, options=["no_scan"])
    assert (rig / "a/b/c/f").read_bytes() == b"f"
    status = rig.status()
    assert (status["files"], status["unlisted_directories"]) == (1, 4), "a lookup needs no listing"
    assert [sorted(os.listdir(rig / name)) for name in ("", "a")] == [["a", "other"], ["b"]]
    assert rig.status()["unlisted_directories"] == 3
    rig.remount(options=[])
    rig.wait_scanned()
    assert rig.status()["files"] == 2


@pytest.mark.once
def test_the_kernel_caches_names_attributes_and_listings(rig):
    def look():
        return sorted(os.listdir(rig / "d")), (rig / "d/f").stat().st_size, (rig / "d/absent").exists()

    def cached():
        return (rig / "d/f").stat().st_size, (rig / "d/absent").exists(), os.listdir(fd)

    rig.mount({"d/f": b"12345"}, refresh="never")  # Or the absent name could expire during the pause.
    rig.wait_scanned()
    assert look() == look() == (["f"], 5, False)
    worker = rig.peek()["pid"]
    with opened(rig / "d") as fd:
        cached()
        os.fstat(fd)
        with paused(worker):
            assert cached() == (5, False, ["f"])


@pytest.mark.once
def test_readahead_is_raised(rig):
    rig.mount()
    device = rig.mnt.stat().st_dev
    with open(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb") as setting:
        assert int(setting.read()) > 128
