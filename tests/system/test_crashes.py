"""The daemon is killed, or loses power, and the next mount serves the right bytes."""

import itertools
import os
import random
import shlex
import signal
import subprocess

import pytest

from disks import FlashDisk
from rig import BINARY, NEVER, is_stopped
from support import (
    CHUNK, KIB, assert_same, assert_tree, dataset, opened, pattern, read_tree, records, wait_for,
    write_synced, write_tree,
)

FILES = dataset("d", 30, 60 * KIB) | dataset("large", 2, 5 * CHUNK + 1)
CHURN = """while "$0" promote --to warm "$1" && "$0" promote "$1" && "$0" demote "$1" &&
    cat "$1"/large/*/* "$1"/d/*/*; do :; done"""


def stop(child):
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def test_sigkill_during_migration(rig):
    chance = random.Random(1)
    rig.mount(FILES)
    for _ in range(5):
        goal = rig.flash("written_bytes") + chance.randrange(1, 30 * CHUNK)
        churn = rig.spawn("sh", "-c", CHURN, rig.binary, rig.mnt, stdout=subprocess.DEVNULL)
        wait_for(lambda: rig.flash("written_bytes") >= goal, "migration to get going")
        rig.kill()
        stop(churn)
        rig.mount()
        assert_tree(read_tree(rig.mnt), FILES)
    rig.demote()
    wait_for(lambda: not rig.copies("hot") + rig.copies("warm"), "stray copies to be swept")
    assert rig.flash("used_bytes") == 0
    assert_tree(rig.cold.tree(), FILES)


@pytest.mark.once
def test_sigkill_during_the_scan(rig):
    files = {f"d{n % 100}/{n}": b"" for n in range(5000)}
    rig.mount(files)
    rig.kill()
    rig.mount()
    rig.wait_scanned()
    assert rig.status()["files"] == len(files)
    assert {str(path.relative_to(rig.mnt)) for path in rig.mnt.glob("*/*")} == files.keys()


def test_synced_changes_survive_sigkill(rig):
    rig.mount({"replaced": b"old", "removed": b"old", "d/moved": b"moved"}, writeback_delay=NEVER)
    (rig / "removed").unlink()
    (rig / "d").rename(rig / "e")
    write_synced(rig / "replaced", b"new")
    write_synced(rig / "new", b"new")
    rig.kill()
    rig.mount(writeback_delay="100ms")
    expected = {"replaced": b"new", "new": b"new", "e/moved": b"moved"}
    assert_tree(read_tree(rig.mnt), expected)
    rig.flush()
    assert_tree(rig.cold.tree(), expected)


def test_open_files_survive_the_death_of_the_worker(rig):
    rig.mount(FILES)
    name = "large/c0/00000"
    with opened(rig / name) as reader, opened(rig / "log", os.O_WRONLY | os.O_CREAT) as writer:
        os.write(writer, b"before ")
        rig.kill_worker()
        os.write(writer, b"after")
        assert_same(os.pread(reader, 6 * CHUNK, 0), FILES[name])
    rig.flush()
    assert rig.cold.read("log") == b"before after"


OLD = {"kept": records("kept", 2 * CHUNK + 1), "ckpt": b"old checkpoint", "a/f": b"f", "log": b"one\n"}
NEW_CHECKPOINT = pattern("ckpt", CHUNK + 1)
# Each `echo` records a promise that the mount has made by then.
STEPS = """
    "$tierfs" promote --to warm mnt/kept; "$tierfs" promote mnt/kept; "$tierfs" demote --to warm mnt/kept
    cp new mnt/ckpt.tmp; sync mnt/ckpt.tmp; mv mnt/ckpt.tmp mnt/ckpt; sync mnt; echo saved
    printf 'two\\n' >> mnt/log; sync mnt/log; echo appended
    mv mnt/a mnt/b; sync mnt; echo renamed
    "$tierfs" flush mnt >&2; echo flushed
    "$tierfs" demote mnt"""


def check_promises(rig, promises):
    final = {"kept": OLD["kept"], "ckpt": NEW_CHECKPOINT, "b/f": b"f", "log": b"one\ntwo\n"}
    if "flushed" in promises:
        assert_tree(rig.cold.tree(), final)
    assert rig.cold.read("ckpt") in (OLD["ckpt"], NEW_CHECKPOINT)
    assert b"f" in (rig.cold.read("a/f"), rig.cold.read("b/f"))
    rig.mount()
    tree = read_tree(rig.mnt)
    assert_same(tree["kept"], OLD["kept"])
    for promise, name in [("saved", "ckpt"), ("appended", "log")]:
        assert tree[name] == final[name] or (promise not in promises and tree[name] == OLD[name]), name
    assert [tree.get("a/f"), tree.get("b/f")] in [[None, b"f"], "renamed" not in promises and [b"f", None]]
    rig.flush()
    assert_tree(rig.cold.tree(), tree)
    rig.umount()


@pytest.mark.once
@pytest.mark.timeout(600)
@pytest.mark.parametrize("power_cut", [False, True], ids=["sigkill", "power-cut"])
def test_every_crash_point(rig, power_cut):
    if b"TIERFS_CRASH_AT" not in BINARY.read_bytes():
        pytest.skip("needs a build with -Dcrash_points=true")
    disk = FlashDisk(rig) if power_cut else None
    write_tree(rig.root, {"new": NEW_CHECKPOINT})
    for nth in itertools.count(1):
        for name in os.listdir(rig.cold.path):
            rig.cold.remove(name)
        rig.cold.put(OLD)
        arguments = rig.mount_arguments(sections={"warm": {"compress": "auto"}})
        mount = shlex.join(map(str, [*rig.mount_wrapper, rig.binary, *arguments]))
        script = f"tierfs=$0; TIERFS_CRASH_AT={nth} {mount} >&2; {STEPS}"
        with open(rig.root / "promises", "w") as promises:
            job = rig.spawn("sh", "-ec", script, rig.binary, cwd=rig.root, stdout=promises)
        wait_for(lambda: job.poll() is not None or any(map(is_stopped, rig.processes())), "a crash point")
        finished = job.poll() is not None
        assert job.poll() in (None, 0)
        if not finished:
            os.killpg(job.pid, signal.SIGSTOP)  # Or it would go on in the bare mount point.
        print(f"crash point {nth}")
        if disk:
            disk.cut_power()
        rig.kill()
        stop(job)
        if disk:
            disk.reboot()
        check_promises(rig, (rig.root / "promises").read_text().split())
        if finished:
            break
        rig.wipe("hot", "warm")
    assert nth > 5, "the sweep met too few crash points to prove anything"
