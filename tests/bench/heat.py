#!/usr/bin/python3
"""Hit ratios of a real mount, beside those of `tierfs policy simulate` on the mount's own trace.

Needs root, and TIERFS_BINARY or build/tierfs. Exits with 1 if a ratio is more than 0.02 below its target, or
if the two differ by more than 0.03.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "system"))

from scratch import scratch_rig  # noqa: E402
from support import run, wait_for  # noqa: E402

FILE_BYTES = 4096
ROW = "{:36}{:>7}{:>7}{:>10}{:>6}{:>8}{:>11}{}"


class Workloads:
    """Each yields its name, target, room in files, the reads that warm up, and the reads that count."""

    def __init__(self, cold, files):
        self.cold, self.files, self.chance = cold, files, random.Random(1)

    def dataset(self, name, count):
        names = [f"teams/vision/{name}/c{n * 20 // count:02}/{n:06}" for n in range(count)]
        for folder in {Path(name).parent for name in names}:
            (self.cold / folder).mkdir(parents=True)
        for path in names:
            (self.cold / path).write_bytes(b"x" * FILE_BYTES)
        return names

    def epochs(self, names, count):
        return [name for _ in range(count) for name in self.chance.sample(names, len(names))]

    def beside(self, small, large_reads):
        """The two take turns."""
        small_reads = self.epochs(small, len(large_reads) // len(small) + 1)
        return list(itertools.chain.from_iterable(zip(small_reads, large_reads)))

    def one_job(self):
        files = self.files
        old, new = self.dataset("old", files), self.dataset("new", files)
        for share in 0.25, 0.50, 0.75:
            yield (f"Shuffled epochs, room for {share:.0%}", share, int(files * share), self.epochs(old, 1),
                   self.epochs(old, 2))
        order = self.epochs(old, 1)
        yield "Same order each epoch, 50%", 0.50, files // 2, order, order * 2
        yield ("A new dataset replaces the old, 50%", 0.50, files // 2,
               self.epochs(old, 3) + self.epochs(new, 1), self.epochs(new, 2))

    def mixed(self):
        files = self.files
        reads = self.beside(self.dataset("fits", files * 4 // 10), self.dataset("scan", files * 10))
        warming = files * 8 // 10
        yield "One that fits, beside a scan", 0.50, files // 2, reads[:warming], reads[warming:]
        slow = self.dataset("slow", files * 2)
        reads = self.beside(self.dataset("fast", files * 3 // 10), self.epochs(slow, 3))
        yield "A fast job beside a slow one", 0.54, files // 2, reads[:files * 4], reads[files * 4:]
        ranked = self.epochs(self.dataset("zipf", files * 5), 1)
        reads = self.chance.choices(ranked, [(n + 1) ** -0.9 for n in range(len(ranked))], k=files * 10)
        yield "Zipf 0.9, room for 5%", 0.54, files // 4, reads[:files * 2], reads[files * 2:]


def measure(cold, reader, arguments, room, warming, counted):
    """Returns the mount's hit ratio, the files that it wrote to flash meanwhile, and the simulation."""
    with scratch_rig(cold) as rig:
        def read(names):
            run(reader, arguments.readers, input="".join(f"{rig / name}\n" for name in names))

        hot = room // 5 if arguments.two_tiers else room
        rig.mount(hot=hot * FILE_BYTES, warm=(room - hot) * FILE_BYTES, prefetch=arguments.prefetch)
        wait_for(lambda: not rig.peek()["unlisted_directories"], "the scan", timeout=600)
        with rig.tracing(rig.root / "trace"):
            read(warming)
            hits, written = rig.flash("opens"), rig.flash("written_bytes")
            read(counted)
            hits, written = rig.flash("opens") - hits, rig.flash("written_bytes") - written
        simulated = rig.simulate(rig.root / "trace", "--no-curve", "--skip", len(warming))
        return hits / len(counted), written // FILE_BYTES, simulated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also the three mixed workloads; slower")
    parser.add_argument("--files", type=int, default=10000, help="in a standard dataset")
    parser.add_argument("--readers", type=int, default=4)
    parser.add_argument("--two-tiers", action="store_true", help="make four fifths of flash warm")
    parser.add_argument("--prefetch", action="store_true", help="leave it on, though it is not simulated")
    arguments = parser.parse_args()
    if arguments.files < 100 or arguments.readers < 1:
        parser.error("--files must be at least 100, and --readers at least 1")
    if os.geteuid() != 0:
        parser.error("mounting needs root: run this with sudo")

    met = []
    with tempfile.TemporaryDirectory(prefix="tierfs-bench-") as scratch:
        reader, cold = Path(scratch, "reader"), Path(scratch, "cold")
        run("cc", "-O2", "-pthread", "-o", reader, HERE / "reader.c")
        workloads = Workloads(cold, arguments.files)
        print(ROW.format("", "target", "mount", "simulated", "LRU", "optimum", "rewritten", ""))
        rows = itertools.chain(workloads.one_job(), workloads.mixed() if arguments.all else [])
        for name, target, *reads in rows:
            hits, written, simulated = measure(cold, reader, arguments, *reads)
            ratios = [hits, *(simulated[method]["hit_ratio"] for method in ("tierfs", "lru", "optimum"))]
            met.append(min(ratios[:2]) >= target - 0.02 and abs(ratios[0] - ratios[1]) <= 0.03)
            print(ROW.format(name, f"{target:.2f}", *(f"{ratio:.3f}" for ratio in ratios), f"{written} files",
                             "" if met[-1] else "  MISSED"), flush=True)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
