"""Packed versions, beside ext4, the same tree unpacked, and a plain download."""

import contextlib
import itertools
import json
import os
import shutil

from cases import Figure, drop_caches, peak_memory, touch_memory
from cases_prefetch import SIZE, SIZE_ON_DISK, files_per_s, ratios, shuffled
from cases_s3 import seconds_for, slow_bucket
from scratch import scratch_rig
from support import MIB, pattern, run

RANGE = 8 * MIB


def show(rig, version):
    return json.loads(rig.tierfs("dataset", "show", "--json", rig / version).stdout)


def request(rig, version, *flags):
    rig.tierfs("dataset", "request", *flags, rig / version)


def assert_in_kernel(rig, version):
    shown = show(rig, version)
    assert shown["served_by"] == "kernel", shown["served_by_reason"]


def packs_flash(bench):
    """Shuffled epochs of a requested pack on flash, as a ratio to the same files on the native filesystem"""
    for label, count, size in ("4 kB", 20_000, 4000), ("110 kB", 3000, SIZE):
        names = [name.removeprefix("d/") for name in bench.make_files(bench.scaled(count), size)]
        for passthrough in True, False:
            with scratch_rig(bench.folder, passthrough) as rig:
                rig.mount(hot=2 * len(names) * size + 64 * MIB, warm=None)
                if passthrough:
                    rig.tierfs("dataset", "create", "--pack", rig / "d", "v1")
                request(rig, "d@v1")
                assert_in_kernel(rig, "d@v1")
                roots = rig / "d@v1", bench.folder / "d"
                dropped, cached = ([], []), ([], [])
                for seed, side in itertools.product(range(bench.repeats), (0, 1)):
                    drop_caches(inodes=True)
                    touch_memory(512 * MIB)
                    dropped[side].append(bench.read_epoch(roots[side], names, size, seed))
                for root in roots * 2:
                    bench.read_epoch(root, names, size, -1)
                for seed, side in itertools.product(range(3 * bench.repeats), (0, 1)):
                    cached[side].append(bench.read_epoch(roots[side], names, size, seed))
            way = "" if passthrough else ", served"
            yield Figure(f"{label}, cached{way}", ratios(*cached), "x", at_least=1)
            yield Figure(f"{label}, dropped{way}", ratios(*dropped), "x", at_least=0.6 if way else 0.85)
        for made in "d", ".tierfs":
            shutil.rmtree(bench.folder / made)


def image_folder_scan(root):
    """What torchvision's ImageFolder does before the first epoch."""
    classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
    return sum(len(sorted(names)) for name in classes
               for _, _, names in sorted(os.walk(os.path.join(root, name), followlinks=True)))


def packs_million(bench):
    """Packing a million files of one block each, and ImageFolder's scan of them with caches dropped"""
    count = len(bench.make_files(bench.scaled(1_000_000), 100))
    with scratch_rig(bench.folder) as rig:
        rig.mount()
        rig.tierfs("dataset", "create", rig / "d", "v1")
    with scratch_rig(bench.folder) as rig:
        rig.mount(options=["no_scan"])
        packing_s = seconds_for(rig.tierfs, "dataset", "pack", rig / "d@v1")
        peak = max(map(peak_memory, rig.processes())) / MIB
    yield Figure("pack", [packing_s], "s")
    yield Figure("worker's peak memory", [peak], "MiB", at_most=512)

    scans = [], []
    with scratch_rig(bench.folder) as rig:
        rig.mount(hot=count * 5000 + 64 * MIB, warm=None, options=["no_scan"])
        yield Figure("first use on a fresh node", [seconds_for((rig / "d@v1/0/0").read_bytes)], "s")
        rig.tierfs("dataset", "request", rig / "d@v1")
        assert_in_kernel(rig, "d@v1")
        for _ in range(bench.repeats):
            for side, root in enumerate([bench.folder / "d", rig / "d@v1"]):
                drop_caches(inodes=True)
                touch_memory(512 * MIB)
                scans[side].append(seconds_for(image_folder_scan, root))
        assert image_folder_scan(rig / "d@v1") == count
    yield Figure("scan's speed, to native", ratios(*scans), "x", at_least=1)


@contextlib.contextmanager
def bucket_with_pack(count, size):
    """The tree d, and its packed version d@v1. Gives the bucket, the names and what `show` says."""
    names = [f"c{n % 20:02}/{n:05}" for n in range(count)]
    with slow_bucket() as bucket:
        bucket.put_many([f"d/{name}" for name in names], pattern("sample", size))
        with bucket.rig() as rig:
            rig.mount()
            rig.tierfs("dataset", "create", "--pack", rig / "d", "v1")
            shown = show(rig, "d@v1")
        yield bucket, names, shown


def first_epoch(bench, bucket, names, size, seed, packed):
    """Seconds and requests. A pack's include the request for it, and loading it; a tree is listed before."""
    with bucket.rig() as rig:
        rig.mount(hot=2 * len(names) * size + 64 * MIB, warm=None, options=["no_scan"] if packed else [])
        if not packed:
            rig.wait_scanned()
        bucket.proxy.counters(reset=True)
        touch_memory()
        seconds = seconds_for(request, rig, "d@v1", "--no-wait") if packed else 0
        speed = bench.read_epoch(rig / ("d@v1" if packed else "d"), names, size, seed)
        return seconds + len(names) * size / speed / 1e6, bucket.proxy.counters()["requests"]


def download_s(bench, bucket, folder):
    """curl fetches the pack's parts to the same disk, in ranges of 8 MiB and 32 at once."""
    cold, requests = bucket.cold, []
    for part in cold.client.list_objects_v2(Bucket=cold.bucket, Prefix=cold.PREFIX + folder)["Contents"]:
        for at in range(0, part["Size"], RANGE):
            requests.append(f"url = {bucket.proxy.endpoint}/{cold.bucket}/{part['Key']}\nfail\n"
                            f"range = {at}-{at + RANGE - 1}\noutput = {bench.folder}/range{len(requests)}\n")
    os.sync()
    touch_memory()
    seconds = seconds_for(run, "curl", "--fail-early", "--parallel", "--parallel-immediate",
                          "--parallel-max", 32, "--config", "-", input="next\n".join(requests),
                          env=bucket.environment)
    for path in bench.folder.glob("range*"):
        path.unlink()
    return seconds


def packs_first_epoch(bench):
    """The first shuffled epoch on a fresh node, behind 20 ms, started at once"""
    for label, count, size, share in ("4 kB", 8000, 4000, 1), ("110 kB", 4000, SIZE, 3):
        speeds, requests = [], []
        with bucket_with_pack(bench.scaled(count), size) as (bucket, names, shown):
            for seed in range(bench.repeats):
                seconds, sent = first_epoch(bench, bucket, names, size, seed, packed=True)
                other_s = (download_s(bench, bucket, shown["pack"]) if size == SIZE
                           else first_epoch(bench, bucket, names, size, seed, packed=False)[0])
                speeds.append(other_s / seconds)
                requests.append(100 * sent / len(names))
        yield Figure(f"{label}, to {'a download' if size == SIZE else 'unpacked'}", speeds, "x",
                     at_least=0.7 if size == SIZE else 8)
        yield Figure(f"{label}, requests to files", requests, "%", at_most=share)


def packs_half(bench):
    """Later epochs with a plan and flash for half, behind 20 ms, as a ratio to the unpacked tree"""
    with bucket_with_pack(bench.scaled(3000), SIZE) as (bucket, names, _), contextlib.ExitStack() as stack:
        total = len(names) * SIZE_ON_DISK
        sides = {label: (stack.enter_context(bucket.rig()), root, [], [])
                 for label, root in [("unpacked", "d"), ("FUSE", "d@v1"), ("requested", "d@v1")]}
        for label, (rig, root, _, _) in sides.items():
            rig.mount(hot=total // 2, warm=None)
            if label == "requested":
                request(rig, root)
        for seed in range(-1, bench.repeats):
            for rig, root, speeds, writes in sides.values():
                drop_caches()
                written = rig.flash("written_bytes")
                speed = files_per_s(bench, rig / root, shuffled(names, seed), planned=True)
                if seed >= 0:
                    speeds.append(speed)
                    writes.append(100 * (rig.flash("written_bytes") - written) / total)
    for label in "FUSE", "requested":
        yield Figure(f"{label}, speed", ratios(sides[label][2], sides["unpacked"][2]), "x", at_least=1)
        yield Figure(f"{label}, written to flash", sides[label][3], "%", at_most=0)


PACK_CASES = {case.__name__.replace("_", "-"): case
              for case in (packs_flash, packs_million, packs_first_epoch, packs_half)}
