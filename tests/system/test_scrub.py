"""Damaged copies: found at open, by `tierfs scrub`, by the background scrub and by `tierfs fsck`."""

import json
import os
import shutil

import pytest

from disks import Disk
from rig import NEVER
from s3_proxy import error_reply
from support import (
    CHUNK, MIB, Repeating, assert_same, assert_tree, opened, pattern, read_range, read_tree, run,
    wait_for, write_synced,
)

FILES = {f"d/{name}": pattern(name, 2 * CHUNK + 7) for name in ("rotten", "short", "missing", "good")}


def copy_of(rig, data):
    [path] = [path for tier in ("hot", "warm") for path in rig.copies(tier) if path.read_bytes() == data]
    return path


def rot(path, offset=100):
    """Changes a byte, and neither size nor mtime."""
    before = path.stat()
    with opened(path, os.O_RDWR) as fd:
        os.pwrite(fd, bytes([os.pread(fd, 1, offset)[0] ^ 1]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def findings(rig, *arguments, expect=0):
    """{path: whether it was repaired}"""
    lines = rig.tierfs(*arguments, "--json", expect=expect).stdout.splitlines()
    return {row["path"]: row["repaired"] for row in map(json.loads, lines)}


def damage_three(rig):
    rot(copy_of(rig, FILES["d/rotten"]), CHUNK + 5)
    os.truncate(copy_of(rig, FILES["d/short"]), CHUNK)
    copy_of(rig, FILES["d/missing"]).unlink()


def test_scrub_repairs_local_copies_even_under_a_reader(rig):
    rig.mount(FILES)
    rig.promote()
    assert findings(rig, "scrub", rig.mnt) == {}
    damage_three(rig)
    with opened(rig / "d/rotten") as fd:
        assert os.pread(fd, 3 * CHUNK, 0) != FILES["d/rotten"]
        assert findings(rig, "scrub", rig / "d/good") == {}
        assert findings(rig, "scrub", rig.mnt) == {"d/rotten": True, "d/short": True, "d/missing": True}
        assert_same(os.pread(fd, 3 * CHUNK, 0), FILES["d/rotten"])
    assert_tree(read_tree(rig.mnt), FILES)
    assert findings(rig, "scrub", "--cold", rig / "d") == {}


@pytest.mark.once
def test_a_missing_or_short_copy_is_fetched_again_at_open(rig):
    rig.mount(FILES)
    rig.promote()
    read_tree(rig.mnt)
    rig.wait_closed()
    os.truncate(copy_of(rig, FILES["d/short"]), CHUNK)
    copy_of(rig, FILES["d/missing"]).unlink()
    copy_of(rig, FILES["d/good"]).unlink()
    with open(rig / "d/good", "ab") as file:
        file.write(b"more")
    assert_tree(read_tree(rig.mnt), FILES | {"d/good": FILES["d/good"] + b"more"})


@pytest.mark.once
@pytest.mark.parametrize("damage", ["rotten", "short"])
def test_a_damaged_partial_copy_is_fetched_again(rig, damage):
    data = pattern("large", 32 * MIB)
    rig.mount({"large": data}, warm=None)
    read_range(rig / "large", 4 * CHUNK, 100)
    wait_for(lambda: rig.where("large").get("partial_tier"), "a partial copy")
    rig.remount()
    [copy] = rig.copies("hot")
    if damage == "rotten":
        rot(copy, 4 * CHUNK)
        assert findings(rig, "scrub", rig.mnt) == {"large": True}
    else:
        os.truncate(copy, 0)
        rig.promote()  # Writing a later chunk would leave zeros in place of those that were cut off.
    assert_same((rig / "large").read_bytes(), data)


@pytest.mark.once
def test_scrub_repairs_a_compressed_copy(rig):
    data = b"".join(b"line %d\n" % n for n in range(200_000))
    rig.mount({"text": data}, sections={"warm": {"compress": "auto"}})
    rig.promote()
    rig.demote(to="warm")
    assert rig.where("text")["compressed_bytes"] < len(data)
    assert findings(rig, "scrub", rig.mnt) == {}
    rot(*rig.copies("warm"), 1000)
    assert findings(rig, "scrub", rig.mnt) == {"text": True}
    assert_same((rig / "text").read_bytes(), data)


@pytest.mark.once
def test_scrub_repairs_the_cold_tier_and_keeps_what_it_cannot_repair(rig):
    files = {name: pattern(name, 5000) for name in ("cold", "both", "evicted", "deleted")}
    disk = Disk(rig, "cold", 16 * MIB)
    rig.mount(files, writeback_delay=NEVER)
    rig.promote()
    rig.demote("evicted")
    disk.sync()
    for name in "cold", "both", "evicted":  # Beneath the filesystem, as a write would show in the ctime.
        rot(disk.image, disk.image.read_bytes().index(files[name][:200]) + 100)
        with opened(rig.cold.path / name) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    rig.cold.remove("deleted")
    remnants = [copy_of(rig, files[name]) for name in ("both", "deleted")]
    for path in remnants:
        rot(path, 200)
    assert findings(rig, "scrub", "--cold", rig.mnt, expect=1) == {
        "cold": True, "both": False, "evicted": False, "deleted": False,
    }
    assert all(path.exists() for path in remnants)
    rig.flush()
    assert_same(rig.cold.read("cold"), files["cold"])


@pytest.mark.s3_only
def test_scrub_keeps_a_damaged_copy_while_the_cold_one_cannot_be_read(rig, proxy):
    data = pattern("f", 5000)
    rig.mount({"only": data})
    rig.promote()
    rot(copy := copy_of(rig, data))
    proxy.inject(error_reply(403, "AccessDenied"), "^GET .*/only")
    assert findings(rig, "scrub", rig.mnt, expect=1) == {"only": False}
    assert copy.exists()
    proxy.heal()
    assert findings(rig, "scrub", rig.mnt) == {"only": True}


@pytest.mark.once
def test_scrub_leaves_an_outside_edit_that_kept_size_and_mtime(rig):
    rig.mount({"f": pattern("f", 5000)})
    rig.promote()
    rig.wait_scanned()
    rot(rig.cold.path / "f")
    (rig.cold.path / "f").chmod(0o600)
    edited = rig.cold.read("f")
    # A listing may take the edit in first, and leave nothing to find.
    assert not any(findings(rig, "scrub", "--cold", rig.mnt, expect=None).values())
    rig.flush()
    assert_tree(rig.cold.tree(), {"f": edited})


@pytest.mark.once
def test_the_background_scrub_repairs_and_counts(rig):
    rig.mount(FILES, scrub_interval="500ms", scrub_rate="1G")
    rig.promote()
    rot(copy_of(rig, FILES["d/rotten"]))
    rig.wait_status(scrub_damaged=1, scrub_repaired=1)
    assert_tree(read_tree(rig.mnt), FILES)
    assert "scrub: d/rotten" in rig.log()


@pytest.mark.once
def test_a_slow_scrub_does_not_hold_up_an_unmount_and_is_resumed(rig):
    rig.mount(FILES | {"large": pattern("large", 20 * MIB)})
    rig.promote()
    rig.remount(scrub_interval="1ms", scrub_rate="64K")
    rig.wait_status(scrubbing=True)
    rig.remount(scrub_interval="7d")
    assert rig.peek()["scrubbing"]


@pytest.mark.once
@pytest.mark.parametrize("mounted", [True, False], ids=["mounted", "unmounted"])
def test_fsck_reports_then_repairs_and_deletes_nothing_unknown(rig, mounted):
    files = FILES | {"last": b"only on flash", "gone": b"nowhere", "changed": b"old"}
    rig.mount(files, writeback_delay=NEVER)
    rig.promote("d")
    rig.promote("last")
    write_synced(rig / "new", b"unflushed")
    write_synced(rig / "lost", b"no other copy")
    rig.wait_scanned()
    assert findings(rig, "fsck", rig.mnt) == {}
    rig.umount()

    folder = copy_of(rig, b"unflushed").parent
    shutil.copy2(copy_of(rig, b"unflushed"), folder / "fff1-1")  # With its label.
    shutil.copy2(copy_of(rig, FILES["d/good"]), folder / "fff2-2")
    unknown = {folder / "fff3-3": b"no label", folder / "notes.txt": b"someone's"}
    for path, data in unknown.items():
        path.write_bytes(data)
    os.truncate(copy_of(rig, FILES["d/short"]), CHUNK)
    copy_of(rig, FILES["d/missing"]).unlink()
    copy_of(rig, b"no other copy").unlink()
    rig.cold.remove("last")
    rig.cold.remove("gone")
    rig.cold.put({"changed": b"newer", "added": b"added"})

    if mounted:
        rig.mount()
    fsck = ["fsck", rig.mnt] if mounted else ["fsck", *rig.mount_arguments(writeback_delay=NEVER)[1:]]
    safe = ["d/short", "d/missing", "last", "gone", "changed", "added"]
    safe += [f"{folder}/fff1-1", f"{folder}/fff2-2"]
    remaining = dict.fromkeys(["lost", *map(str, unknown)], False)
    before = read_tree(rig.hot / "copies")
    assert findings(rig, *fsck, expect=1) == dict.fromkeys(safe, False) | remaining
    assert_tree(read_tree(rig.hot / "copies"), before)
    assert findings(rig, *fsck, "--repair", expect=1) == dict.fromkeys(safe, True) | remaining
    assert findings(rig, *fsck, expect=1) == remaining
    assert {path: path.read_bytes() for path in unknown} == unknown

    if not mounted:
        rig.mount()
    (rig / "lost").unlink()
    rig.flush()
    [found] = os.listdir(rig / "lost+found")
    expected = FILES | {"last": b"only on flash", "changed": b"newer", "added": b"added", "new": b"unflushed"}
    for tree in read_tree(rig.mnt), rig.cold.tree():
        assert_tree(tree, expected | {f"lost+found/{found}": b"unflushed"})


def test_neither_finds_fault_with_a_busy_mount(rig):
    def work():
        n = worker.rounds
        (rig / f"t{n}").mkdir()
        (rig / f"t{n}/f").write_bytes(pattern(n, 50_000))
        (rig / "d/log").write_bytes(pattern(n, 1000))
        (rig / f"t{n}").rename(rig / f"u{n}")
        rig.demote("d/good", to="warm", expect=None)
        rig.promote("d/good", expect=None)
        if n >= 3:
            shutil.rmtree(rig / f"u{n - 3}")

    rig.mount(FILES, writeback_delay="1ms")
    worker = Repeating(work)
    with worker:
        for _ in range(8):
            worker.wait_rounds(1)
            assert findings(rig, "fsck", "--repair", rig.mnt) == {}
            assert findings(rig, "scrub", "--cold", rig.mnt) == {}


def delete_rows(rig, prefix):
    """Damages the index of a rig that is not mounted. include/index/table.h has the keys."""
    run("ldb", f"--db={rig.hot}/index/db", "--hex", "deleterange", f"0x{prefix.hex()}", f"0x{prefix.hex()}ff")


@pytest.mark.once
def test_fsck_finds_records_that_disagree(rig):
    rig.mount({"counted/f": b"f", "unlisted/f": b"f", "empty": b"f"}, writeback_delay=NEVER)
    rig.wait_scanned()
    write_synced(rig / "forgotten", b"new")
    numbers = {path.name: path.stat().st_ino.to_bytes(8, "big") for path in rig.mnt.iterdir()}
    rig.umount()
    delete_rows(rig, b"Qforgotten")
    delete_rows(rig, b"O" + numbers["counted"])
    delete_rows(rig, b"D" + numbers["unlisted"])
    delete_rows(rig, b"C" + numbers["empty"])

    rig.mount()
    beyond_repair = {"unlisted/f": False, "empty": False}
    assert findings(rig, "fsck", rig.mnt, expect=1) == {"forgotten": False, "counted/": False} | beyond_repair
    repaired = findings(rig, "fsck", "--repair", rig.mnt, expect=1)
    assert repaired == {"forgotten": True, "counted/": True} | beyond_repair
    assert findings(rig, "fsck", rig.mnt, expect=1) == beyond_repair
    rig.flush()
    assert_tree(rig.cold.tree(), {"counted/f": b"f", "unlisted/f": b"f", "empty": b"f", "forgotten": b"new"})


@pytest.mark.directory_only
@pytest.mark.parametrize("flags", [[], ["--pack"]], ids=["plain", "packed"])
def test_a_version_gives_the_bytes_that_scrub_has_mended(rig, flags):
    data = pattern("f", CHUNK // 16)
    rig.mount({"d/f": data})
    rig.tierfs("dataset", "create", rig / "d", "v1", *flags)
    rig.promote("d@v1")
    [copy] = rig.copies("hot")
    with open(copy, "r+b") as file:
        file.seek(file.read().index(data) + 100)
        file.write(b"damage")
        file.flush()
        os.fsync(file.fileno())
    assert (rig / "d@v1/f").read_bytes() != data
    assert "rewritten from the cold tier" in rig.tierfs("scrub", rig.mnt, expect=None).stdout
    assert_same((rig / "d@v1/f").read_bytes(), data)
