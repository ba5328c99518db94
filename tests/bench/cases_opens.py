"""What limits the opens of a machine with many cores."""

import os
import random
import struct
from collections import defaultdict
from pathlib import Path

from cases import Figure
from scratch import scratch_rig
from support import MIB, run

OPENS_PER_S = 500_000
LOCKS_SHOWN = 5


def lock_times(path):
    """A (takes, nanoseconds held, last taker's address) for each lock."""
    return list(struct.iter_unpack("3Q", path.read_bytes()))


def source_of(pid, address):
    """The source file with the code at that address, or the library."""
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    spans = [(*(int(end, 16) for end in row[0].split("-")), row[-1]) for row in rows]
    program = next(name for start, end, name in spans if start <= address < end)
    base = min(start for start, _, name in spans if name == program)
    lines = run("addr2line", "-i", "-e", program, hex(address - base - 1)).stdout.splitlines()
    return os.path.basename(next((line.split(":")[0] for line in lines if ".c:" in line), program))


def held_ns(bench, rig, times, names):
    """For each source file, how long its busiest lock is held for each open and close, by any thread."""
    pid = rig.peek()["pid"]
    before = lock_times(Path(f"{times}{pid}"))
    run(bench.reader, 1, input="".join(f"{rig / name}\n" for name in random.sample(names, len(names))))
    rig.wait_closed()
    spent = [(now[1] - was[1], now[2]) for now, was in zip(lock_times(Path(f"{times}{pid}")), before)]
    busiest = {address: ns for ns, address in sorted(spent)[-400:] if ns}
    return {source_of(pid, address): ns / len(names)
            for address, ns in sorted(busiest.items(), key=lambda item: item[1])[-4 * LOCKS_SHOWN:]}


def open_locks(bench):
    """How long an open and close of a hot file hold each of the daemon's locks"""
    (cold := bench.folder / "cold").mkdir()
    shim, times = bench.folder / "lock_times.so", bench.folder / "times"
    run("cc", "-O2", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("lock_times.c"))
    names = [f"data/train/{n % 100}/{n}" for n in range(bench.scaled(20_000))]
    for name in names:
        (cold / name).parent.mkdir(parents=True, exist_ok=True)
        (cold / name).write_bytes(b"x")
    samples = {"first": defaultdict(list), "later": defaultdict(list)}
    with scratch_rig(cold) as rig:
        rig.mount(hot=len(names) * MIB, warm=None)
        rig.promote()
        # No thread is preempted under a lock then, as on a machine with cores to spare.
        rig.mount_wrapper = ["chrt", "--fifo", "1", "env", f"LD_PRELOAD={shim}", f"LOCK_TIMES={times}"]
        for _ in range(bench.repeats):
            rig.remount()
            run("find", rig.mnt, "-size", "+1G")  # As a loader lists its dataset.
            for taken in samples.values():
                locks = held_ns(bench, rig, times, names)
                for source, ns in locks.items():
                    taken[source].append(ns)
                taken[""].append(1e6 / max(locks.values()))
    for epoch, taken in samples.items():
        yield Figure(f"{epoch} opens that locks allow", taken.pop(""), "k/s", at_least=OPENS_PER_S / 1000)
        for source in sorted(taken, key=lambda source: -sum(taken[source]))[:LOCKS_SHOWN]:
            yield Figure(f"  {source}", taken[source], "ns")


OPEN_CASES = {"open-locks": open_locks}
