"""promote and demote, and what readers and writers see meanwhile."""

import itertools
import os
import random
from pathlib import Path

import pytest

from support import (
    CHUNK, KIB, MIB, Repeating, assert_same, assert_tree, dataset, opened, pattern, read_mapped, read_tree,
    run, wait_for,
)

FILES = dataset("d", 24, 50 * KIB) | dataset("d/large", 3, 3 * CHUNK + 7)


def shuffler(rig, name=""):
    """Moves a tree round the tiers. A move may give up on a file that is always open."""
    moves = itertools.cycle([(rig.promote, "hot"), (rig.demote, "warm"), (rig.demote, "cold"),
                             (rig.promote, "warm"), (rig.promote, "hot"), (rig.demote, "cold")])

    def step():
        move, to = next(moves)
        assert move(name, to=to, expect=None).returncode in (0, 1)

    return Repeating(step)


def checker(rig, read, seed):
    choose = random.Random(seed).choice

    def step():
        name = choose(list(FILES))
        assert_same(read(rig / name), FILES[name], name)

    return Repeating(step)


@pytest.mark.short_kernel_run
def test_a_tree_visits_every_tier(rig):
    rig.mount(FILES | {"bystander": b"stays"})
    for move, to in [(rig.promote, "warm"), (rig.promote, "hot"), (rig.demote, "warm"), (rig.demote, "cold")]:
        move("d", to=to)
        assert rig.tiers() == dict.fromkeys(FILES, to) | {"bystander": "cold"}
        for tier in "hot", "warm":
            expected = sorted(FILES.values()) if tier == to else []
            assert rig.tier(tier)["files"] == len(expected)
            assert rig.tier(tier)["used_bytes"] == sum(-(-len(data) // 4096) * 4096 for data in expected)
            wait_for(lambda: len(rig.copies(tier)) == len(expected), f"old copies to leave {tier}")
            assert sorted(copy.read_bytes() for copy in rig.copies(tier)) == expected


@pytest.mark.once
def test_the_io_uring_settings_are_accepted(rig):
    rig.mount(io_uring="true", options=["no_io_uring"])
    assert rig.status()["io_uring"] is False


def test_readers_see_no_error_during_migration(rig):
    rig.mount(FILES)
    with shuffler(rig) as mover, checker(rig, Path.read_bytes, 1) as first:
        with checker(rig, Path.read_bytes, 2) as second, checker(rig, read_mapped, 3) as third:
            mover.wait_rounds(12)
            for reader in first, second, third:
                reader.wait_rounds(100)
    assert rig.flash("written_bytes") > 3 * sum(map(len, FILES.values()))


@pytest.mark.directory_only
def test_an_open_file_is_named_and_left_while_the_rest_move(rig):
    rig.mount({"busy.bin": b"busy", "idle.bin": b"idle"})
    rig.promote()
    with opened(rig / "busy.bin") as fd:
        assert "busy.bin" in rig.demote(expect=1).stderr
        assert rig.tiers() == {"busy.bin": "hot", "idle.bin": "cold"}
        assert os.read(fd, 10) == b"busy"


@pytest.mark.once
def test_a_promotion_that_cannot_fit_fails(rig):
    data = pattern("f", 5 * MIB)
    rig.mount({"f": data}, hot=2 * MIB, warm=None)
    assert "hot" in rig.promote("f", expect=1).stderr
    assert "warm" in rig.promote("f", to="warm", expect=1).stderr
    assert rig.tier("hot")["used_bytes"] <= 2 * MIB
    assert_same((rig / "f").read_bytes(), data)


@pytest.mark.once
def test_a_move_finds_rot(rig):
    data = pattern("f", 2 * CHUNK)
    rig.mount({"f": data})
    rig.promote()
    rig.umount()
    [copy] = rig.copies("hot")
    before = copy.stat()
    with opened(copy, os.O_WRONLY) as fd:
        os.pwrite(fd, b"rot", CHUNK + 9)
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    rig.mount()
    rig.demote(to="warm", expect=None)
    assert_tree(read_tree(rig.mnt), {"f": data})
    assert_tree(rig.cold.tree(), {"f": data})


def test_fio_verifies_during_migration(rig):
    rig.mount()
    (rig / "d").mkdir()
    job = ["fio", "--name=v", f"--directory={rig / 'd'}", "--size=8M", "--nrfiles=8", "--openfiles=1",
           "--file_service_type=sequential", "--numjobs=2", "--rw=randwrite", "--bs=16k", "--verify=crc32c",
           "--verify_fatal=1", "--verify_state_save=0"]
    with shuffler(rig, "d") as mover:
        for seed, engine in enumerate(["psync", "mmap", "psync"], 1):
            run(*job, f"--ioengine={engine}", f"--randseed={seed}", cwd=rig.root)
            mover.wait_rounds(2)
    rig.demote()
    rig.remount()
    run(*job, "--ioengine=psync", "--randseed=3", "--verify_only", cwd=rig.root)
