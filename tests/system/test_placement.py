"""Files move between tiers by heat."""

import random

import pytest

from support import KIB, MIB, dataset, wait_for

FILE_BYTES = 16 * KIB
COUNT = 1024
HALF = {"hot": 4 * MIB, "warm": 4 * MIB}


def epoch(rig, files, seed=None):
    """Reads each file once. Returns the share served by flash, and the share written to flash."""
    order = sorted(files)
    if seed is not None:
        random.Random(seed).shuffle(order)
    hits, written = rig.flash("opens"), rig.flash("written_bytes")
    for name in order:
        assert (rig / name).read_bytes() == files[name], name
    rig.wait_status(open_handles=0, buffer_bytes=0)  # A file that displaces another is stored afterwards.
    hits, written = rig.flash("opens") - hits, rig.flash("written_bytes") - written
    return hits / len(files), written / (len(files) * FILE_BYTES)


def fill(rig, files, seed=0):
    rig.wait_scanned()
    epoch(rig, files, seed)
    wait_for(lambda: rig.flash("files") >= 0.49 * COUNT, "flash to fill")


@pytest.mark.directory_only
@pytest.mark.parametrize("seeds", [(1, 2, 3), (None, None, None)], ids=["shuffled", "in-order"])
@pytest.mark.no_prefetch
def test_a_dataset_twice_the_size_of_flash_does_not_thrash(rig, seeds):
    files = dataset("d", COUNT, FILE_BYTES)
    rig.mount(files, **HALF)
    fill(rig, files, None if None in seeds else 0)
    for number, seed in enumerate(seeds):
        if number == 2:
            rig.remount()
        fetched = rig.tier("cold")["read_bytes"]
        hits, written = epoch(rig, files, seed)
        assert 0.47 <= hits <= 0.51 and written < 0.02
        assert rig.tier("cold")["read_bytes"] - fetched <= 0.53 * COUNT * FILE_BYTES
    for tier in "hot", "warm":
        assert rig.tier(tier)["used_bytes"] <= HALF[tier]
    wait_for(lambda: len(rig.copies("hot") + rig.copies("warm")) == rig.flash("files"), "one copy a file")


@pytest.mark.directory_only
@pytest.mark.no_prefetch
def test_a_new_dataset_takes_over_from_an_abandoned_one(rig):
    old, new = dataset("old", COUNT, FILE_BYTES), dataset("new", COUNT, FILE_BYTES)
    rig.mount(old | new, **HALF)
    fill(rig, old)
    epoch(rig, old, seed=1)
    hits = [epoch(rig, new, seed)[0] for seed in range(5)]
    assert hits[-1] >= 0.47, hits


@pytest.mark.directory_only
def test_a_favourite_reaches_hot_and_what_it_displaces_goes_to_warm(rig):
    residents = dataset("residents", 128, FILE_BYTES)
    rig.mount(residents | dataset("favourite", 1, 256 * KIB), hot=2 * MIB)
    rig.promote("residents")
    rig.promote("favourite", to="warm")
    name = "favourite/c0/00000"
    wait_for(lambda: (rig / name).read_bytes() and rig.where(name)["tier"] == "hot", "a promotion by heat")
    assert set(rig.tiers("residents").values()) == {"hot", "warm"}
    assert rig.tier("hot")["used_bytes"] <= 2 * MIB


@pytest.mark.once
def test_stat_and_readdir_add_no_heat(rig):
    files = dataset("d", 20, KIB)
    rig.mount(files)
    for _ in range(3):
        assert len([path.stat() for path in rig.mnt.rglob("*")]) == 25
        rig.remount()
    assert set(rig.tiers().values()) == {"cold"}


@pytest.mark.once
def test_a_smaller_capacity_is_honoured_after_a_remount(rig):
    rig.mount(dataset("d", 64, 128 * KIB), warm=None)
    rig.promote()
    rig.remount(hot=4 * MIB)
    wait_for(lambda: rig.tier("hot")["used_bytes"] <= 4 * MIB, "eviction")
    assert rig.tier("hot")["files"] > 0
