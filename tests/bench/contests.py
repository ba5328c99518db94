"""A group takes a Bench and yields Rows. Its docstring is its title."""

import contextlib
import json
import os
import random
import time
from pathlib import Path

import contenders
import loader
from cases import drop_caches, peak_memory
from cases_s3 import seconds_for, slow_bucket
from report import BEST_PEER, Row
from rig import BINARY
from scratch import scratch_rig
from support import MIB, run, wait_for, write_tree

S3_PEERS = ("rclone", "s3fs")
PEERS = (*S3_PEERS, "mergerfs")
IMAGE_BYTES = 110_000
FIELDS = {"MB/s": "mb_per_s", "samples/s": "samples_per_s", "files/s": "samples_per_s"}


def measure(root, *flags):
    return json.loads(run(BINARY, "bench", "--json", *flags, root).stdout.splitlines()[-1])


def take_turns(bench, names, sample):
    """The order rotates, so that a slow spell of the machine is shared."""
    names = list(names)
    samples = {name: [] for name in names}
    for repeat in range(bench.repeats):
        first = repeat % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(sample(name))
    return samples


def contest(bench, roots, name, unit, flags, **targets):
    return Row(name, unit, take_turns(bench, roots, lambda peer: measure(roots[peer], *flags)[FIELDS[unit]]),
               **targets)


def prepare(bench, bucket, *loads, tree=None):
    """Writes each load's data and the tree locally, and copies that to the bucket. Returns the folder."""
    local = bench.folder / "local"
    local.mkdir()
    write_tree(local, tree or {})
    for flags in loads:
        run(BINARY, "bench", "--prepare", *flags, local)
    bucket.put_folder(local)
    return local


def mount_peer(bench, bucket, local, name):
    return getattr(contenders, name)(bucket, bench.folder, *([] if name in S3_PEERS else [local]))


@contextlib.contextmanager
def everyone(bench, bucket, local):
    with contextlib.ExitStack() as stack:
        rig = stack.enter_context(contenders.tierfs(bucket))
        peers = {name: stack.enter_context(mount_peer(bench, bucket, local, name)) for name in bench.peers}
        yield rig, {"ext4": local, "tierfs": rig.mnt} | peers


def warm_up(rig, roots, *loads):
    rig.promote()
    for flags in loads:
        for root in roots.values():
            measure(root, *flags, "--no-compute", "--cached", "--access=read", "--readers=32")


def epoch(bench, root, names, readers, plan=False):
    """MB/s over one shuffled pass, with the page cache dropped."""
    paths = "".join(f"{root}/{name}\n" for name in random.sample(names, len(names)))
    drop_caches()
    planning_s = seconds_for(run, BINARY, "plan", root, input=paths) if plan else 0
    total, seconds = run(bench.reader, readers, input=paths).stdout.split()
    return int(total) / (float(seconds) + planning_s) / 1e6


def images_in(local):
    return [str(path.relative_to(local)) for path in local.glob("*/images-*/*/*")]


def large(bench):
    """Large files that every contender has on the local disk, page cache dropped"""
    unet = ["--load=unet3d", f"--files={bench.scaled(8)}", "--no-compute", "--readers=8"]
    size = f"--size={bench.scaled(1024)}M"
    loads = unet, ["--load=checkpoint-load", size]
    with slow_bucket() as bucket:
        local = prepare(bench, bucket, *loads, ["--load=random-4k", size])
        with everyone(bench, bucket, local) as (rig, roots):
            warm_up(rig, roots, *loads)
            for root in roots.values():
                run(bench.reader, 8, input="".join(f"{path}\n" for path in root.glob("*/records-*/*/*")))
            for name, flags in [("Sequential, 8 readers", unet), ("mmap", [*unet, "--access=mmap"]),
                                ("O_DIRECT", [*unet, "--access=direct"]),
                                ("Random 4 KiB", ["--load=random-4k", size]),
                                ("Random 128 KiB", ["--load=random-128k", size]),
                                ("Checkpoint load", loads[1])]:
                yield contest(bench, roots, name, "MB/s", flags, at_least=0.95)
        with scratch_rig(local, passthrough=False) as rig:
            rig.mount(hot=contenders.ROOMY_BYTES, warm=None)
            rig.promote()
            yield contest(bench, {"ext4": local, "tierfs": rig.mnt}, "Sequential, no passthrough", "MB/s",
                          unet,
                          at_least=0.6)


def small(bench):
    """Small files that every contender has on the local disk, 8 readers"""
    images = ["--load=images", f"--files={bench.scaled(5000)}", "--no-compute"]
    tiny = ["--load=tiny", f"--files={bench.scaled(5000)}"]
    with slow_bucket() as bucket:
        local = prepare(bench, bucket, images, tiny)
        with everyone(bench, bucket, local) as (rig, roots):
            warm_up(rig, roots, images, tiny)
            yield contest(bench, roots, "110 kB, page cache dropped", "MB/s", images, at_least=0.85,
                          ahead_of=bench.peers)
            again = ["--cached", "--epochs=2"]
            yield contest(bench, roots, "110 kB, in the page cache", "MB/s", images + again, at_least=0.6)
            yield contest(bench, roots, "4 kB, in the page cache", "files/s", tiny + again, at_least=0.3)
            names = images_in(local)
            samples = take_turns(bench, ["ext4", "tierfs"],
                                 lambda peer: epoch(bench, roots[peer], names, 1, plan=peer == "tierfs"))
            yield Row("110 kB, one reader, tierfs with a plan", "MB/s", samples, at_least=1)


def training(bench):
    """The training shapes with their simulated accelerator, from the local disk, page cache dropped"""
    counts = {"unet3d": 14, "resnet50": 2, "cosmoflow": 200, "images": 2560}
    loads = {name: [f"--load={name}", f"--files={bench.scaled(count)}"] for name, count in counts.items()}
    with slow_bucket() as bucket:
        local = prepare(bench, bucket, *loads.values())
        with everyone(bench, bucket, local) as (rig, roots):
            warm_up(rig, roots, *loads.values())
            for name, flags in loads.items():
                yield Row(name, "% accelerator utilisation", take_turns(
                    bench, roots, lambda peer: 100 * measure(roots[peer], *flags)["accelerator_utilisation"]))


def pytorch(bench):
    """A DataLoader with 2 workers over 100 kB JPEGs on the local disk, page cache dropped"""
    def sample(peer, decode):
        drop_caches()
        return loader.samples_per_s(str(roots[peer] / "jpegs"), decode)

    pictures = [loader.jpeg(n) for n in range(20)]
    tree = {f"jpegs/{n % 10}/{n}.jpg": pictures[n % 20] for n in range(bench.scaled(2000))}
    with slow_bucket() as bucket:
        local = prepare(bench, bucket, tree=tree)
        with everyone(bench, bucket, local) as (rig, roots):
            rig.promote()
            for root in roots.values():
                run(bench.reader, 32, input="".join(f"{root}/{name}\n" for name in tree))
            for name, decode in ("Decoding and cropping", True), ("Only reading", False):
                yield Row(name, "samples/s", take_turns(bench, roots, lambda peer: sample(peer, decode)))


def writes(bench):
    """New files. The S3 peers are slow to make small ones, and so are given a hundredth of those"""
    def sample(peer, field, *flags):
        """On a mount of its own, so that no upload runs on into another's turn."""
        with contextlib.ExitStack() as stack:
            root = (local if peer == "ext4"
                    else stack.enter_context(contenders.tierfs(bucket)).mnt if peer == "tierfs"
                    else stack.enter_context(mount_peer(bench, bucket, local, peer)))
            return measure(root, *flags)[field]

    def create(peer):
        count = bench.scaled(100 if peer in S3_PEERS else 10_000)
        return sample(peer, "samples_per_s", "--load=create", f"--files={count}")

    names, size = ["ext4", "tierfs", *bench.peers], f"--size={bench.scaled(512)}M"
    with slow_bucket() as bucket:
        local = prepare(bench, bucket)
        yield Row("Checkpoint save with fsync", "MB/s", take_turns(
            bench, names, lambda peer: sample(peer, "mb_per_s", "--load=checkpoint-save",
                                              size)), at_least=0.9)
        yield Row("Creating 4 kB files", "files/s", take_turns(bench, names, create), at_least=0.35,
                  ahead_of=[name for name in bench.peers if name in S3_PEERS])


def cold(bench):
    """Reading from S3, with 20 ms to the first byte and 80 MB/s a connection"""
    @contextlib.contextmanager
    def fresh(peer, **settings):
        with (contenders.tierfs(bucket, **settings) if peer == "tierfs"
              else getattr(contenders, peer)(bucket, bench.folder, **settings)) as made:
            root = made.mnt if peer == "tierfs" else made
            run("find", root, "-size", "+0")  # Listing is not what is measured.
            yield root

    def first_epoch(peer, flags):
        with fresh(peer) as root:
            return measure(root, *flags, "--no-compute")["mb_per_s"]

    images = ["--load=images", f"--files={bench.scaled(2000)}"]
    unet = ["--load=unet3d", f"--files={bench.scaled(8)}"]
    names = ["tierfs", *S3_PEERS]
    with slow_bucket() as bucket:
        files = images_in(prepare(bench, bucket, images, unet))
        for name, flags, target in ("110 kB files, 8 readers", images, 5), ("147 MB files, 4 readers", unet,
                                                                            1.2):
            yield Row(f"First epoch, {name}", "MB/s",
                      take_turns(bench, names, lambda peer: first_epoch(peer, flags)), BEST_PEER, target)

        with contextlib.ExitStack() as stack:
            half = len(files) * IMAGE_BYTES // 2
            names = ["tierfs", "rclone"]  # The cache of s3fs has no size.
            roots = {peer: stack.enter_context(fresh(peer, flash_bytes=half)) for peer in names}
            for root in roots.values():
                epoch(bench, root, files, 8)
            samples = take_turns(bench, [*names, "planned"], lambda peer: epoch(
                bench, roots.get(peer, roots["tierfs"]), files, 8, plan=peer == "planned"))
        planned = {"tierfs": samples.pop("planned")}
        yield Row("Later epochs, flash for half", "MB/s", samples, BEST_PEER, 1.6)
        yield Row("The same, tierfs with a plan", "MB/s", samples | planned, BEST_PEER, 5)


def cpu_s(pids):
    return sum(int(path.read_text().split()[0]) for pid in pids
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def background(bench):
    """What the daemon costs a job that does not need it"""
    images = ["--load=images", f"--files={bench.scaled(10_000)}", "--no-compute"]
    run(BINARY, "bench", "--prepare", *images, bench.folder)
    run(BINARY, "bench", "--prepare", "--load=unet3d", f"--files={bench.scaled(32)}", bench.folder)
    with scratch_rig(bench.folder) as rig:
        rig.mount(hot=contenders.ROOMY_BYTES, warm=None)
        [hot], [moved] = (list(rig.mnt.glob(f"*/{name}-*")) for name in ("images", "unet3d"))
        rig.promote(hot)
        measure(rig.mnt, *images)

        def sample(name):
            rig.demote(moved)
            drop_caches()
            if name == "alone":
                return measure(rig.mnt, *images, "--cached")["mb_per_s"]
            with rig.spawn(BINARY, "promote", moved) as promotion:
                written = rig.tier("hot")["written_bytes"]
                wait_for(lambda: rig.tier("hot")["written_bytes"] > written, "the promotion to start")
                speed = measure(rig.mnt, *images, "--cached")["mb_per_s"]
                assert promotion.poll() is None, "the promotion ended before the reads did"
                promotion.terminate()
            return speed

        yield Row("Hot 110 kB reads during a promotion", "MB/s",
                  take_turns(bench, ["alone", "tierfs"], sample),
                  "alone", 0.8)

        def idle_share(_name, period_s=10):
            before = cpu_s(rig.processes())
            time.sleep(period_s)  # The length of the measurement.
            return 100 * (cpu_s(rig.processes()) - before) / period_s

        rig.remount()
        rig.wait_scanned()
        yield Row("An idle mount", "% of a core", take_turns(bench, ["tierfs"], idle_share), None,
                  at_most=0.1)


def scan(bench):
    """readdir and stat of a million files, on a mount that has been made before"""
    flags = ["--load=scan", f"--files={bench.scaled(1_000_000)}"]
    run(BINARY, "bench", "--prepare", *flags, bench.folder)
    with scratch_rig(bench.folder) as rig:
        rig.mount(warm=None)
        wait_for(lambda: not rig.peek()["unlisted_directories"], "the scan", timeout=3600)
        roots, repeated = {"ext4": bench.folder, "tierfs": rig.mnt}, {"ext4": [], "tierfs": []}

        def sample(peer):
            rig.remount()
            first = measure(roots[peer], *flags)["samples_per_s"]
            repeated[peer].append(measure(roots[peer], *flags, "--cached")["samples_per_s"])
            return first

        yield Row("After a remount, all caches dropped", "files/s", take_turns(bench, roots, sample),
                  at_least=1)
        yield Row("Repeated", "files/s", repeated, at_least=0.9)


def link_files(folder, count):
    """Each name is a file of its own to tierfs, and links spare the disk's inodes."""
    for first in range(0, count, 1000):
        (parent := folder / str(first // 1000)).mkdir(parents=True)
        (parent / "0").write_bytes(b"x")
        fd = os.open(parent, os.O_RDONLY)
        for n in range(1, min(1000, count - first)):
            os.link("0", str(n), src_dir_fd=fd, dst_dir_fd=fd)
        os.close(fd)


def scale(bench):
    """A million files beside ten million"""
    counts = {"1 million": bench.scaled(1_000_000), "tierfs": bench.scaled(10_000_000)}
    link_files(bench.folder / "few", counts["1 million"])
    link_files(bench.folder / "many", counts["tierfs"] - counts["1 million"])
    with scratch_rig(bench.folder / "few") as few, scratch_rig(bench.folder) as many:
        rigs, paths, peaks = {"1 million": few, "tierfs": many}, {}, {}
        for name, rig in rigs.items():
            rig.mount(hot=1024 * MIB, warm=None)
            wait_for(lambda: rig.peek()["files"] == counts[name], "the scan", timeout=7200)
            peaks[name] = sum(map(peak_memory, rig.processes())) / MIB
            folders = [*rig.mnt.glob("*")] if rig is few else [*rig.mnt.glob("*/*")]
            paths[name] = "".join({f"{random.choice(folders)}/{random.randrange(1000)}\n"
                                   for _ in range(10_000)})
            run(bench.reader, 8, input=paths[name])
        yield Row("Peak memory while indexing 1 million", "MiB", {"tierfs": [peaks["1 million"]]}, None, None,
                  256)
        yield Row("Peak memory while indexing 10 million", "MiB", {"tierfs": [peaks["tierfs"]]}, None, None,
                  512)

        def mount_ms(name):
            rigs[name].umount()
            return 1000 * seconds_for(rigs[name].mount)

        def open_us(name):
            rigs[name].remount()
            return 1e6 * float(run(bench.reader, 1,
                                   input=paths[name]).stdout.split()[1]) / paths[name].count("\n")

        yield Row("Mounting 10 million", "ms", take_turns(bench, rigs, mount_ms), "1 million", at_most=1.5)
        yield Row("First open of a hot file among 10 million", "µs", take_turns(bench, rigs, open_us),
                  "1 million",
                  at_most=1.5)


GROUPS = {group.__name__: group
          for group in (large, small, training, pytorch, writes, cold, background, scan, scale)}
