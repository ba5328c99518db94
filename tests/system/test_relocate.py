"""`tierfs relocate` points a mount's tiers at a copy of its cold tier, and nothing else changes."""

import json
import os
import shutil

import pytest

from cold import DirectoryCold
from permissions import ALICE, attributes_below
from rig import NEVER, is_stopped
from support import CHUNK, DIRECTORY, Link, assert_tree, pattern, read_tree, run, wait_for, write_synced

pytestmark = [pytest.mark.once, pytest.mark.no_prefetch]

FROZEN = {"cached": pattern(1, CHUNK + 1), "unread": b"unread", "kept": b"first", "edited": b"edited",
          "removed": b"removed", "renamed": b"renamed"}
OTHERS = {"held": b"held", "link": Link("held"), "empty": DIRECTORY, "e/staged": b"staged"}
LIVE = OTHERS | {"d/cached": FROZEN["cached"], "d/unread": b"unread", "d/kept": b"second",
                 "d/edited": b"edited+", "d/moved": b"renamed", "new": b"unflushed"}


def leave_one_of_everything(rig, requested=False):
    rig.mount(OTHERS | {f"d/{name}": data for name, data in FROZEN.items()}, writeback_delay=NEVER)
    rig.wait_scanned()
    rig.promote("d/cached")
    rig.tierfs("pin", "--to", "warm", rig / "held")
    rig.tierfs("dataset", "create", rig / "d", "v1")
    if requested:
        rig.tierfs("dataset", "create", "--copy", rig / "e", "v1")
        rig.tierfs("dataset", "request", rig / "e@v1")
    (rig / "d/kept").write_bytes(b"second")
    rig.flush()
    with open(rig / "d/edited", "ab") as edited:
        edited.write(b"+")
    (rig / "d/removed").unlink()
    (rig / "d/renamed").rename(rig / "d/moved")
    write_synced(rig / "new", b"unflushed")
    rig.umount()


def copy_to_directory(rig, *flags):
    old, rig.cold = rig.cold, DirectoryCold(rig.root / "copy")
    run("cp", "-rT", *flags, old.path, rig.cold.path)
    return old


def relocate(rig, *flags, **options):
    return rig.tierfs("relocate", *flags, *rig.mount_arguments()[1:], **options)


def assert_nothing_changed(rig, other=None):
    rig.mount()
    rig.refresh()
    read_bytes = rig.tier("cold")["read_bytes"]
    assert (rig.where("d/cached")["tier"], rig.where("held")["tier"]) == ("hot", "warm")
    assert "pinned" in rig.tierfs("explain", rig / "held").stdout
    assert (rig / "d@v1/cached").read_bytes() == FROZEN["cached"]
    assert rig.tier("cold")["read_bytes"] == read_bytes, "the version shares the live file's copy"
    rig.flush()
    assert_tree(read_tree(rig.mnt), LIVE)
    assert_tree(rig.cold.tree(), LIVE)
    rig.tierfs("fsck", rig.mnt)
    if other:
        other.mount()
    for node in filter(None, [rig, other]):
        assert_tree(read_tree(node / "d@v1"), FROZEN)
        node.tierfs("dataset", "verify", node / "d@v1")


@pytest.mark.parametrize("flag", ["-a", "--no-dereference"], ids=["with-mtimes", "without"])
def test_to_another_directory(rig, make_nodes, flag):
    leave_one_of_everything(rig)
    shutil.rmtree(copy_to_directory(rig, flag).path)
    message = rig.refused_mount()
    assert "tierfs relocate" in message and "d/edited" in message
    relocate(rig)
    assert_nothing_changed(rig, make_nodes(2)[1])


def test_to_s3(rig, make_nodes, make_s3_cold):
    leave_one_of_everything(rig, requested=True)
    old, rig.cold = rig.cold, make_s3_cold(None)
    rig.environment |= rig.cold.environment
    # As `aws s3 sync` does, it leaves out empty directories, symlinks and metadata.
    rig.cold.put({name: data for name, data in read_tree(old.path).items() if isinstance(data, bytes)})
    relocate(rig)
    assert_nothing_changed(rig, make_nodes(2)[1])
    assert json.loads(rig.tierfs("dataset", "list", "--json", rig / "e").stdout)["requests"]
    assert rig.where("e@v1/staged")["tier"] == "hot"
    rig.cold.remove("e/staged")
    rig.tierfs("dataset", "verify", rig / "e@v1")


def test_modes_and_owners_that_the_copy_lacks_are_stored_again(rig, make_nodes, make_s3_cold):
    files = {"home/private": b"private", "home/plain": b"plain"}
    rig.cold.put(files)
    for name, mode in ("home", 0o750), ("home/private", 0o600):
        os.chown(rig.cold.path / name, ALICE, ALICE)
        os.chmod(rig.cold.path / name, mode)
    rig.mount()
    before = attributes_below(rig.mnt)
    rig.umount()
    rig.cold = make_s3_cold(None)
    rig.environment |= rig.cold.environment
    rig.cold.put(files)
    relocate(rig)
    rig.mount()
    rig.flush()
    rig.refresh()
    assert attributes_below(rig.mnt) == before and not rig.cold.metadata("home/plain")
    fresh = make_nodes(2)[1]
    fresh.mount()
    assert attributes_below(fresh.mnt, times=False) == attributes_below(rig.mnt, times=False)


def test_a_bad_copy_is_refused_and_changes_nothing(rig):
    leave_one_of_everything(rig)
    old = copy_to_directory(rig, "-a")
    copy = rig.cold.path
    (copy / "d/unread").unlink()
    (copy / "d/renamed").write_bytes(b"short")
    (copy / "held").write_bytes(b"HELD")
    shutil.copystat(old.path / "held", copy / "held")
    shutil.rmtree(copy / ".tierfs/kept")
    result = relocate(rig, "--json", expect=1)
    assert {json.loads(line)["path"] for line in result.stdout.splitlines()} == {
        "d/unread", "d/renamed", "held", "d@v1/kept"}
    rig.cold = old
    assert_nothing_changed(rig)


def test_with_force_a_difference_is_an_outside_change(rig):
    rig.mount({"gone": b"gone", "changed": b"old", "same": b"same"})
    rig.promote()
    rig.umount()
    old = copy_to_directory(rig, "-a")
    rig.cold.remove("gone")
    (rig.cold.path / "changed").write_bytes(b"new")
    shutil.copystat(old.path / "changed", rig.cold.path / "changed")
    relocate(rig, "--force")
    rig.mount()
    rig.refresh()
    assert rig.where("same")["tier"] == "hot"
    assert_tree(read_tree(rig.mnt), {"changed": b"new", "same": b"same"})


def test_it_takes_back_a_versions_file_that_was_only_touched(rig):
    rig.mount({"d/a": b"a"})
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.umount()
    os.chmod(rig.cold.path / "d/a", 0o644)
    relocate(rig)
    rig.mount()
    assert (rig / "d@v1/a").read_bytes() == b"a"


def test_it_can_be_interrupted_at_every_step(rig):
    leave_one_of_everything(rig)
    copy_to_directory(rig, "--no-dereference")
    visited = rig.root / "visited"
    visited.mkdir()
    rig.environment["TIERFS_CRASH_ONCE"] = str(visited)
    while True:
        child = rig.spawn(rig.binary, "relocate", *rig.mount_arguments()[1:])
        wait_for(lambda: child.poll() is not None or is_stopped(child.pid), "it to stop or end")
        if child.returncode is not None:
            break
        child.kill()
        child.wait()
        last = max(visited.iterdir(), key=lambda point: point.stat().st_mtime_ns)
        if last.name.startswith("relocate."):
            assert "run 'tierfs relocate' again" in rig.refused_mount()
    del rig.environment["TIERFS_CRASH_ONCE"]
    assert child.returncode == 0
    if not os.listdir(visited):
        pytest.skip("needs a build with -Dcrash_points=true")
    assert {"relocate.key", "kept.stored", "relocate.manifest", "relocate.tier"} <= set(os.listdir(visited))
    assert_nothing_changed(rig)
