"""The groups on the local disk. A group takes a Bench and yields Rows. Its docstring is its title."""

import os
import random
import time
from pathlib import Path

import contenders
import loader
from arena import Arena, measure, take_turns, timed
from cases import drop_caches, peak_memory
from cases_s3 import seconds_for
from report import Row
from rig import BINARY
from scratch import scratch_rig
from support import KIB, MIB, run, wait_for

FIELDS = {"MB/s": "mb_per_s", "samples/s": "samples_per_s", "files/s": "samples_per_s"}


def contest(bench, roots, name, unit, flags, **targets):
    return Row(name, unit, take_turns(bench, roots, lambda peer: measure(roots[peer], *flags)[FIELDS[unit]]),
               **targets)


def large(bench):
    """147 MB files that every contender has on the local disk, 8 readers, page cache dropped"""
    def random_reads(peer):
        offsets = [n * 4 * KIB for n in random.sample(range(size // (4 * KIB)), bench.scaled(4000))]
        return timed(lambda: arena.read_paths(offsets, 8, roots[peer] / name, 4 * KIB))[0] / (4 * KIB)

    unet = ["--load=unet3d", f"--files={bench.scaled(8)}", "--no-compute", "--readers=8"]
    targets = {"at_least": 0.95, "ahead_of": [peer for peer in bench.peers if peer != "mergerfs"]}
    with Arena(bench, unet) as arena:
        roots = arena.warm_roots()
        for name, flags in ("read", []), ("mmap", ["--access=mmap"]), ("O_DIRECT", ["--access=direct"]):
            yield contest(bench, roots, f"147 MB files by {name}", "MB/s", unet + flags, **targets)
        size, name = max(((arena.local / name).stat().st_size, name) for name in arena.names("*/*/*/*"))
        yield Row("Random 4 KiB", "reads/s", take_turns(bench, roots, random_reads), **targets)
        with arena.mount("tierfs", passthrough=False) as served:
            served.rig.promote()
            yield contest(bench, {"ext4": arena.local, "tierfs": served.root}, "By read, no passthrough",
                          "MB/s", unet, at_least=0.65)


def small(bench):
    """Small files that every contender has on the local disk, 8 readers"""
    images = ["--load=images", f"--files={bench.scaled(5000)}", "--no-compute"]
    tiny = ["--load=tiny", f"--files={bench.scaled(5000)}"]
    again = ["--cached", "--epochs=2"]
    with Arena(bench, images, tiny) as arena:
        roots = arena.warm_roots()
        for name, unit, flags, target in [("110 kB files", "MB/s", images, 0.85),
                                          ("110 kB files in the page cache", "MB/s", images + again, 0.6),
                                          ("4 kB files in the page cache", "files/s", tiny + again, 0.3)]:
            yield contest(bench, roots, name, unit, flags, at_least=target, ahead_of=bench.peers)


def training(bench):
    """The training shapes with their simulated accelerator, from the local disk, page cache dropped"""
    counts = {"unet3d": 14, "resnet50": 2, "cosmoflow": 200, "images": 2560}
    loads = {name: [f"--load={name}", f"--files={bench.scaled(count)}"] for name, count in counts.items()}
    with Arena(bench, *loads.values()) as arena:
        roots = arena.warm_roots()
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
    with Arena(bench, tree=tree) as arena:
        roots = arena.warm_roots()
        for name, decode in ("Decoding and cropping", True), ("Only reading", False):
            yield Row(name, "samples/s", take_turns(bench, roots, lambda peer: sample(peer, decode)))


def writes(bench):
    """New files on the local disk. The S3 peers, which wait for the bucket, are in `checkpoint`"""
    def sample(peer, unit, *flags):
        """On a mount of its own, so that no upload runs on into another's turn."""
        with arena.mount(peer) as mount:
            return measure(mount.root, *flags)[FIELDS[unit]]

    peers = [peer for peer in bench.peers if peer not in contenders.S3_PEERS]
    names = ["ext4", "tierfs", *peers]
    with Arena(bench) as arena:
        yield Row("Saving 512 MiB with fsync", "MB/s", take_turns(bench, names, lambda peer: sample(
            peer, "MB/s", "--load=checkpoint-save", f"--size={bench.scaled(512)}M")), at_least=0.9)
        yield Row("Creating 4 kB files", "files/s", take_turns(bench, names, lambda peer: sample(
            peer, "files/s", "--load=create", f"--files={bench.scaled(10_000)}")), ahead_of=peers)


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
          for group in (large, small, training, pytorch, writes, background, scan, scale)}
