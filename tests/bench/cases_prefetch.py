"""Prefetch and plans, with 20 ms of latency, 4 readers, and 110 kB files or one large file."""

import mmap
import multiprocessing
import os
import random
import time

from cases import Figure, drop_caches
from cases_s3 import seconds_for, slow_bucket
from rig import BINARY
from support import KIB, MIB, opened, pattern, run, wait_for

SIZE = 110_000
SIZE_ON_DISK = 27 * 4096
READERS = 4
SAMPLES = 20
RECORD = 8 * KIB
BATCH = 32


def paths_in(root, names):
    return "".join(f"{root}/{name}\n" for name in names)


def shuffled(names, seed):
    return random.Random(seed).sample(names, len(names))


def files_per_s(bench, root, order, planned=False):
    """The time taken to hand over the plan counts."""
    paths = paths_in(root, order)
    started = time.monotonic()
    if planned:
        run(BINARY, "plan", root, input=paths)
    planning_s = time.monotonic() - started
    total, seconds = run(bench.reader, READERS, input=paths).stdout.split()
    assert int(total) == len(order) * SIZE
    return len(order) / (planning_s + float(seconds))


def fill(bucket, count):
    names = [f"train/c{n % 20:02}/{n:05}" for n in range(count)]
    bucket.cold.put(dict.fromkeys(names, pattern("sample", SIZE)))
    bucket.cold.allow_anyone("s3:GetObject")
    return names


def link_files_per_s(bucket, names):
    """The most that the server gives, as it shares the cores: curl, with 32 unsigned requests at once."""
    urls = "".join(f"url = {bucket.proxy.endpoint}/{bucket.cold.bucket}/{bucket.cold.PREFIX}{name}\n"
                   "output = /dev/null\n" for name in names)
    return len(names) / seconds_for(run, "curl", "--fail", "--fail-early", "--parallel", "--parallel-max", 32,
                                    "--config", "-", input=urls, env=bucket.environment)


def settled_gets(bucket, rig):
    def quiet():
        status = rig.peek()
        return not status["open_handles"] and not status["prefetch"]["busy"]

    wait_for(quiet, "prefetch to finish")
    return bucket.proxy.counters(reset=True)["GET"]


def mount(bucket, rig, **settings):
    rig.mount(warm=None, **settings)
    rig.wait_scanned()  # A loader lists its dataset before the first epoch.
    bucket.proxy.counters(reset=True)


def ratios(ours, theirs):
    return [one / other for one, other in zip(ours, theirs)]


def prefetch_first_epoch(bench):
    """The first shuffled epoch of 2,000 files in S3, with flash for all of them"""
    speeds, links, fetches = {False: [], True: []}, [], []
    looks = {"at random": [], "in name order": []}
    with slow_bucket() as bucket:
        names = fill(bucket, bench.scaled(2000))
        for seed in range(bench.repeats):
            order = shuffled(names, seed)
            for prefetch in False, True:
                with bucket.rig() as rig:
                    mount(bucket, rig, hot=16384 * MIB, prefetch=prefetch)
                    speeds[prefetch].append(files_per_s(bench, rig.mnt, order))
                    gets = settled_gets(bucket, rig)
            links.append(link_files_per_s(bucket, order))
            fetches.append(gets / len(names))
            for way, chosen in zip(looks, (order, sorted(names))):
                with bucket.rig() as rig:
                    mount(bucket, rig, hot=16384 * MIB, prefetch=True)
                    files_per_s(bench, rig.mnt, chosen[:SAMPLES])
                    looks[way].append(settled_gets(bucket, rig))
    yield Figure("prefetch off", speeds[False], "/s")
    yield Figure("prefetch on", speeds[True], "/s")
    yield Figure("on / off", ratios(speeds[True], speeds[False]), "x", at_least=5)
    yield Figure("curl, 32 at once / off", ratios(links, speeds[False]), "x")
    yield Figure("fetches a file", fetches, "")
    for way, counts in looks.items():
        yield Figure(f"GETs, {SAMPLES} read {way}", counts, "", at_most=100)


def plan_later_epochs(bench):
    """Shuffled epochs after the first of 2,000 files in S3, with flash for half of them"""
    speeds, fetches, writes = {False: [], True: []}, [], []
    with slow_bucket() as bucket, bucket.rig() as rig:
        names = fill(bucket, bench.scaled(2000))
        mount(bucket, rig, hot=len(names) // 2 * SIZE_ON_DISK, prefetch=True)
        files_per_s(bench, rig.mnt, shuffled(names, -1))
        for repeat in range(bench.repeats):
            for planned in False, True:
                settled_gets(bucket, rig)
                missing, written = len(names) - rig.flash("files"), rig.flash("written_bytes")
                drop_caches()
                order = shuffled(names, 2 + 2 * repeat + planned)
                speeds[planned].append(files_per_s(bench, rig.mnt, order, planned=planned))
            fetches.append(settled_gets(bucket, rig) / missing)
            writes.append((rig.flash("written_bytes") - written) / SIZE)
    yield Figure("no plan", speeds[False], "/s")
    yield Figure("plan", speeds[True], "/s")
    yield Figure("plan / no plan", ratios(speeds[True], speeds[False]), "x", at_least=4)
    yield Figure("fetches a missing file", fetches, "", at_most=1)
    yield Figure("files written to flash", writes, "")


def samples_per_s(rig, offsets, way, planned):
    """The readers take batches in turn, as a loader's workers do. The time to hand over the plan counts."""
    def read(reader):
        with opened(rig / "tokens") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            mapping.madvise(mmap.MADV_RANDOM if way == "advised mmap" else mmap.MADV_NORMAL)
            for start in range(reader * BATCH, len(offsets), READERS * BATCH):
                for at in offsets[start:start + BATCH]:
                    record = os.pread(fd, RECORD, at) if way == "pread" else mapping[at:at + RECORD]
                    assert len(record) == RECORD
                # As if the file were far larger than memory.
                mapping.madvise(mmap.MADV_DONTNEED)
                if not turns.wait():
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)

    drop_caches()
    turns = multiprocessing.Barrier(READERS)
    readers = [multiprocessing.Process(target=read, args=[reader]) for reader in range(READERS)]
    started = time.monotonic()
    if planned:
        run(BINARY, "plan", rig.mnt, input="".join(f"tokens {offset} {RECORD}\n" for offset in offsets))
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
        assert reader.exitcode == 0
    return len(offsets) / (time.monotonic() - started)


def plan_records(bench):
    """Random 8 KiB records of a 400 MiB file in S3, with flash for a quarter of it"""
    size = max(bench.scaled(400), 16) * MIB
    chance = random.Random(0)

    def draw(rounds):
        count = max(bench.scaled(rounds), 1) * READERS * BATCH
        return [chance.randrange(size // RECORD) * RECORD for _ in range(count)]

    with slow_bucket() as bucket, bucket.rig() as rig:
        bucket.cold.put({"tokens": pattern("tokens", MIB) * (size // MIB)})
        mount(bucket, rig, hot=size // 4)
        samples_per_s(rig, draw(2), "pread", planned=False)  # Fills flash.
        for way, rounds in {"pread": 128, "advised mmap": 96, "mmap": 32}.items():
            speeds, gets, fetched = {False: [], True: []}, [], []
            for _ in range(bench.repeats):
                speeds[False].append(samples_per_s(rig, draw(2), way, planned=False))
                settled_gets(bucket, rig)
                before, offsets = rig.tier("cold")["read_bytes"], draw(rounds)
                speeds[True].append(samples_per_s(rig, offsets, way, planned=True))
                gets.append(settled_gets(bucket, rig) / len(offsets))
                fetched.append((rig.tier("cold")["read_bytes"] - before) / KIB / len(offsets))
            yield Figure(f"{way}, no plan", speeds[False], "/s")
            yield Figure(f"{way}, plan", speeds[True], "/s")
            yield Figure(f"{way}, ratio", ratios(speeds[True], speeds[False]), "x", at_least=10)
            yield Figure(f"{way}, GETs each", gets, "")
            yield Figure(f"{way}, fetched each", fetched, "KiB")


PREFETCH_CASES = {case.__name__.replace("_", "-"): case
                  for case in (prefetch_first_epoch, plan_later_epochs, plan_records)}
