"""Records of 8 KiB from one large file, with 20 ms of latency and 8 readers."""

import mmap
import os
import random
import time

from cases import READERS, Figure, drop_caches, peak_memory
from cases_prefetch import ratios
from cases_s3 import seconds_for, slow_bucket
from sampler import RECORD, RECORDS_PER_CHUNK, Lru, sampling, uniform, zipf
from scratch import scratch_rig
from support import CHUNK, KIB, MIB, opened, run, wait_for

FILE_CHUNKS, FLASH_CHUNKS = 400, 100


def mounts(bench, chunks, flash_chunks):
    """Gives a seed and a fresh node for each repeat."""
    with slow_bucket() as bucket:
        bucket.put_large("tokens", chunks * CHUNK, bench.folder)
        for seed in range(bench.repeats):
            with bucket.rig() as rig:
                rig.mount(hot=flash_chunks * CHUNK, warm=None)
                yield 10 * seed, rig


def fill(rig, reader, flash_chunks):
    reader.scan(0, flash_chunks * 6 // 5)
    wait_for(lambda: rig.flash("used_bytes") == flash_chunks * CHUNK, "flash to fill")


def hot_region(bench):
    """Passes over 25 MiB of a 400 MiB file, once its first 120 MiB have filled 100 MiB of flash"""
    chunks, flash, region = map(bench.scaled, (FILE_CHUNKS, FLASH_CHUNKS, FLASH_CHUNKS // 4))
    shares, fetched = [[], [], []], []
    for seed, rig in mounts(bench, chunks, flash):
        with sampling(rig, "tokens") as reader:
            fill(rig, reader, flash)
            passes = [reader.read(uniform(seed + n, region * RECORDS_PER_CHUNK, chunks * 3 // 4, region),
                                  readers=READERS) for n in range(3)]
        for share, traffic in zip(shares, passes):
            share.append(100 * traffic.from_flash)
        fetched.append(sum(traffic.fetched for traffic in passes) / MIB)
    for n, share in enumerate(shares, 1):
        yield Figure(f"from flash, pass {n}", share, "%", at_least=95 if n == 3 else None)
    yield Figure("fetched in all", fetched, "MiB")


def uniform_records(bench):
    """A pass of uniform sampling over a 100 MiB file, with flash for half and already full"""
    chunks = 2 * bench.scaled(50)
    shares, writes = [], []
    for seed, rig in mounts(bench, chunks, chunks // 2):
        with sampling(rig, "tokens") as reader:
            reader.read(uniform(seed, 4 * chunks, 0, chunks), readers=READERS)
            traffic = reader.read(uniform(seed + 1, chunks * RECORDS_PER_CHUNK, 0, chunks), readers=READERS)
        shares.append(100 * traffic.from_flash)
        writes.append(100 * traffic.written / (chunks * CHUNK))
    yield Figure("from flash", shares, "%", at_least=48)
    yield Figure("written to flash, of the file", writes, "%", at_most=2)


def zipf_records(bench):
    """Zipf 0.9 over the chunks of a 400 MiB file, with flash for a quarter: the second 4,000 reads"""
    chunks, flash = map(bench.scaled, (FILE_CHUNKS, FLASH_CHUNKS))
    ours, theirs, writes = [], [], []
    for seed, rig in mounts(bench, chunks, flash):
        lru = Lru(flash)
        with sampling(rig, "tokens") as reader:
            for n in range(2):
                offsets = zipf(seed + n, 10 * chunks, chunks)
                traffic, lru_ratio = reader.read(offsets, readers=READERS), lru.hit_ratio(offsets)
        ours.append(100 * traffic.from_flash)
        theirs.append(100 * lru_ratio)
        writes.append(traffic.written / CHUNK / (len(offsets) * (1 - lru_ratio)))
    yield Figure("from flash", ours, "%")
    yield Figure("LRU", theirs, "%")
    yield Figure("tierfs / LRU", ratios(ours, theirs), "x", at_least=1)
    yield Figure("written, to LRU's", writes, "x")


def small_misses(bench):
    """What 200 random records of a 400 MiB file fetch when flash is full"""
    chunks, flash, count = map(bench.scaled, (FILE_CHUNKS, FLASH_CHUNKS, 200))
    sizes = {"read": [], "mmap": []}
    for seed, rig in mounts(bench, chunks, flash):
        with sampling(rig, "tokens") as reader:
            fill(rig, reader, flash)
        for way, each in sizes.items():
            rig.remount()
            offsets = uniform(seed, count, 0, chunks)
            with opened(rig / "tokens") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as memory:
                misses = 0
                for offset in offsets:
                    before = rig.tier("cold")["read_bytes"]
                    assert memory[offset:offset + RECORD] if way == "mmap" else os.pread(fd, RECORD, offset)
                    misses += rig.tier("cold")["read_bytes"] > before
            each.append((rig.tier("cold")["read_bytes"] - rig.flash("written_bytes")) / misses / KIB)
    for way, each in sizes.items():
        yield Figure(f"a miss by {way}", each, "KiB", at_most=128)


def partial_reads(bench):
    """Random records of the 1 GiB of a file that is on flash, page cache dropped, beside the same on ext4"""
    chunks = bench.scaled(1024)
    block = os.urandom(CHUNK)
    with open(bench.folder / "tokens", "wb") as file:
        file.writelines([block] * chunks)
        file.truncate(2 * chunks * CHUNK)
    speeds = {"native": [], "tierfs": []}
    with scratch_rig(bench.folder) as rig:
        rig.mount(hot=chunks * CHUNK, warm=None)
        rig.tierfs("promote", "--partial", rig / "tokens")
        fetched = rig.tier("cold")["read_bytes"]
        for seed in range(bench.repeats):
            records = random.Random(seed).sample(range(chunks * RECORDS_PER_CHUNK - 64), 16 * chunks)
            for name in sorted(speeds, reverse=seed % 2):
                path = (rig.mnt if name == "tierfs" else bench.folder) / "tokens"
                drop_caches()
                offsets = "".join(f"{RECORD * record}\n" for record in records)
                total, seconds = run(bench.reader, READERS, path, RECORD, input=offsets).stdout.split()
                assert int(total) == len(records) * RECORD
                speeds[name].append(len(records) / float(seconds))
        assert rig.tier("cold")["read_bytes"] == fetched
    for name, each in speeds.items():
        yield Figure(name, each, "/s")
    yield Figure("tierfs / native", ratios(speeds["tierfs"], speeds["native"]), "x", at_least=0.6)


def huge_file(bench):
    """20,000 records at a time of a sparse 10 TiB file in a directory; 1 GiB of flash, 256 MiB of memory"""
    with open(bench.folder / "tokens", "wb") as file:
        file.truncate(10 << 40)
    peaks, remounts = [], []
    with scratch_rig(bench.folder) as rig:
        rig.mount(hot=bench.scaled(1024) * MIB, warm=None, memory="256MiB")
        for seed in range(bench.repeats):
            with sampling(rig, "tokens") as reader:
                reader.read(uniform(seed, bench.scaled(20_000), 0, 10 << 20), readers=READERS)
            peaks.append(peak_memory(rig.peek()["pid"]) / MIB)
            rig.umount()
            started = time.monotonic()
            rig.mount()
            with sampling(rig, "tokens") as reader:
                mounted_s = time.monotonic() - started
                remounts.append(mounted_s + seconds_for(reader.read, [5 << 40]))
    yield Figure("peak memory", peaks, "MiB", at_most=256)
    yield Figure("mount and first read", remounts, "s", at_most=1)


CHUNK_CASES = {case.__name__.replace("_", "-"): case for case in (
    hot_region, uniform_records, zipf_records, small_misses, partial_reads, huge_file)}
