"""Heat on a real mount. test_placement.py has the epochs of a single job."""

import os
import random

import pytest

from support import KIB, MIB, dataset, opened, pattern, wait_for

pytestmark = pytest.mark.once

FILE_BYTES = 4 * KIB
COUNT = 128
ROOM = COUNT * FILE_BYTES


def read(rig, names):
    for name in names:
        (rig / name).read_bytes()


def epochs(files, count, seed=0):
    chance = random.Random(seed)
    return [name for _ in range(count) for name in chance.sample(sorted(files), len(files))]


def share_on(rig, name, tier):
    tiers = list(rig.tiers(name).values())
    return tiers.count(tier) / len(tiers)


def test_hot_holds_the_hottest_and_warm_the_next(rig):
    fast, middle = dataset("fast", COUNT, FILE_BYTES), dataset("middle", COUNT, FILE_BYTES)
    slow = dataset("slow", 8 * COUNT, FILE_BYTES)
    rig.mount(fast | middle | slow, hot=ROOM, warm=ROOM, prefetch="false")
    rig.wait_scanned()
    read(rig, epochs(slow, 1))
    for seed in range(12):
        reads = epochs(fast, 4, seed) + epochs(middle, 1, seed) + epochs(slow, 1, seed)[:COUNT]
        read(rig, random.Random(seed).sample(reads, len(reads)))
        shares = share_on(rig, "fast", "hot"), share_on(rig, "middle", "warm")
        if min(shares) >= 0.9:
            break
    assert min(shares) >= 0.9, shares


@pytest.mark.parametrize("restart", ["remount", "restart"])
def test_heat_survives(rig, restart):
    """Residents with no heat are the first to go, so a forgetful mount would let the scan in."""
    job, scan = dataset("job", COUNT, FILE_BYTES), dataset("scan", 16 * COUNT, FILE_BYTES)
    rig.mount(job | scan, hot=ROOM, warm=None, prefetch="false")
    rig.wait_scanned()
    read(rig, epochs(job, 3))
    if restart == "remount":
        rig.remount()
    else:
        rig.tierfs("restart", rig.mnt)
        rig.expected_restarts = rig.peek()["restarts"]
    read(rig, sorted(scan)[:COUNT // 8])
    rig.remount()  # Waits for the scan's admissions.
    assert share_on(rig, "job", "hot") == 1


def test_a_file_held_open_moves_in_and_stays_hot(rig):
    images, database = dataset("images", 1024, FILE_BYTES), pattern("database", 3 * MIB)
    rig.mount(images | {"lmdb/data.mdb": database}, hot=4 * MIB, warm=None, prefetch="false", held_after="1s")
    rig.wait_scanned()
    read(rig, epochs(images, 2))
    chance = random.Random(1)
    with opened(rig / "lmdb/data.mdb") as fd:
        def sample():
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            for offset in chance.sample(range(len(database) - 100), 20):
                assert os.pread(fd, 100, offset) == database[offset:offset + 100]
            return rig.where("lmdb/data.mdb")["tier"]

        assert sample() == "cold"
        wait_for(lambda: sample() == "hot", "the open file to move in")
        read(rig, epochs(images, 1))
        assert sample() == "hot"


def test_a_file_is_hot_when_it_is_closed_after_long_use(rig):
    """It was opened once, long before, and would otherwise be the coldest resident."""
    images = dataset("images", 4 * COUNT, FILE_BYTES)
    files = images | {"data.mdb": b"x" * (ROOM // 2)}
    rig.mount(files, hot=ROOM, warm=None, prefetch="false", held_after="1s")
    rig.wait_scanned()
    trace = rig.root / "trace"
    with opened(rig / "data.mdb"):
        read(rig, epochs(images, 6))
        with rig.tracing(trace):
            wait_for(lambda: b"data.mdb" in trace.read_bytes(), "the open file to count as read")
    rig.wait_closed()
    read(rig, epochs(images, 1)[:COUNT])
    rig.remount()
    assert rig.where("data.mdb")["tier"] == "hot"
