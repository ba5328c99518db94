"""The same files on the local disk and in a bucket, and ways to time the contenders over them in turn."""

import contextlib
import functools
import json
import mmap
import os
import random
import time
from pathlib import Path

from cases import cpu_seconds, drop_caches
from cases_s3 import slow_bucket
from contenders import CONTENDERS, ROOMY_BYTES, S3_PEERS, WARM_UP_THREADS, juicefs_volume
from rig import BINARY
from support import MIB, run, write_tree


class Arena(contextlib.ExitStack):
    def __init__(self, bench, *loads, tree=()):
        """Writes the tree, and the data of each load of `tierfs bench`. More may go in `local` until the
        arena is entered."""
        super().__init__()
        self.bench, self.folder, self.local = bench, bench.folder, bench.folder / "local"
        self.local.mkdir()
        write_tree(self.local, dict(tree))
        for flags in loads:
            run(BINARY, "bench", "--prepare", *flags, self.local)
        self.from_s3 = ["tierfs", *(peer for peer in bench.peers if peer in S3_PEERS)]

    def __enter__(self):
        self.bucket = self.enter_context(slow_bucket())
        self.bucket.put_folder(self.local)
        return self

    @functools.cached_property
    def juicefs_socket(self):
        return self.enter_context(juicefs_volume(self))

    def names(self, pattern):
        return [str(path.relative_to(self.local)) for path in self.local.glob(pattern) if path.is_file()]

    @contextlib.contextmanager
    def mount(self, name, flash_bytes=ROOMY_BYTES, **settings):
        """A fresh node that has listed the files, and read none."""
        with CONTENDERS[name](self, flash_bytes, **settings) as mount:
            run("find", mount.root, "-size", "+0")
            yield mount

    def read(self, root, names, readers):
        """Reads each file once in a new order. Returns the bytes."""
        return self.read_paths([f"{root}/{name}" for name in random.sample(names, len(names))], readers)

    def read_paths(self, lines, *arguments):
        output = run(self.bench.reader, *arguments, input="".join(f"{line}\n" for line in lines)).stdout
        return int(output.split()[0])

    def warm_up(self, mount, folder):
        """With its own command, or else with many readers."""
        if mount.warm_up:
            mount.warm_up(folder)
        else:
            self.read(mount.root, self.names(f"{folder}/**/*"), WARM_UP_THREADS)

    def warm_roots(self):
        """{contender: root}, once each has every file on the local disk. They last as long as the arena."""
        roots = {}
        for name in "ext4", "tierfs", *self.bench.peers:
            mount = self.enter_context(self.mount(name))
            roots[name] = mount.root
            # A peer may drop what it cannot write to its cache at once.
            for _ in range(10):
                self.bucket.proxy.counters(reset=True)
                for folder in self.local.iterdir():
                    self.warm_up(mount, folder.name)
                if not self.bucket.proxy.counters()["GET"]:
                    break
                drop_caches()
            else:
                raise SystemExit(f"{name} does not keep the files in its cache; free some room under TMPDIR")
        return roots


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


def touch_free_memory(size):
    """A hypervisor may take free pages back. Using one then costs several times as much, by chance."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[::mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


def timed(work, pids=(), moved_bytes=0):
    """Drops the page cache, and calls work(), which returns an amount. Gives the amount a second, and the CPU
    seconds for each unit of it: of `pids`, this process, and the programs that it has waited for."""
    def used_s():
        return sum(os.times()[:4]) + sum(cpu_seconds(pid) for pid in pids if Path(f"/proc/{pid}").exists())

    drop_caches()
    touch_free_memory(2 * moved_bytes // MIB * MIB + 256 * MIB)
    before_s, started = used_s(), time.monotonic()
    amount = work()
    return amount / (time.monotonic() - started), (used_s() - before_s) / amount
