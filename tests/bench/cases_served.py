"""The path that the daemon serves, side by side with the disk's own filesystem."""

import os

from cases import READERS, Figure, drop_caches, touch_memory
from scratch import scratch_rig
from support import MIB, cached_bytes


def busy_seconds():
    """Of every core, whoever used them."""
    with open("/proc/stat") as stat:
        user, nice, system, _idle, _waiting, irq, softirq = map(int, stat.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def served_reads(bench, count, size):
    names = bench.make_files(count, size)
    with scratch_rig(bench.folder, passthrough=False) as rig:
        rig.mount(hot=2 * count * size + 64 * MIB, warm=None)
        rig.promote()
        roots = {"native": bench.folder, "tierfs": rig.mnt}
        speeds, cpu, twice = {name: [] for name in roots}, {name: [] for name in roots}, []
        for repeat in range(bench.repeats):
            for name in sorted(roots, reverse=repeat % 2):
                drop_caches()
                touch_memory()
                started = busy_seconds()
                speeds[name].append(bench.read_epoch(roots[name], names, size, repeat))
                cpu[name].append((busy_seconds() - started) / (count * size / (1 << 30)))
                if name == "tierfs":
                    twice.append(100 * cached_bytes(rig.copies("hot")) / (count * size))
    ratios = [ours / native for native, ours in zip(*speeds.values())]
    yield Figure("against native", ratios, "x", at_least=0.65)
    yield Figure("  native's speed", speeds["native"], "MB/s")
    for name, each in cpu.items():
        yield Figure(f"  {name}'s CPU", each, "s/GiB")
    yield Figure("  cached twice", twice, "%", at_most=2)


def served_large(bench):
    """Files of 128 MiB on flash without passthrough, 8 readers, page cache dropped"""
    yield from served_reads(bench, READERS, bench.scaled(128) * MIB)


def served_small(bench):
    """Files of 110 kB on flash without passthrough, 8 readers, page cache dropped"""
    yield from served_reads(bench, bench.scaled(5000), 110_000)


SERVED_CASES = {"served-large": served_large, "served-small": served_small}
