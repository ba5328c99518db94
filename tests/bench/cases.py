"""A case takes a Bench and yields Figures. Its docstring is its title."""

import mmap
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

from scratch import scratch_rig
from support import KIB, MIB, run, wait_for

READERS = 8


@dataclass
class Figure:
    name: str
    samples: list
    unit: str
    at_least: float | None = None
    at_most: float | None = None


@dataclass
class Bench:
    folder: Path  # Empty at the start of a case.
    reader: Path
    repeats: int
    scale: float
    peers: tuple = ()

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def make_files(self, count, size):
        names = [f"d/{n // 1000}/{n}" for n in range(count)]
        for name in names:
            path = self.folder / name
            if name.endswith(("/0", "000")):
                path.parent.mkdir(parents=True)
            path.write_bytes(os.urandom(size))
        return names

    def read_epoch(self, root, names, size, seed):
        """MB/s for reading each file once, in an order that depends only on the seed."""
        paths = "".join(f"{root}/{name}\n" for name in random.Random(seed).sample(names, len(names)))
        total, seconds = run(self.reader, READERS, input=paths).stdout.split()
        assert int(total) == len(names) * size
        return int(total) / float(seconds) / 1e6


def drop_caches(inodes=False):
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3" if inodes else "1")


def touch_memory(size=2048 * MIB):
    """A guest's host may take back free pages within seconds, and their first user then pays for that."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[::mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


def epochs(bench):
    """Shuffled epochs after the first, with flash for half of the dataset"""
    size = 108 * KIB
    names = bench.make_files(bench.scaled(10_000), size)
    total = len(names) * size
    hits, writes = [], []
    with scratch_rig(bench.folder) as rig:
        rig.mount(hot=total // 8, warm=3 * total // 8)
        bench.read_epoch(rig.mnt, names, size, seed=-1)
        for seed in range(2, bench.repeats + 2):
            opens, written = rig.flash("opens"), rig.flash("written_bytes")
            bench.read_epoch(rig.mnt, names, size, seed)
            hits.append(100 * (rig.flash("opens") - opens) / len(names))
            writes.append(100 * (rig.flash("written_bytes") - written) / total)
    yield Figure("served by flash", hits, "%", at_least=47)
    yield Figure("dataset written to flash", writes, "%", at_most=2)


def peak_memory(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * KIB


def scan(bench):
    """First mount of a cold directory of a million files, all caches dropped"""
    count = len(bench.make_files(bench.scaled(1_000_000), 0))
    mounts, scans, finds, peaks = [], [], [], []
    for _ in range(bench.repeats):
        drop_caches(inodes=True)
        started = time.monotonic()
        run("find", bench.folder, "-size", "+1G")
        finds.append(time.monotonic() - started)
        drop_caches(inodes=True)
        with scratch_rig(bench.folder) as rig:
            started = time.monotonic()
            rig.mount()
            mounts.append(time.monotonic() - started)
            wait_for(lambda: rig.peek()["files"] == count, "the scan", timeout=3600)
            scans.append(time.monotonic() - started)
            peaks.append(sum(map(peak_memory, rig.processes())) / MIB)
    yield Figure("mount", mounts, "s", at_most=1)
    yield Figure("scan", scans, "s")
    yield Figure("find, with a stat a file", finds, "s")
    yield Figure("daemon's peak memory", peaks, "MiB", at_most=256)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def tree_rename(bench):
    """`mv` of a tree of 100,000 files on a cold directory, and then flush"""
    count = len(bench.make_files(bench.scaled(100_000), 0))
    seconds, calls, cpu = [], [], []
    with scratch_rig(bench.folder) as rig:
        rig.mount(writeback_delay="3s")
        wait_for(lambda: rig.peek()["files"] == count, "the scan", timeout=3600)
        rig.wait_scanned()
        os.sync()
        old, worker = "d", rig.peek()["pid"]
        for new in map(str, range(bench.repeats)):
            before, used, started = rig.tier("cold")["requests"], cpu_seconds(worker), time.monotonic()
            (rig / old).rename(rig / new)
            rig.flush(timeout="1h")
            seconds.append(time.monotonic() - started)
            cpu.append(cpu_seconds(worker) - used)
            calls.append(rig.tier("cold")["requests"] - before)
            assert not (bench.folder / old).exists()
            old = new
    assert sum(len(files) for _, _, files in os.walk(bench.folder / old)) == count
    yield Figure("mv and flush", seconds, "s", at_most=10)
    yield Figure("daemon's CPU time", cpu, "s")
    yield Figure("calls to the cold tier", calls, "", at_most=20)


CASES = {case.__name__.replace("_", "-"): case
         for case in (epochs, scan, tree_rename)}
