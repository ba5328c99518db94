"""The chunks of a file that is larger than flash come and go by their own heat, while it is open."""

import contextlib
import mmap
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sampler import RECORD, RECORDS_PER_CHUNK, Lru, sampling, uniform, zipf
from support import CHUNK, KIB, MIB, assert_same, opened, pattern, read_range, wait_for, write_synced
from test_heat import explain

pytestmark = pytest.mark.once

CHUNKS, FLASH = 64, 16
DATA = pattern("tokens", CHUNKS * CHUNK - 4096)


def mount(rig, hot=FLASH, warm=0, tree=None, **settings):
    rig.mount(tree or {"f": DATA}, hot=hot * MIB, warm=warm * MIB, **settings)


def wait_local(rig, chunks, name="f"):
    wait_for(lambda: rig.where(name)["local_bytes"] == chunks * CHUNK, f"{chunks} chunks to be on flash")


def fill(rig, reader, chunks=FLASH):
    reader.load(range(chunks))
    wait_local(rig, chunks)


def wait_full(rig, chunks=FLASH):
    """Reads return before their chunks are stored. The file's last chunk is a short one."""
    wait_for(lambda: rig.where("f")["local_bytes"] > (chunks - 1) * CHUNK, "flash to fill")


def is_on_flash(reader, first, chunks):
    """Reads a record of each, since a chunk asks for room only when it is read."""
    return reader.read([chunk * CHUNK + RECORD for chunk in range(first, first + chunks)]).from_flash == 1


def outlook(rig, name="f"):
    return explain(rig, name)["outlook"][0]["text"]


def bytes_on_disk(rig, tier):
    total = 0
    for part in rig.copies(tier):
        with contextlib.suppress(FileNotFoundError):  # A part goes with its last chunk.
            total += part.stat().st_blocks * 512
    return total


def assert_no_room_is_lost(rig):
    """What has been evicted is really off the disk."""
    def surplus(tier):
        return bytes_on_disk(rig, tier) - rig.tier(tier)["used_bytes"]

    tiers = [tier["name"] for tier in rig.peek()["tiers"] if tier["name"] != "cold"]
    wait_for(lambda: all(abs(surplus(tier)) < CHUNK // 4 for tier in tiers), "holes to be punched")


@pytest.mark.also_with_defaults
def test_a_hot_region_gets_in(rig):
    mount(rig)
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader)
        before = rig.flash("written_bytes")
        for seed in range(2):
            reader.read(uniform(seed, 4 * RECORDS_PER_CHUNK, 40, 4))
        wait_for(lambda: is_on_flash(reader, 40, 4), "the region to be stored")
        assert reader.read(uniform(2, 4 * RECORDS_PER_CHUNK, 40, 4)).from_flash >= 0.95
        assert rig.flash("written_bytes") - before == 4 * CHUNK
        assert_no_room_is_lost(rig)
    rig.remount()
    with sampling(rig, "f", DATA) as reader:
        assert reader.read(uniform(3, 100, 40, 4)).fetched == 0
    assert_same((rig / "f").read_bytes(), DATA)
    rig.wait_closed()
    rig.tierfs("scrub", rig.mnt)
    rig.tierfs("fsck", rig.mnt)


def test_so_does_one_that_a_scan_has_left_in_memory(rig):
    mount(rig)
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader)  # The scan's parallel fetches might all find the last of the room taken.
        reader.scan(0, FLASH + 4)
        wait_for(lambda: rig.tier("cold")["read_bytes"] == len(DATA), "the window to reach the end")
        for seed in range(2):
            reader.read(uniform(seed, 2 * RECORDS_PER_CHUNK, 50, 4))
        wait_for(lambda: is_on_flash(reader, 50, 4), "the region to be stored")
        assert reader.read(uniform(2, 2 * RECORDS_PER_CHUNK, 50, 4)).from_flash >= 0.95


def test_uniform_sampling_keeps_a_fixed_share_and_writes_nothing(rig):
    mount(rig, hot=CHUNKS // 2)
    with sampling(rig, "f", DATA) as reader:
        reader.read(uniform(0, 500, 0, CHUNKS))
        wait_full(rig, CHUNKS // 2)
        traffic = reader.read(uniform(1, CHUNKS * RECORDS_PER_CHUNK, 0, CHUNKS), readers=4)
    assert traffic.from_flash >= 0.48
    assert traffic.written < 0.02 * len(DATA)


def test_a_skewed_load_does_as_well_as_with_lru(rig):
    mount(rig)
    lru = Lru(FLASH)
    with sampling(rig, "f", DATA) as reader:
        for seed in range(2):
            offsets = zipf(seed, 1500, CHUNKS)
            ours, theirs = reader.read(offsets).from_flash, lru.hit_ratio(offsets)
    assert ours >= theirs


@pytest.mark.also_with_defaults
@pytest.mark.parametrize("way", ["read", "mmap"])
def test_a_miss_that_is_not_kept_fetches_little(rig, way):
    mount(rig)
    with sampling(rig, "f") as reader:
        fill(rig, reader)
    rig.remount()
    with opened(rig / "f") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as memory:
        for chunk in random.Random(1).sample(range(FLASH + 1, CHUNKS - 1), 10):
            offset, before = chunk * CHUNK + 301 * KIB, rig.tier("cold")["read_bytes"]
            record = memory[offset:offset + RECORD] if way == "mmap" else os.pread(fd, RECORD, offset)
            assert_same(record, DATA[offset:offset + RECORD])
            assert 0 < rig.tier("cold")["read_bytes"] - before <= (128 * KIB if way == "mmap" else 2 * RECORD)


@pytest.mark.also_with_defaults
def test_a_load_from_the_middle_still_fetches_whole_chunks_ahead(rig):
    mount(rig, hot=4)
    with opened(rig / "f") as fd:
        for offset in range(20 * CHUNK + 5, 40 * CHUNK, 64 * KIB):
            assert_same(os.pread(fd, 64 * KIB, offset), DATA[offset:offset + 64 * KIB])
        wait_for(lambda: rig.tier("cold")["read_bytes"] >= 40 * CHUNK, "the window to reach the end")
    assert rig.tier("cold")["read_bytes"] <= 45 * CHUNK


def test_a_file_spans_hot_and_warm_and_its_hottest_chunks_move_up(rig):
    mount(rig, hot=8, warm=24)
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader, 32)
        where = rig.where("f")
        assert (where["hot_bytes"], where["warm_bytes"]) == (8 * CHUNK, 24 * CHUNK)
        on_warm = [chunk for chunk in range(32) if not reader.read([chunk * CHUNK + RECORD]).from_hot][:3]
        seeds = iter(range(1000))

        def pass_over_them():
            offsets = [offset for chunk in on_warm for offset in uniform(next(seeds), 50, chunk, 1)]
            traffic = reader.read(random.Random(1).sample(offsets, len(offsets)))
            assert traffic.fetched == 0
            return traffic

        wait_for(lambda: pass_over_them().from_hot == 1, "them to move up")
        assert_no_room_is_lost(rig)
        reader.scan(0, CHUNKS)
        wait_full(rig, 32)
    rig.tierfs("policy", "set", rig.mnt, "warm.capacity=32M")
    rig.demote("f", to="warm")
    assert (rig.where("f")["hot_bytes"], rig.where("f")["warm_bytes"]) == (0, 32 * CHUNK)
    rig.demote("f")
    assert rig.flash("used_bytes") == 0 and not rig.copies("hot") + rig.copies("warm")


def test_an_abandoned_file_gives_way_though_it_is_open(rig):
    small = {f"small/{n}": pattern(n, 256 * KIB) for n in range(20)}
    mount(rig, tree={"f": DATA, "next": DATA[::-1]} | small, prefetch=False)
    with sampling(rig, "f", DATA) as old, sampling(rig, "next", DATA[::-1]) as new:
        old.read(uniform(0, 500, 0, CHUNKS))
        wait_full(rig)
        new.read(uniform(1, 1000, 0, CHUNKS))
        wait_for(lambda: rig.where("f")["local_bytes"] == 0, "the old file to leave")

        def small_files_are_in():
            for name, data in small.items():
                assert_same((rig / name).read_bytes(), data)
            return set(rig.tiers("small").values()) == {"hot"}

        wait_for(small_files_are_in, "small files to displace the chunks")
        old.scan(0, CHUNKS)


def test_so_does_one_that_has_all_of_its_chunks(rig):
    """Being held open keeps a file hot only where its reads cannot be seen."""
    mount(rig, hot=FLASH // 2, warm=FLASH // 2, tree={"f": DATA[:FLASH * CHUNK], "next": DATA, "held": b"x"},
          held_after="1s")
    rig.promote("held")
    rig.tierfs("policy", "set", rig.mnt, f"hot.capacity={FLASH * MIB // 2 + 4096}")
    with sampling(rig, "f", DATA) as old, sampling(rig, "next", DATA) as new, opened(rig / "held"):
        fill(rig, old)
        old.read(uniform(0, 100, 0, FLASH))
        wait_for(lambda: explain(rig, "f")["last_read_s"] > 2 > explain(rig, "held")["last_read_s"],
                 "idleness")
        new.read(uniform(1, 1000, 0, CHUNKS))
        wait_for(lambda: rig.where("f")["local_bytes"] == 0, "the old file to leave")


def test_a_new_rule_moves_the_chunks_of_an_open_file(rig):
    mount(rig, warm=FLASH, sections={"rule r": {"match": "f", "priority": "1"}})
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader, 8)
        rig.tierfs("policy", "set", rig.mnt, "rule.r.never=hot")
        wait_for(lambda: rig.where("f")["warm_bytes"] == 8 * CHUNK, "the chunks to move down")
        assert reader.read(uniform(0, 20, 0, 8)).fetched == 0
        rig.tierfs("policy", "set", rig.mnt, "rule.r.never=hot,warm")
        wait_local(rig, 0)
        reader.read(uniform(1, 20, 0, 8))


def test_explain_foretells_what_becomes_of_chunks(rig):
    mount(rig, hot=8, warm=8, tree={"f": DATA, "next": DATA, "fits": DATA[:6 * CHUNK]})
    assert "kept in chunks: a read brings its chunk to hot, which has room" in outlook(rig)
    with sampling(rig, "fits", DATA) as reader:
        reader.read([CHUNK + RECORD])
        wait_local(rig, 1, "fits")
        assert "the rest fits" in outlook(rig, "fits")
    rig.wait_closed()
    rig.demote("fits")
    with sampling(rig, "f", DATA) as reader, sampling(rig, "next", DATA) as other:
        fill(rig, reader, 8)
        assert outlook(rig).endswith("even while it is open; a read brings its chunk to warm, which has room")
        reader.read(uniform(0, 600, 0, CHUNKS))
        wait_full(rig)
        assert "flash is full, so a chunk gets in only once it is read over twice as often" in outlook(rig)
        assert reader.read(uniform(1, 100, 0, CHUNKS)).written == 0

        other.read([chunk * CHUNK + RECORD for chunk in range(CHUNKS)])  # First reads displace nothing.
        assert "fallen silent" in outlook(rig)
        assert rig.where("f")["local_bytes"] > 0
        other.read(uniform(2, 1000, 0, CHUNKS))
        wait_local(rig, 0)


def test_the_metrics_count_the_bytes_of_a_file_that_stays_open(rig):
    def metric(name, tier=None):
        rows = re.findall(rf"^tierfs_{name}(\S*) (\S+)$", path.read_text() if path.exists() else "", re.M)
        return sum(float(value) for labels, value in rows if not tier or f'"{tier}"' in labels)

    path = rig.root / "tierfs.prom"
    mount(rig, sections={"metrics": {"textfile": path, "interval": "100ms"}})
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader)
        reader.read([chunk * CHUNK + place * RECORD for place in (5, 9) for chunk in range(4)])
        wait_for(lambda: metric("tier_served_bytes_total", "hot") == 8 * RECORD, "the hits to be counted")
        wait_for(lambda: metric("reread_bytes_total") == 4 * CHUNK, "the rereads to be counted")
        assert metric("tier_served_bytes_total", "cold") == FLASH * RECORD
        assert metric("promoted_bytes_total") == FLASH * CHUNK


def test_heat_outlives_a_handle(rig):
    """Some loaders map their file anew for each batch."""
    mount(rig)
    with sampling(rig, "f") as reader:
        fill(rig, reader)

    def with_a_new_handle(step):
        rig.wait_closed()
        with sampling(rig, "f", DATA) as reader:
            return step(reader)

    for seed in range(60):
        with_a_new_handle(lambda reader: reader.read(uniform(seed, 4, 40, 4)))
    wait_for(lambda: with_a_new_handle(lambda reader: is_on_flash(reader, 40, 4)), "the region to be stored")


def test_a_writer_gets_room_from_an_open_file(rig):
    mount(rig, writeback_delay="1h")
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader)
        write_synced(rig / "checkpoint", bytes(8 * MIB))
        wait_for(lambda: rig.tier("hot")["used_bytes"] <= FLASH * MIB, "chunks to be evicted")
        assert 0 < rig.where("f")["local_bytes"] <= 8 * MIB
        reader.scan(0, CHUNKS)


@pytest.mark.parametrize("hot, warm", [(80, 0), (40, 63)], ids=["one-drive", "two-drives"])
def test_a_sampled_file_that_fits_is_filled_in_the_background(rig, hot, warm):
    """There is room to spare, as chunks that are being stored count twice, and a refusal ends the fill."""
    mount(rig, hot, warm)
    with sampling(rig, "f", DATA) as reader:
        chunks = random.Random(1).sample(range(1, CHUNKS), 16)
        reader.read([chunk * CHUNK + RECORD for chunk in chunks[:8]])
        wait_local(rig, 8)
        assert rig.tier("cold")["read_bytes"] == 8 * CHUNK, "a look at a file earns no fill"
        reader.read([chunk * CHUNK + RECORD for chunk in chunks[8:]])
        rig.wait_tier("f", "warm" if warm else "hot")
        assert rig.tier("cold")["read_bytes"] == len(DATA)
    rig.wait_closed()
    wait_for(lambda: ("partial_tier" in rig.where("f")) == bool(warm), "only a copy on one drive to be whole")
    with open(rig / "f", "r+b") as file:  # That takes a whole copy, on one drive.
        file.write(b"new")
    rig.flush()
    assert_same(rig.cold.read("f"), b"new" + DATA[3:])
    assert rig.flash("files") <= 1 and len(rig.copies("hot") + rig.copies("warm")) <= 1


@pytest.mark.parametrize("settings", [
    {}, {"prefetch": False}, {"sections": {"limits": {"daily_egress": "1M"}}},
], ids=["eightfold", "off", "egress"])
def test_the_background_fill_is_speculation(rig, settings):
    with open(rig.cold.path / "f", "wb") as file:
        file.truncate(400 * CHUNK)
    rig.mount(hot=512 * MIB, warm=None, **settings)
    with sampling(rig, "f") as reader:
        reader.read([chunk * CHUNK for chunk in range(398, 350, -3)])
        wait_local(rig, 16 if settings else 8 * 16)
    rig.remount()
    assert rig.where("f")["local_bytes"] == (16 if settings else 8 * 16) * CHUNK


def test_no_reader_gets_a_hole_while_chunks_come_and_go(rig):
    mount(rig, hot=4, warm=4)

    def wander(seed):
        with sampling(rig, "f", DATA) as reader:
            for region in range(12):
                offsets = uniform(seed * 100 + region, 150, region * 5, 6)
                reader.read(offsets, size=256 * KIB if seed % 2 else RECORD)

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(wander, seed) for seed in range(4)]
        while not all(reader.done() for reader in readers):
            for tier in "warm", "cold":
                rig.demote("f", to=tier, expect=None)
        for reader in readers:
            reader.result()
    assert rig.flash("written_bytes") > 3 * 8 * CHUNK
    assert_no_room_is_lost(rig)
    rig.tierfs("scrub", rig.mnt)


@pytest.mark.parametrize("damage", ["removed", "cut"])
def test_a_part_that_is_damaged_under_a_reader_is_fetched_again(rig, damage):
    mount(rig, hot=32)
    with sampling(rig, "f", DATA) as reader:
        reader.read([chunk * CHUNK + RECORD for chunk in (10, 20)])
        wait_local(rig, 2)
        [part] = rig.copies("hot")
        part.unlink() if damage == "removed" else os.truncate(part, 15 * CHUNK)
        reader.read([40 * CHUNK + RECORD])  # Storing this must not leave zeros where the others were.
        wait_for(lambda: "will be fetched again" in rig.log(), "the loss to be noticed")
        reader.scan(0, CHUNKS)


def test_a_huge_sparse_file_costs_little(rig):
    with open(rig.cold.path / "f", "wb") as file:
        file.truncate(10 << 40)
        file.seek(7 << 40)
        file.write(b"far")
    rig.mount(hot=8 * MIB, warm=None)
    with sampling(rig, "f") as reader:
        assert read_range(rig / "f", 7 << 40, 4) == b"far\0"
        assert reader.read(uniform(1, 500, 0, 10 << 20)).fetched <= 8 * CHUNK + 500 * RECORD
    wait_local(rig, 8)
    rig.remount()
    assert read_range(rig / "f", 7 << 40, 4) == b"far\0"
    assert rig.tier("cold")["read_bytes"] == 0


@pytest.mark.also_with_defaults
@pytest.mark.parametrize("warm", [0, 80], ids=["from-cold", "from-warm"])
def test_promote_takes_as_much_as_fits_when_asked(rig, warm):
    mount(rig, warm=warm)
    if warm:
        rig.promote("f", to="warm")
    assert "--partial" in rig.promote("f", expect=1).stderr
    assert "(16.0 MiB)" in rig.tierfs("promote", "--partial", "--dry-run", rig / "f").stdout
    assert rig.tier("hot")["used_bytes"] == 0
    assert "only 16.0 MiB of their 64.0 MiB" in rig.tierfs("promote", "--partial", rig / "f").stderr
    where = rig.where("f")
    assert (where["hot_bytes"], where["local_bytes"]) == (FLASH * CHUNK, len(DATA) if warm else FLASH * CHUNK)
    assert rig.tier("cold")["read_bytes"] == where["local_bytes"]
    with sampling(rig, "f", DATA) as reader:
        assert reader.read(uniform(1, 100, 0, FLASH)).from_hot == 1
        reader.scan(0, CHUNKS)
    assert_no_room_is_lost(rig)
    rig.tierfs("scrub", rig.mnt)


def test_a_tree_is_taken_in_order_as_far_as_it_fits(rig):
    mount(rig, tree={f"shards/{n}": DATA[:6 * CHUNK] for n in range(5)})
    assert "3 files (16.0 MiB)" in rig.tierfs("promote", "--partial", "--dry-run", rig / "shards").stdout
    rig.tierfs("promote", "--partial", rig / "shards")
    assert sorted(rig.where(f"shards/{n}")["local_bytes"] // CHUNK for n in range(5)) == [0, 0, 4, 6, 6]


def test_a_whole_file_can_displace_every_chunk_of_an_open_one(rig):
    mount(rig, hot=48, tree={"f": DATA, "model": DATA[:48 * CHUNK]})
    with sampling(rig, "f", DATA) as reader:
        fill(rig, reader, 48)
        rig.promote("model")
        assert (rig.where("model")["tier"], rig.where("f")["local_bytes"]) == ("hot", 0)
        reader.read(uniform(1, 10, 0, CHUNKS))


def test_promote_spreads_a_file_that_fits_no_one_drive(rig):
    mount(rig, hot=24, flags=[word for name in "bc" for word in ("--hot", f"{rig.root / name}:{24 * MIB}")])
    rig.promote("f")
    assert rig.where("f")["tier"] == "hot"
    for drive in rig.hot, rig.root / "b", rig.root / "c":
        assert sum(part.stat().st_blocks * 512 for part in drive.glob("copies/*/*")) >= 16 * MIB
    assert_same((rig / "f").read_bytes(), DATA)
    assert rig.tier("cold")["read_bytes"] == len(DATA)
    rig.tierfs("fsck", rig.mnt)


@pytest.mark.also_with_defaults
def test_a_pin_holds_as_much_as_fits_when_asked(rig):
    pinned = FLASH - 1  # A sixteenth is kept for writers.
    mount(rig, tree={"f": DATA, "other": DATA})
    rig.tierfs("pin", rig / "f", expect=1)
    rig.tierfs("pin", "--partial", rig / "f")
    assert rig.where("f")["local_bytes"] == pinned * CHUNK
    for name in "other", "f":
        with sampling(rig, name, DATA) as reader:
            reader.read(uniform(1, 600, 40, 8))
    with sampling(rig, "f", DATA) as reader:
        assert reader.read(uniform(2, 200, 0, pinned)).from_hot == 1
    rig.umount()
    for part in rig.copies("hot"):
        part.unlink()
    rig.mount()
    read_range(rig / "f", 5 * CHUNK, 1)
    wait_local(rig, pinned)


@pytest.mark.parametrize("how", ["unlink", "rotate"])
def test_a_sampled_file_outlives_its_name_and_its_worker(rig, how):
    mount(rig, hot=6, warm=6)
    with sampling(rig, "f", DATA) as reader:
        reader.load(range(1, 11))
        if how == "rotate":
            (rig / "f").rename(rig / "g")
        else:
            (rig / "f").unlink()
        write_synced(rig / "f", b"new")
        rig.flush()
        rig.kill_worker()
        reader.scan(0, CHUNKS - 1)
    rig.wait_closed()
    rig.tierfs("fsck", rig.mnt)
