"""Saving, side by side with the disk's own filesystem."""

import os
import time
from pathlib import Path

from cases import Figure, touch_memory
from rig import NEVER
from scratch import scratch_rig
from support import MIB, opened

PIECE = os.urandom(8 * MIB)


def cpu_seconds(pid):
    """Of this process and the worker together."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return time.process_time() + (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def save(path, pieces, worker):
    """Returns the seconds that passed, and those of CPU."""
    os.sync()
    touch_memory()
    started, cpu_started = time.monotonic(), cpu_seconds(worker)
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        for _ in range(pieces):
            assert os.write(fd, PIECE) == len(PIECE)
        os.fsync(fd)
    return time.monotonic() - started, cpu_seconds(worker) - cpu_started


def checkpoint(bench):
    """A 512 MiB checkpoint with fsync, as a new file and over one that is flushed"""
    pieces = bench.scaled(64)
    gibibytes = pieces * len(PIECE) / (1 << 30)
    (cold := bench.folder / "cold").mkdir()
    for passthrough in True, False:
        samples = {}
        with scratch_rig(cold, passthrough) as rig:
            rig.mount(hot=4 * pieces * len(PIECE), warm=None, writeback_delay=NEVER)
            worker = rig.peek()["pid"]
            paths = {"native": bench.folder / "ckpt", "tierfs": rig / "ckpt"}
            for repeat in range(bench.repeats):
                for row in ["new", "overwrite"] if passthrough else ["new, no passthrough"]:
                    rig.flush()
                    for name in sorted(paths, reverse=repeat % 2):
                        samples.setdefault(row, {}).setdefault(name, []).append(
                            save(paths[name], pieces, worker))
                for path in paths.values():
                    path.unlink()
        for row, taken in samples.items():
            ratios = [native[0] / ours[0] for native, ours in zip(taken["native"], taken["tierfs"])]
            yield Figure(row, ratios, "x", at_least=0.9 if passthrough else 0.75)
            speeds = [gibibytes * 1024 / seconds for seconds, _ in taken["native"]]
            yield Figure("  native's speed", speeds, "MiB/s")
            for name, each in taken.items():
                yield Figure(f"  {name}'s CPU", [cpu_s / gibibytes for _, cpu_s in each], "s/GiB")


WRITE_CASES = {"checkpoint": checkpoint}
