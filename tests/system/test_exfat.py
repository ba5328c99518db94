"""A cold directory on exFAT, as on a USB disk. Only tests/compat/kernels runs these."""

import errno
import os

import pytest

from disks import Disk
from support import CHUNK, DIRECTORY, assert_tree, fails_with, pattern, read_tree, run, write_tree

pytestmark = [pytest.mark.once, pytest.mark.no_prefetch]


@pytest.mark.short_kernel_run
def test_files_stay_the_same_when_the_disk_is_plugged_in_again(rig):
    disk = Disk(rig, "cold", kind="exfat")
    tree = {"d/kept": b"kept", "d/changed": b"old", "d/removed": b"removed"}
    written = {"d/ours": pattern("ours", 2 * CHUNK), "d/private": b"private", "e/empty": DIRECTORY}
    rig.mount(tree)
    write_tree(rig.mnt, written)
    os.chown(rig / "d/private", 4001, 4001)
    (rig / "d/private").chmod(0o600)
    rig.promote("d")
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.umount()
    run("umount", disk.path)
    disk.attach()
    rig.mount()
    rig.refresh()
    assert set(rig.tiers("d").values()) == {"hot"}
    assert ((rig / "d/private").stat().st_uid, (rig / "d/private").stat().st_mode & 0o777) == (4001, 0o600)

    (rig / "d/changed").write_bytes(b"new")
    (rig / "d/removed").unlink()
    (rig / "d/ours").rename(rig / "d/moved")
    (rig / "e").rename(rig / "f")
    rig.flush()
    rig.demote()
    assert_tree(rig.cold.tree(), {"d/kept": b"kept", "d/changed": b"new", "d/moved": written["d/ours"],
                                  "d/private": b"private", "f/empty": DIRECTORY})
    assert_tree(read_tree(rig.mnt), rig.cold.tree())
    frozen = {name[2:]: data for name, data in (tree | written).items() if name.startswith("d/")}
    assert_tree(read_tree(rig / "d@v1"), frozen)


def test_what_it_cannot_hold_is_refused_at_once(rig):
    Disk(rig, "cold", kind="exfat")
    rig.mount({"f": b"f"})
    for name in "12:30", "what?", "dot.", "line\n", os.fsdecode(b"\xff"):
        with fails_with(errno.EINVAL):
            (rig / name).touch()
        with fails_with(errno.EINVAL):
            (rig / "f").rename(rig / name)
    with fails_with(errno.EPERM):
        (rig / "link").symlink_to("f")
    (rig / "naïve name").touch()
    rig.flush()
    assert sorted(rig.cold.tree()) == ["f", "naïve name"]


def test_a_name_in_another_case_harms_no_file(rig):
    Disk(rig, "cold", kind="exfat")
    tree = {"Data": b"theirs", "Dir/f": b"theirs"}
    rig.mount(tree)
    assert not (rig / "data").exists()
    write_tree(rig.mnt, {"data": b"ours", "dir/f": b"ours"})
    assert "letter case" in rig.flush(expect=1).stderr
    assert (rig / "data").read_bytes() == b"ours"
    run("rm", "-r", rig / "data", rig / "dir")
    rig.flush()
    assert_tree(rig.cold.tree(), tree)
    assert_tree(read_tree(rig.mnt), tree)
