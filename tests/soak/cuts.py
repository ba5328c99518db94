"""One job that takes every durable step, with the power cut or the daemon killed at each crash point."""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from cold import S3Cold
from disks import ROOMY, Disk, cut_power, reboot
from rig import BINARY, NEVER, is_running, is_stopped
from support import CHUNK, assert_same, assert_tree, pattern, read_tree, records, wait_for, write_tree

# The points that the job must pass. It stops at any others that it meets, too.
NAMES = set("""
    chunks.dropped chunks.punched chunks.synced directory.appended directory.extended directory.journaled
    directory.displaced directory.exchanged directory.staged fetch.recorded fetch.written fsync.data
    fsync.index hold.copied move.copied move.relocated recover.done recover.unflushed remove.ready remove.sent
    rename.expanded request.committed sync.tiers trash.synced upload.ready upload.recorded upload.sent
    tree.begun tree.rekeyed tree.rekeying directory.renamed
    write.created write.marked write.sealed""".split())
ONLY_DIRECTORY = ("directory.", "tree.")

LOG = b"one\n" * (2 * CHUNK + 1)  # Long enough to be appended to in the cold tier.
DB = pattern("db", CHUNK + 1)
TOKENS = pattern("tokens", 3 * CHUNK)  # Its quota has room for two chunks.
OLD = {
    "kept": records("kept", 2 * CHUNK + 1), "ckpt": b"old checkpoint", "a/f": b"f", "log": LOG,
    "draft": b"old draft", "left": b"left", "right": b"right", "stale": b"stale",
    "db": DB, "unchanged": DB, "cut": DB,
    "tokens": TOKENS,
}
NEW = pattern("new", CHUNK + 1)
FINAL = {
    "kept": OLD["kept"], "ckpt": NEW, "b/f": b"f", "log": LOG + b"two\n", "draft": NEW,
    "left": b"right", "right": b"left", "db": DB[:5] + b"page" + DB[9:], "unchanged": DB, "cut": DB[:9],
    "tokens": TOKENS,
}
# Each `echo` records a promise that the mount has made by then.
STEPS = """
    order promote --to warm mnt/kept; order promote mnt/kept; order demote --to warm mnt/kept
    order promote --partial mnt/tokens; order demote --to warm mnt/tokens
    order promote --partial mnt/tokens; order demote mnt/tokens; order promote --partial mnt/tokens
    cp new mnt/ckpt.tmp; sync mnt/ckpt.tmp; mv mnt/ckpt.tmp mnt/ckpt; sync mnt; echo ckpt
    printf 'two\\n' >> mnt/log; sync mnt/log; echo log
    exec 3<> mnt/db 4<> mnt/unchanged; dd bs=5 count=1 <&3 > seen; dd bs=5 count=1 <&4 > seen
    printf page >&3; sync mnt/db; echo db; exec 3>&-
    truncate --size 9 mnt/cut; sync mnt/cut; echo cut
    cp new mnt/scratch; rm mnt/scratch mnt/stale
    mv mnt/a mnt/b; mv mnt/left mnt/spare; mv mnt/right mnt/left; mv mnt/spare mnt/right; sync mnt; echo moved
    order flush mnt/left; cp new mnt/draft
    order flush mnt; echo flushed; exec 4>&-
    order demote mnt/kept mnt/log
    "$0" umount mnt"""
# Between them, these move every file that is on flash by then, flushed or not.
DRAINS = """order drain hot/h mnt; order drain second/hot mnt; order drain --undo hot/h mnt
    order drain third/hot mnt; order drain --undo second/hot mnt; order drain second/warm mnt"""
# Short of an unmount, only the timer empties the trash, and each kill forgets what was in it.
TRASH = "until grep -q 'crash point trash.synced' log; do cp new mnt/scratch; rm mnt/scratch; done"
LAYOUTS = [["index", "hot", "warm", "cold"], ["hot", "cold"], ["hot", "second", "third", "cold"]]
SETTINGS = {"memory": "64MiB", "writeback_delay": NEVER, "sections": {
    "warm": {"compress": "auto"}, "rule tokens": {"match": "tokens", "hot_quota": "2M"}}}


def need_crash_points():
    if b"TIERFS_CRASH_AT" not in BINARY.read_bytes():
        pytest.skip("needs a build with -Dcrash_points=true")


def stop(child):
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


class Sweep:
    """`parts` get a disk each, and the rest share the hot tier's. With no disks, a crash is SIGKILL.
    The parts "second" and "third" each give both tiers another drive."""

    def __init__(self, rig, parts):
        self.rig, self.crashes = rig, 0
        self.on_s3 = isinstance(rig.cold, S3Cold)
        self.names = {name for name in NAMES if not (self.on_s3 and name.startswith(ONLY_DIRECTORY))}
        self.disks = [Disk(rig, part, ROOMY) for part in parts if not (self.on_s3 and part == "cold")]
        if parts:
            rig.warm = rig.root / ("warm" if "warm" in parts else "hot") / "w"
            rig.hot = rig.root / "hot/h"
            rig.index = rig.root / "index" if "index" in parts else None
        self.steps = STEPS
        if more := [part for part in parts if part in ("second", "third")]:
            rig.drives = {tier: [getattr(rig, tier), *(rig.root / part / tier for part in more)]
                          for tier in ("hot", "warm")}
            self.steps = STEPS.replace("echo log", f"echo log; {DRAINS}")
            self.names.add("spill.copied")
        self.log, self.promises, self.passed = (rig.root / name for name in ["log", "promises", "passed"])
        self.settings = SETTINGS | {"log": self.log}
        write_tree(rig.root, {"new": NEW})

    def _reset(self):
        rig = self.rig
        drives = [*rig.directories("hot"), *rig.directories("warm")]
        for folder in filter(None, [None if self.on_s3 else rig.cold.path, *drives, rig.index]):
            for path in list(folder.glob("*")):
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
        if self.on_s3:
            for name in {key.split("/")[0] for key in rig.cold.keys()}:
                rig.cold.remove(name)
        rig.cold.put(OLD)
        for disk in self.disks:
            disk.sync()

    def _start(self, switch, steps, order='order() { "$0" "$@" >&2; }'):
        rig = self.rig
        mount = shlex.join(map(str, [*rig.mount_wrapper, rig.binary, *rig.mount_arguments(**self.settings)]))
        self.log.write_text("")
        with open(self.promises, "w") as promises, open(self.log, "a") as log:
            return rig.spawn("sh", "-ec", f"{order}; {switch} {mount}; {steps}", rig.binary, cwd=rig.root,
                             stdout=promises, stderr=log)

    def _points(self):
        return [line.split()[-1] for line in self.log.read_text().splitlines() if ": crash point " in line]

    def _crash(self, switch, steps):
        """Runs the job to its first crash point, which it returns, or to its end. Then crashes."""
        job = self._start(switch, steps)
        wait_for(lambda: job.poll() is not None or self._points(), "a crash point", timeout=90)
        assert job.poll() in (None, 0), self.log.read_text()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGSTOP)  # Or it would go on in the bare mount point.
        cut_power(self.rig, self.disks)
        stop(job)
        if self.disks:
            reboot(self.rig, self.disks)
        self.crashes += 1
        point = next(iter(self._points()), None)
        print(f"{len(self.disks)} disks, crash {self.crashes}: {switch}, at {point}")
        return point

    def _check(self, promises):
        rig = self.rig
        cold = rig.cold.tree()
        if "flushed" in promises:
            assert_tree(cold, FINAL)
        for name in "kept", "ckpt", "log", "draft", "db", "unchanged", "cut":
            assert cold[name] in (OLD[name], FINAL[name]), f"the cold {name} is torn"
        assert b"f" in (cold.get("a/f"), cold.get("b/f"))

        rig.mount(**self.settings)
        tree = read_tree(rig.mnt)
        assert_same(tree["tokens"], TOKENS, "tokens")
        for name in "kept", "ckpt", "log", "db", "unchanged", "cut":
            if name in promises or tree[name] != OLD[name]:
                assert_same(tree[name], FINAL[name], name)
        if "flushed" in promises:
            assert_tree(tree, FINAL)
        # A kill may stop `cp` halfway. After a power cut, such bytes must not replace the old ones.
        assert tree["draft"] in (OLD["draft"], NEW) or (not self.disks and NEW.startswith(tree["draft"]))
        assert [tree[name] for name in ["a/f", "b/f"] if name in tree] == [b"f"]
        swapped = sorted(tree[name] for name in ["left", "right", "spare"] if name in tree)
        assert swapped == [b"left", b"right"]
        if "moved" in promises:
            assert (tree["b/f"], tree["left"], tree["right"]) == (b"f", b"right", b"left")
        rig.flush()
        assert_tree(rig.cold.tree(), tree)
        rig.umount()

    def _round(self, switch, recoveries=lambda point: 0):
        """Returns the points that it crashed at: the job's, then those of recoveries that crash in turn."""
        self._reset()
        points = [self._crash(switch, self.steps)]
        promises = self.promises.read_text().split()
        points += [self._crash(f"TIERFS_CRASH_AT={nth + 1}", "") for nth in range(recoveries(points[0]))]
        try:
            self._check(promises)
        finally:
            print(self.log.read_text())
        return points

    def at_each_name(self):
        self.passed.mkdir()
        names = set()
        while None not in names:
            names.update(self._round(f"TIERFS_CRASH_ONCE={self.passed}",
                                     lambda at: 2 * (at in ("fsync.data", "fsync.index"))))
        return names

    def at_every_step(self):
        for nth in itertools.count(1):
            if not self._round(f"TIERFS_CRASH_AT={nth}", lambda _: 2 * (nth % 5 == 0))[0]:
                return

    def replacing_the_worker(self):
        """The job runs once, and sees no error. Only orders have to be given again."""
        self._reset()
        self.passed.mkdir()
        (self.passed / "recover.done").touch()  # Not while mounting.
        steps = f"rm {self.passed}/*; {self.steps}".replace('"$0" umount mnt', TRASH)
        order = 'order() { until "$0" "$@"; do :; done >&2; }'
        job = self._start(f"TIERFS_CRASH_ONCE={self.passed}", steps, order)
        for kills in itertools.count():
            wait_for(lambda: job.poll() is not None or len(self._points()) > kills, "a crash point")
            if job.poll() is not None:
                break
            worker = wait_for(lambda: next(filter(is_stopped, self.rig.processes()), None), "it to stop")
            os.kill(worker, signal.SIGKILL)
            wait_for(lambda: not is_running(worker), "it to die")
        assert job.returncode == 0, self.log.read_text()
        names = set(self._points())
        self.rig.kill()
        self._check(self.promises.read_text().split())
        return names


def run(make_rig, least):
    """Sweeps every step with SIGKILL and with three layouts of disks, until there have been enough cuts."""
    def sweep(parts):
        with make_rig() as rig:
            made = Sweep(rig, parts)
            made.at_every_step()
            return made.crashes

    need_crash_points()
    with ThreadPoolExecutor() as pool:
        kills, cuts = pool.submit(sweep, []), 0
        while cuts < least:
            cuts += sum(pool.map(sweep, LAYOUTS))
        return {"power_cuts": cuts, "sigkills": kills.result()}
