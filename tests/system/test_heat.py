"""Heat on a real mount. test_placement.py has the epochs of a single job."""

import json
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


def explain(rig, name):
    return json.loads(rig.tierfs("explain", "--json", rig / name).stdout)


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
    """Without it, the job's files would be evicted as readily as those that nobody has read."""
    job = dataset("job", COUNT, FILE_BYTES)
    others = dataset("unread", COUNT, FILE_BYTES) | dataset("new", COUNT // 2, FILE_BYTES)
    rig.mount(job | others, hot=2 * ROOM, warm=None, prefetch="false")
    rig.promote("job")
    rig.promote("unread")
    read(rig, epochs(job, 2))
    if restart == "remount":
        rig.remount()
    else:
        rig.tierfs("restart", rig.mnt)
        rig.expected_restarts = rig.peek()["restarts"]
    assert explain(rig, "job")["last_read_s"] is not None
    rig.promote("new")
    assert share_on(rig, "job", "hot") >= 0.9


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

        os.pread(fd, 100, MIB)
        assert rig.where("lmdb/data.mdb")["tier"] == "cold"
        wait_for(lambda: sample() == "hot", "the open file to move in")
        read(rig, epochs(images, 1))
        assert sample() == "hot"


def test_a_file_is_hot_when_it_is_closed_after_long_use(rig):
    """It was opened once, long before, and would otherwise be the coldest resident."""
    images = dataset("images", COUNT, FILE_BYTES)
    files = images | dataset("new", COUNT // 2, FILE_BYTES) | {"data.mdb": b"x" * FILE_BYTES}
    rig.mount(files, hot=ROOM + FILE_BYTES, warm=None, prefetch="false", held_after="1s")

    def next_read_s(name):
        return explain(rig, name)["next_read_s"]

    with opened(rig / "data.mdb"):
        read(rig, epochs(images, 3))
        wait_for(lambda: next_read_s("data.mdb") < next_read_s("images") / 4, "the open file to be hottest")
    rig.wait_closed()
    rig.promote("new")
    assert rig.where("data.mdb")["tier"] == "hot"
