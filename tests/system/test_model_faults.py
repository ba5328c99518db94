"""Random operations while a tier refuses changes or is full. Once that is lifted, the queue drains and
nothing that was acknowledged is lost (I12). It takes the variables of test_model.py.
"""

import mmap
import os
import random
import shutil

import pytest

import model
from faults import Filling, FillingFlash, Refusing
from rig import NEVER
from support import (
    MIB, NOREPLACE, assert_same, assert_tree, opened, pattern, read_tree, rename2, run, wait_for,
)
from test_model import SEEDS, STEPS, Run

STEPS_PER_FAULT = 100


def contents(tree):
    return {value for value in tree.values() if isinstance(value, bytes)}


def read_directly(path):
    size = (path.stat().st_size // MIB + 1) * MIB
    with opened(path, os.O_RDONLY | os.O_DIRECT) as fd, mmap.mmap(-1, size) as pages:
        return pages[:os.preadv(fd, [pages], 0)]


class FaultyRun(Run):
    errors = ()  # That the fault may cause.

    def settings(self):
        return {"options": ["no_scan"], "writeback_delay": self.chance.choice(["1ms", "50ms", NEVER])}

    def operate(self):
        function, arguments = self.chooser.operation()
        result = model.apply(self.rig.mnt, function, arguments)
        fault = result if result in self.errors else ""
        self.history.append(f"{function.__name__}{tuple(arguments)} {fault}")
        if not fault:
            assert_same(result, model.apply(self.reference, function, arguments), self.history[-1])

    def try_flush(self):
        result = self.rig.flush(timeout="20s", expect=None)
        self.history.append(f"tierfs flush /: {result.stderr}")
        assert "timed out" not in result.stderr, self.rig.tierfs("status", self.rig.mnt).stdout
        return result.returncode == 0

    def drain(self):
        self.flush()
        self.rig.wait_status(queued_changes=0, unflushed_files=0, failing_count=0, held_count=0, conflicts=0)

    def go(self, steps):
        for _ in range(max(steps // STEPS_PER_FAULT, 1)):
            self.endure()
            self.compare()
            self.drain()
        assert not self.rig.tierfs("fsck", self.rig.mnt).stdout


class RefusedRun(FaultyRun):
    """A change may be undone, so the reference is exact only until write-back begins."""

    errors = ("EACCES", "EROFS")

    def __init__(self, rig, seed):
        self.fault = Refusing(rig)
        super().__init__(rig, seed)

    def settings(self):
        return {"options": ["no_scan"], "writeback_delay": NEVER}

    def operate_harmlessly(self):
        """Returns the bytes of a file that it made, if any. It destroys none."""
        chooser, seed = self.chooser, self.chance.getrandbits(32)
        function, *arguments = self.chance.choice([
            (model.write, chooser.fresh(), os.O_CREAT | os.O_EXCL, 0, 100, seed),
            (rename2, chooser.existing(), chooser.fresh(), NOREPLACE),
            (os.mkdir, chooser.fresh()),
        ])
        result = model.apply(self.rig.mnt, function, arguments)
        self.history.append(f"{function.__name__}{tuple(arguments)} {result}")
        return {pattern(seed, 100)} if result == 100 else set()

    def endure(self):
        stored = read_tree(self.reference)
        folders = sorted(path.name for path in self.reference.iterdir() if path.is_dir())
        allowed = self.chance.sample(folders, min(len(folders), self.chance.randrange(3)))
        self.history.append(f"allow only {allowed}")
        self.fault.allow_only(*allowed)
        for _ in range(STEPS_PER_FAULT):
            self.operate()
        acknowledged = contents(read_tree(self.reference))
        self.try_flush()
        for _ in range(STEPS_PER_FAULT // 4):
            acknowledged |= self.operate_harmlessly()
        if self.chance.random() < 0.5:
            self.history.append("kill the worker")
            self.rig.kill_worker()
        self.history.append("lift the refusal")
        self.fault.lift()
        assert self.try_flush() or "was undone" in self.history[-1]
        self.rig.refresh()
        found = contents(read_tree(self.rig.mnt))
        assert not [len(data) for data in acknowledged - found], "these were lost"
        assert not [len(data) for data in found - acknowledged - contents(stored)], "these came from nowhere"
        shutil.rmtree(self.reference)
        run("cp", "-a", self.rig.mnt, self.reference)


class FullColdRun(FaultyRun):
    def __init__(self, rig, seed):
        self.fault = Filling(rig)
        super().__init__(rig, seed)

    def endure(self):
        self.history.append("fill the cold tier")
        self.fault.fill(spare=self.chance.choice([0, 20_000]))
        for _ in range(STEPS_PER_FAULT):
            self.operate()
        if self.try_flush():
            assert_tree(self.rig.cold.tree(), read_tree(self.reference))
        self.compare()
        self.history.append("make room")
        self.fault.lift()


class FullFlashRun(FaultyRun):
    errors = ("ENOSPC",)

    def __init__(self, rig, seed):
        self.fault = FillingFlash(rig)
        super().__init__(rig, seed)

    def operate(self):
        """A write that fails may have been made in part, so that one file is taken as it now is."""
        state = self.chance.getstate()
        super().operate()
        failed = self.history[-1].endswith("ENOSPC")
        if failed or self.history[-1].startswith("store("):
            self.chance.setstate(state)
            name = [value for value in self.chooser.operation()[1] if isinstance(value, model.Name)][-1]
            if (self.rig / name).is_file() and (failed or self.store_was_undone()):
                stored = read_directly(self.rig / name)
                wait_for(lambda: (self.rig / name).read_bytes() == stored, "the kernel to drop its pages")
                (self.reference / name).write_bytes(stored)

    def store_was_undone(self):
        """munmap() cannot fail, so it is a flush that tells of a cold file that got no room."""
        result = self.rig.flush(expect=None)
        assert not result.returncode or "changes to a mapping" in result.stderr, result.stderr
        return result.returncode != 0

    def endure(self):
        self.history.append("fill the flash disk")
        self.fault.fill(spare=self.chance.choice([0, MIB]))
        for _ in range(STEPS_PER_FAULT // 2):
            self.operate()
        self.flush()
        self.history.append("make room")
        self.fault.lift()


@pytest.mark.timeout(120 + STEPS // 10)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [RefusedRun, FullColdRun, FullFlashRun])
def test_nothing_is_lost_or_left_stuck_by_a_fault(rig, kind, seed):
    seed = random.getrandbits(32) if seed == "random" else int(seed)
    trial = kind(rig, seed)
    try:
        trial.go(STEPS // 20)
    except BaseException:
        print(*trial.history, sep="\n")
        print(f"To repeat: TIERFS_MODEL_SEEDS={seed} TIERFS_MODEL_STEPS={STEPS}")
        raise
