"""Through power cuts and sick disks, a partial copy loses only the chunks concerned."""

import pytest

import cuts
from disks import Disk, cut_power, reboot
from rig import paused
from sampler import RECORD, sampling, uniform
from support import CHUNK, MIB, assert_same, pattern, sync_path, wait_for
from test_chunks import bytes_on_disk
from test_crashes import stop_at

pytestmark = pytest.mark.once

CHUNKS = 24
DATA = pattern("tokens", CHUNKS * CHUNK)
READ_ONE_RECORD = 'while dd if="$0" of=/dev/null iflag=direct bs=8k skip=2600 count=1 status=none; do :; done'


def mount_on_disks(rig, tiers, **settings):
    """Each of these tiers, and the index, on a disk of its own."""
    disks = {name: Disk(rig, name, 512 * MIB if name == "index" else 64 * MIB) for name in [*tiers, "index"]}
    for name, disk in disks.items():
        setattr(rig, name, disk.path / name)
    rig.mount({"f": DATA}, memory="64MiB", **settings)
    return disks


def load(rig, first, chunks, total):
    with sampling(rig, "f", DATA) as reader:
        reader.load(range(first, first + chunks))
        wait_for(lambda: rig.where("f")["local_bytes"] == total * CHUNK, "the chunks to be stored")


def on_disk(rig, tier):
    return bytes_on_disk(rig, tier) // CHUNK


def assert_whole_and_tidy(rig, *tiers):
    for tier in tiers:
        wait_for(lambda: on_disk(rig, tier) == rig.tier(tier)["used_bytes"] // CHUNK, "strays to go")
    assert_same((rig / "f").read_bytes(), DATA)
    rig.wait_closed()
    rig.tierfs("scrub", rig.mnt)


@pytest.mark.parametrize("point", ["chunks.dropped", "chunks.synced", "chunks.punched", "fetch.recorded"])
def test_a_power_cut_while_a_chunk_takes_the_place_of_another(rig, point):
    """The worst case: every change to the copy reaches its disk, but only what was synced of the index."""
    disks = mount_on_disks(rig, ["hot"], hot=8 * MIB, warm=None)
    load(rig, 1, 8, 8)
    stop_at(rig, point)
    rig.remount()
    reader = rig.spawn("sh", "-c", READ_ONE_RECORD, rig / "f")
    wait_for(lambda: f"crash point {point}" in rig.log(), "an eviction")
    disks["hot"].sync()
    cut_power(rig, disks.values())
    cuts.stop(reader)
    reboot(rig, disks.values())
    del rig.environment["TIERFS_CRASH_ONCE"]
    rig.mount()
    assert rig.where("f")["local_bytes"] in (7 * CHUNK, 8 * CHUNK)
    assert_whole_and_tidy(rig, "hot")


def test_a_power_cut_costs_only_the_chunks_that_were_not_synced(rig):
    disks = mount_on_disks(rig, ["hot"], hot=16 * MIB, warm=None)
    load(rig, 12, 6, 6)
    stop_at(rig, "sync.tiers")  # So that no sync of the later ones is recorded.
    rig.umount()
    rig.mount()
    load(rig, 1, 4, 10)
    sync_path(rig.mnt)  # The index names them, though their bytes may be lost.
    cut_power(rig, disks.values())
    reboot(rig, disks.values())
    del rig.environment["TIERFS_CRASH_ONCE"]
    rig.mount()
    assert rig.where("f")["local_bytes"] == 6 * CHUNK
    with sampling(rig, "f", DATA) as reader:
        assert reader.read(uniform(1, 50, 12, 6)).fetched == 0
    assert_whole_and_tidy(rig, "hot")


@pytest.mark.parametrize("fate", ["returns", "stalls", "is-wiped"])
def test_a_sick_disk_costs_an_open_file_only_its_own_chunks(rig, fate):
    disks = mount_on_disks(rig, ["warm"], hot=6 * MIB, warm=6 * MIB)
    load(rig, 1, 6, 6)
    load(rig, 7, 6, 12)
    rig.remount(**{"stall_timeout": "1s"} if fate == "stalls" else {})  # A busy disk may take that long too.

    def read_while_sick(reader):
        wait_for(lambda: not rig.tier("warm")["healthy"], "warm to be failing")
        assert reader.read(uniform(1, 20, 1, 6)).from_hot == 1
        assert reader.read([chunk * CHUNK + RECORD for chunk in range(7, 13)]).from_flash == 0

    with sampling(rig, "f", DATA) as reader:
        if fate == "stalls":
            with disks["warm"].stalled():
                read_while_sick(reader)
        elif fate == "returns":
            disks["warm"].fail()
            read_while_sick(reader)
            disks["warm"].detach()
            disks["warm"].attach()
        else:
            with paused(rig.peek()["pid"]):  # Or it might make the directory again before that is done.
                rig.wipe("warm")
            reader.read(uniform(2, 20, 7, 6))
        wait_for(lambda: rig.tier("warm")["healthy"], "warm to be well")
        assert reader.read(uniform(3, 20, 1, 6)).from_hot == 1
        if fate != "is-wiped":
            assert reader.read(uniform(4, 20, 7, 6)).from_flash == 1
        reader.scan(0, CHUNKS)
    assert_whole_and_tidy(rig, "hot", "warm")


def test_chunks_that_a_dying_disk_had_not_synced_are_not_read_when_it_returns(rig):
    disks = mount_on_disks(rig, ["hot"], hot=16 * MIB, warm=None)
    load(rig, 12, 4, 4)
    rig.remount()
    with sampling(rig, "f", DATA) as reader:
        load(rig, 1, 4, 8)
        disks["hot"].fail()
        wait_for(lambda: not rig.tier("hot")["healthy"], "hot to be failing")
        disks["hot"].detach()
        disks["hot"].attach()
        wait_for(lambda: rig.tier("hot")["healthy"], "hot to be well")
        assert reader.read(uniform(1, 20, 12, 4)).from_hot == 1
        reader.scan(0, CHUNKS)


def test_a_damaged_chunk_is_not_moved_and_a_scrub_finds_one(rig):
    rig.mount({"f": DATA}, hot=4 * MIB, warm=8 * MIB)
    for command in ["demote", "--to", "warm"], ["scrub"]:
        load(rig, 1, 4, 4)
        with open(rig.copies("hot")[0], "r+b") as part:
            part.seek(CHUNK + 7)
            part.write(b"rot")
        rig.tierfs(*command, rig / "f", expect=None)
        assert rig.flash("used_bytes") == 0
    assert_same((rig / "f").read_bytes(), DATA)


def test_a_drive_that_stalls_under_a_reader_does_not_keep_every_fetch_thread(rig):
    disks = mount_on_disks(rig, ["hot"], hot=20 * MIB, warm=None, stall_timeout="1s", prefetch=False)
    load(rig, 1, 1, 1)
    with sampling(rig, "f", DATA) as reader, disks["hot"].stalled():
        reader.read([chunk * CHUNK + RECORD for chunk in range(2, CHUNKS)])
        wait_for(lambda: not rig.tier("hot")["healthy"], "the stall to be seen")
        reader.scan(0, CHUNKS)
    wait_for(lambda: rig.tier("hot")["healthy"], "the drive to be used again")
    assert_whole_and_tidy(rig, "hot")
