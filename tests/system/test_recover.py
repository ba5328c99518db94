"""The index is lost or damaged: refusing to mount, the backup, and `tierfs recover`."""

import json
import os
import shutil
import stat
import subprocess

import pytest

from disks import bind, block
from rig import NEVER, is_stopped
from support import (
    NOBODY, Link, assert_tree, dataset, pattern, read_tree, wait_for, write_synced,
)

FILES = dataset("d", 6, 3000, classes=2) | {"a": b"a", "b": b"b"}
ODD = "odd \u00e9%41\n+name"


def recover(rig, *flags, expect=0):
    return rig.tierfs("recover", *rig.mount_arguments(flags=flags)[1:], expect=expect)


def lose_index(rig):
    shutil.rmtree(rig.hot / "index")


def backup_key(rig):
    return f".tierfs/nodes/{rig.peek()['node']}/index.jsonl.zst"


def zstd(data, *flags):
    return subprocess.run(["zstd", *flags], input=data, capture_output=True, check=True).stdout


def describe(root):
    """Everything about a tree but its bytes and the times of its directories."""
    found, first_names = {}, {}
    for path in [root, *sorted(root.rglob("*"))]:
        seen = path.lstat()
        xattrs = {name: os.getxattr(path, name, follow_symlinks=False)
                  for name in os.listxattr(path, follow_symlinks=False)}
        found[str(path)] = (oct(seen.st_mode), seen.st_uid, seen.st_gid, seen.st_nlink, seen.st_rdev, xattrs,
                            first_names.setdefault(seen.st_ino, path),
                            seen.st_mtime_ns if stat.S_ISREG(seen.st_mode) and seen.st_uid else None)
    return found


def decorate(rig):
    (rig / "own").mkdir(0o750)
    (rig / "own" / ODD).write_bytes(b"private")
    os.chown(rig / "own" / ODD, NOBODY, NOBODY)
    os.chmod(rig / "own" / ODD, 0o600)
    os.link(rig / "own" / ODD, rig / "second")
    os.link(rig / "own" / ODD, rig / "d/third")
    os.setxattr(rig / "own" / ODD, "user.large", pattern("xattr", 65536))
    os.setxattr(rig / "a", "user.empty", b"")
    os.setxattr(rig / "d", "user.on a directory", b"\0\xff")
    (rig / "link").symlink_to("a")
    os.mkfifo(rig / "own/fifo", 0o620)
    os.mknod(rig / "own/null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    rig.mnt.chmod(0o1777)


def test_a_node_that_lost_every_disk_gets_its_metadata_back(rig):
    rig.mount(FILES, backup_interval="0")
    decorate(rig)
    rig.flush()
    rig.tierfs("pin", "--to", "warm", "--for", "3d", rig / "d/c0")
    rig.tierfs("pin", rig / "b")
    rig.tierfs("backup", rig.mnt)
    (rig / "later").write_bytes(b"newer than the backup")
    (rig / "later").chmod(0o400)
    rig.flush()
    before, tree, cold = describe(rig.mnt), read_tree(rig.mnt), rig.cold.tree()
    assert tree["link"] == Link("a")
    rig.kill()
    rig.wipe("hot", "warm")
    assert recover(rig).stdout == ""
    rig.mount()
    wait_for(lambda: set(rig.tiers("d/c0").values()) == {"warm"}, "the pinned tree to be fetched")
    rig.wait_tier("b", "hot")
    assert rig.where("a")["tier"] == "cold"
    assert describe(rig.mnt) == before
    assert_tree(read_tree(rig.mnt), tree)
    assert rig.peek()["queued_changes"] == 0
    assert_tree(rig.cold.tree(), cold)
    rig.tierfs("fsck", rig.mnt)
    (rig / "second").write_bytes(b"through a link")
    rig.flush()
    assert rig.cold.read("d/third") == b"through a link"


def leave_unflushed(rig):
    """Returns the tree that recovery should give, apart from lost+found."""
    rig.mount(FILES, writeback_delay=NEVER)
    rig.promote()
    (rig / "run/deep").mkdir(parents=True)
    write_synced(rig / "run/deep/tmp", b"checkpoint")
    (rig / "run/deep/tmp").rename(rig / "run/deep/ckpt")
    os.chown(rig / "run/deep/ckpt", NOBODY, NOBODY)
    (rig / "run/deep/ckpt").chmod(0o640)
    write_synced(rig / "empty", b"")
    write_synced(rig / "a", b"overwritten")
    write_synced(rig / "b", b"b")
    rig.kill()
    lose_index(rig)
    return FILES | {"run/deep/ckpt": b"checkpoint", "empty": b""}


def assert_recovered(rig, expected):
    rig.mount()
    rig.flush()
    [found] = os.listdir(rig / "lost+found")
    for tree in read_tree(rig.mnt), rig.cold.tree():
        assert_tree(tree, expected | {f"lost+found/{found}": b"overwritten"})
    return found


@pytest.mark.once
def test_unflushed_files_come_back_and_the_cold_tier_wins(rig):
    expected = leave_unflushed(rig)
    assert "tierfs recover" in rig.refused_mount()
    rows = map(json.loads, recover(rig, "--json").stdout.splitlines())
    listed = {row["path"]: row["remedy"] for row in rows}
    assert listed.keys() == {"run/deep/ckpt", "empty", "a"}
    assert_tree(rig.cold.tree(), FILES)
    rig.mount()
    wait_for(lambda: set(rig.tiers("d").values()) == {"hot"}, "the clean copies to be adopted")
    assert rig.tier("cold")["read_bytes"] == 0
    rig.umount()
    assert assert_recovered(rig, expected) in listed["a"]
    seen = (rig / "run/deep/ckpt").stat()
    assert (seen.st_uid, stat.S_IMODE(seen.st_mode)) == (NOBODY, 0o640)


@pytest.mark.once
def test_copies_with_no_label_wait_for_recover(rig):
    rig.mount(FILES, writeback_delay=NEVER)
    write_synced(rig / "new", b"only here")
    rig.umount()
    [copy] = rig.copies("hot")
    os.removexattr(copy, "user.tfs")  # As on a drive with no extended attributes.
    lose_index(rig)
    assert "tierfs recover" in rig.refused_mount()
    recover(rig)
    rig.mount()
    assert list(read_tree(rig / "lost+found").values()) == [b"only here"]


@pytest.mark.once
def test_recovery_may_be_killed_at_every_step(rig):
    expected = leave_unflushed(rig)
    saved = rig.root / "saved"
    saved.mkdir()
    subprocess.run(["cp", "-a", rig.hot, rig.warm, saved], check=True)
    points = set()
    for nth in range(1, 100):
        rig.environment["TIERFS_CRASH_AT"] = str(nth)
        child = rig.spawn(rig.binary, "recover", *rig.mount_arguments()[1:],
                          stderr=subprocess.PIPE, text=True)
        del rig.environment["TIERFS_CRASH_AT"]
        wait_for(lambda: child.poll() is not None or is_stopped(child.pid), "a crash point")
        if child.poll() is not None:
            break
        child.kill()
        point = child.communicate()[1].rpartition("crash point ")[2].strip()
        if point not in points:
            points.add(point)
            recover(rig)
            rig.mount(options=["ro"])
            tree = read_tree(rig.mnt)
            rig.umount()
            lost = {path: data for path, data in tree.items() if path.startswith("lost+found/")}
            assert list(lost.values()) == [b"overwritten"], point
            assert_tree(tree, expected | lost)
        shutil.rmtree(rig.hot)
        shutil.rmtree(rig.warm)
        subprocess.run(["cp", "-a", saved / "hot", saved / "warm", rig.root], check=True)
    if not points:
        pytest.skip("built without crash points")
    assert child.returncode == 0 and "salvage.moved" in points


def overwrite_middle(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(b"\xa5" * 64)


def largest(folder, glob):
    return max(folder.glob(glob), key=lambda path: path.stat().st_size)


DAMAGE = {
    "table": lambda db, old: overwrite_middle(largest(db, "*.sst")),
    "table-missing": lambda db, old: largest(db, "*.sst").unlink(),
    "log": lambda db, old: overwrite_middle(largest(db, "*.log")),
    "manifest": lambda db, old: overwrite_middle(largest(db, "MANIFEST-*")),
    "current-missing": lambda db, old: (db / "CURRENT").unlink(),
    "old-copy": lambda db, old: (shutil.rmtree(db), old.rename(db)),
}


@pytest.mark.once
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_refuses_to_mount_and_is_rebuilt(rig, damage):
    database = rig.hot / "index/db"
    rig.mount(FILES, writeback_delay=NEVER)
    rig.wait_scanned()
    os.setxattr(rig / "a", "user.kept", b"yes")
    rig.umount()
    old = shutil.copytree(database, rig.root / "old")
    rig.mount()
    write_synced(rig / "results", b"only here")
    rig.umount()
    DAMAGE[damage](database, old.resolve())
    for _ in range(2):
        assert "tierfs recover" in rig.refused_mount()
    assert "results" in recover(rig).stdout
    assert len(list(database.parent.glob("db.damaged-*"))) == 1
    rig.mount()
    assert_tree(read_tree(rig.mnt), FILES | {"results": b"only here"})
    assert os.getxattr(rig / "a", "user.kept") == b"yes"


@pytest.mark.once
def test_an_old_backup_changes_nothing_in_the_cold_tier(rig):
    rig.mount(FILES | {"removed": b"x", "queued": b"q"}, writeback_delay=NEVER, backup_interval="0")
    for name in "a", "b", "removed":
        os.setxattr(rig / name, "user.note", b"old")
    os.link(rig / "a", rig / "twin")
    rig.flush()
    (rig / "queued").unlink()
    rig.tierfs("backup", rig.mnt)
    rig.kill()
    lose_index(rig)
    rig.cold.remove("removed")
    rig.cold.put({"b": b"replaced", "twin": b"A"})
    expected = rig.cold.tree()
    recover(rig)
    rig.mount()
    rig.flush()
    assert "queued" in expected
    assert_tree(read_tree(rig.mnt), expected)
    assert_tree(rig.cold.tree(), expected)
    assert (os.listxattr(rig / "a"), os.listxattr(rig / "b")) == (["user.note"], [])


@pytest.mark.once
def test_a_file_held_during_a_rename_is_not_lost(rig):
    rig.mount({"a": b"first", "to/x": b"x"}, writeback_delay=NEVER)
    unblock = block(rig, "to")
    (rig / "a").rename(rig / "to/b")
    (rig / "a").write_bytes(b"second")
    rig.flush("a")
    rig.kill()
    unblock()
    rig.wipe("hot")
    found = json.loads(recover(rig, "--json").stdout)["path"]
    rig.mount()
    rig.flush()
    assert_tree(rig.cold.tree(), {"a": b"second", "to/x": b"x", found: b"first"})


@pytest.mark.once
def test_backups_are_periodic_private_and_only_made_when_needed(rig):
    rig.mount(FILES, backup_interval="200ms")
    read_tree(rig.mnt)
    wait_for(lambda: rig.peek()["backup_age_s"] is not None, "a first look")
    assert not (rig.cold.path / ".tierfs").exists()
    os.setxattr(rig / "a", "user.x", b"1")
    stored = wait_for(lambda: rig.cold.read(backup_key(rig)), "a backup")
    header, entry, xattr, end = map(json.loads, zstd(stored, "-d").splitlines())
    assert (header["format"], entry["path"], end) == (1, "a", {"end": 3})
    assert xattr == {"xattr": "user.x", "value": "MQ=="}
    assert stat.S_IMODE((rig.cold.path / backup_key(rig)).stat().st_mode) == 0o600


@pytest.mark.once
def test_bad_backups_are_refused_whole_and_another_can_be_chosen(rig):
    rig.mount(FILES)
    os.setxattr(rig / "a", "user.x", b"1")
    node, key = rig.peek()["node"], backup_key(rig)
    assert "unmount" in recover(rig, expect=1).stderr
    rig.umount()
    assert "sound" in recover(rig).stderr
    good = rig.cold.read(key)
    text = zstd(good, "-d")
    rig.wipe("hot", "warm")
    for bad, message in {
        good[:-5]: "damaged", b"": "damaged", zstd(text[:text.rindex(b'{"end')]): "ends early",
        zstd(b"x" * 10_000_000): "too long",
        zstd(text.replace(b'"format":1', b'"format":2')): "upgrade tierfs",
    }.items():
        rig.cold.put({key: bad})
        assert message in recover(rig, expect=1).stderr
    assert "tierfs recover" in rig.refused_mount()
    recover(rig, "--node", "none")
    rig.mount()
    assert os.listxattr(rig / "a") == []
    rig.umount()

    rig.cold.put({key: good})
    assert node in recover(rig).stderr
    recover(rig, "--node", "../x", expect=2)
    assert "no backup" in recover(rig, "--node", "0" * 16, expect=1).stderr
    recover(rig, "--node", node)
    rig.mount()
    assert os.getxattr(rig / "a", "user.x") == b"1"


@pytest.mark.once
def test_with_a_read_only_cold_tier_the_backup_stays_on_hot(rig):
    rig.mount(FILES, backup_interval="0")
    os.setxattr(rig / "a", "user.x", b"1")
    rig.umount()
    bind(rig.cold.path, rig.cold.path, "-o", "ro")
    rig.mount()
    assert "read-only" in rig.tierfs("backup", rig.mnt).stderr
    rig.umount()
    lose_index(rig)
    recover(rig)
    rig.mount()
    assert os.getxattr(rig / "a", "user.x") == b"1"


@pytest.mark.once
def test_the_newer_of_two_files_gets_their_name_whichever_drives_they_are_on(rig):
    rig.spread()
    rig.mount(FILES, writeback_delay=NEVER)
    (rig / "next").mkdir()
    write_synced(rig / "next/ckpt", b"made first, and saved last")
    for nth in range(5):
        (rig / "run").mkdir()
        write_synced(rig / "run/ckpt", b"save %d" % nth)
        os.utime(rig / "run/ckpt", (nth, nth))  # The clock's tick may be longer than all of this.
        (rig / "run").rename(rig / f"old{nth}")
    (rig / "next").rename(rig / "run")
    write_synced(rig / "run/ckpt", b"save 5")
    rig.kill()
    lose_index(rig)
    for copy in rig.copies("hot"):
        last = copy.read_bytes() == b"save 5"
        place = rig.directories("hot")[-1 if last else 0] / "copies" / copy.parent.name
        place.mkdir(exist_ok=True)
        copy.rename(place / copy.name)
    recover(rig)
    rig.mount()
    assert (rig / "run/ckpt").read_bytes() == b"save 5"
    assert sorted(read_tree(rig / "lost+found").values()) == [b"save %d" % nth for nth in range(5)]
