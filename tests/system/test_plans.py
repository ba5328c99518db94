"""Plans: the command, the plan file, and the Python package."""

import errno
import fcntl
import os
import pickle
import struct
import subprocess
import sys
import warnings
from collections import namedtuple
from contextlib import ExitStack, suppress

import pytest

from support import (KIB, MIB, NOBODY, REPOSITORY, Link, as_user, assert_same, cached_bytes, dataset,
                     fails_with, opened, pattern, run, wait_for)
from test_page_cache import forget, need_to_forget
from test_prefetch import shuffled

PACKAGE = REPOSITORY / "tools/python"
sys.path.append(str(PACKAGE))

import tierfs  # noqa: E402

pytestmark = pytest.mark.no_prefetch
once = pytest.mark.once
SIZE = 8 * KIB
NAME = ".tierfs-plan"
SPOOL_HEAD, SPOOL_HEAD_BYTES = struct.Struct("=4x?c26xQ"), 4096  # From prefetch/spool.h.
Saved = namedtuple("Saved", "closed entries_read")


def lines(paths):
    return "".join(f"{path}\n" for path in paths)


def plan(rig, paths, where=None, **options):
    return rig.tierfs("plan", where or rig.mnt, input=lines(paths), **options)


def read(rig, tree, names):
    for name in names:
        assert_same((rig / name).read_bytes(), tree[name], name)


def fetched(rig):
    return rig.tier("cold")["read_bytes"]


def wait_plans(rig, **wanted):
    wait_for(lambda: wanted.items() <= rig.peek()["plans"].items(), f"plans to show {wanted}")


def wait_fetched(rig, at_least):
    wait_for(lambda: fetched(rig) >= at_least, f"{at_least} bytes to be fetched")


def saved_plans(rig):
    """What the next worker would find. A close and a plan's progress are saved after the call returns."""
    found = []
    for path in (rig.hot / "index/tierfs.plans").iterdir():
        with suppress(FileNotFoundError):
            spool = path.read_bytes()
            closed, separator, mark = SPOOL_HEAD.unpack_from(spool)
            found.append(Saved(closed, spool.count(separator, SPOOL_HEAD_BYTES, SPOOL_HEAD_BYTES + mark)))
    return found


def wait_progress_saved(rig, entries):
    wait_for(lambda: saved_plans(rig)[0].entries_read >= entries, "the plan's progress to be saved")


def test_a_plan_stays_a_bounded_way_ahead_and_fetches_each_missing_file_once(rig):
    size = 256 * KIB
    tree = dataset("d", 160, size)
    rig.mount(tree, hot=40 * size, warm=None, memory="64MiB")
    read(rig, tree, shuffled(tree))
    wait_for(lambda: rig.peek()["buffer_bytes"] == 0, "the first epoch to be stored")
    before, written = fetched(rig), rig.flash("written_bytes")
    cold = {name for name, tier in rig.tiers().items() if tier == "cold"}

    order = shuffled(tree, 1)
    plan(rig, [rig / name for name in order])
    wait_plans(rig, staged_files=48)  # 12 MiB, which is three sixteenths of the memory.
    wait_fetched(rig, before + len(cold & set(order[:48])) * size)
    assert rig.peek()["buffer_bytes"] <= 12 * MIB
    for number, name in enumerate(order):  # A reader that overtook the plan could have a file fetched twice.
        wait_for(lambda: rig.peek()["plans"]["staged_files"] > number, "the plan to stay ahead")
        read(rig, tree, [name])
    wait_plans(rig, active=0, opens=len(tree))
    rig.wait_status(buffer_bytes=0)
    assert fetched(rig) - before == len(cold) * size
    assert rig.flash("written_bytes") == written
    assert not list((rig.hot / "index/tierfs.plans").iterdir())


@once
def test_staged_files_need_no_cold_tier_and_get_a_place_only_when_read(rig):
    tree = dataset("d", 20, SIZE) | {"d/large": pattern("large", 3 * MIB + 5), "d/empty": b""}
    rig.mount(tree, refresh="never")
    rig.wait_scanned()
    plan(rig, tree)
    wait_fetched(rig, sum(map(len, tree.values())))
    assert rig.flash("used_bytes") == 0
    requests = rig.tier("cold")["requests"]
    read(rig, tree, tree)
    wait_for(lambda: set(rig.tiers().values()) == {"hot"}, "the files to be stored")
    assert rig.tier("cold")["requests"] == requests


@once
def test_local_files_are_read_into_the_page_cache(rig):
    need_to_forget(rig)
    tree = dataset("d", 4, 10 * MIB)
    rig.mount(tree)
    rig.promote()
    forget(rig.copies("hot"))
    assert cached_bytes(rig.copies("hot")) == 0
    plan(rig, sorted(tree)[:2])
    wait_for(lambda: 19 * MIB < cached_bytes(rig.copies("hot")) <= 20 * MIB, "two files to be cached")


@once
def test_a_plan_and_its_writer_carry_on_in_the_next_worker(rig):
    tree = dataset("d", 90, SIZE)
    rig.mount(tree, hot=4096, warm=None)
    order = shuffled(tree)
    with open(rig / NAME, "wb", buffering=0) as file:
        file.write(lines(order[:60]).encode())
        wait_fetched(rig, 60 * SIZE)
        read(rig, tree, order[:32])
        wait_plans(rig, opens=32)
        wait_progress_saved(rig, 16)
        rig.kill_worker()
        wait_fetched(rig, 28 * SIZE)
        file.write(lines(order[60:]).encode())
    wait_fetched(rig, (len(tree) - saved_plans(rig)[0].entries_read) * SIZE)
    read(rig, tree, order[32:])
    wait_plans(rig, opens=58)
    assert fetched(rig) <= (58 + 16) * SIZE  # Progress is saved every 16 reads.

    plan(rig, order)
    rig.remount()
    assert rig.peek()["plans"]["active"] == 0 and not list((rig.hot / "index/tierfs.plans").iterdir())


@once
def test_a_plan_reaches_only_what_its_author_may_read(rig):
    sizes = {name: KIB << n for n, name in enumerate(
        ["open", "secret", "shut/inside", "team", "not-for-team", "blind/known"])}
    rig.share_binary()
    rig.mount({name: bytes(size) for name, size in sizes.items()}
              | {"to-secret": Link("secret"), "to-shut": Link(str(rig / "shut")), "loop": Link("loop")})
    modes = {"secret": 0o600, "shut": 0o744, "team": 0o640, "not-for-team": 0o604, "blind": 0o711}
    for name, mode in modes.items():
        os.chown(rig / name, 0, 4242 if "team" in name else 0)
        os.chmod(rig / name, mode)
    paths = [*sizes, "to-secret", "to-shut/inside", "shut/../open", "blind/../shut/inside", "loop", "missing",
             "../cold/secret", rig / "secret"]
    member = as_user(NOBODY) | {"extra_groups": [4242]}
    run("tee", rig / NAME, input=lines(paths), **member)
    wait_plans(rig, skipped_paths=len(paths) - 3, staged_files=3)
    wait_for(lambda: fetched(rig) == sizes["open"] + sizes["team"] + sizes["blind/known"], "three fetches")
    run("tee", rig / "shut" / NAME, input="inside\n", expect=1, **member)
    assert "Permission denied" in plan(rig, ["secret"], expect=1, **member).stderr

    plan(rig, ["to-secret", "to-shut/inside"])
    wait_plans(rig, staged_files=5)


@once
def test_a_read_only_view_of_one_dataset_takes_plans(rig):
    tree = dataset("sets/d", 8, SIZE)
    rig.share_binary()
    rig.mount(tree)
    view = rig.root / "view"
    view.mkdir()
    run("mount", "--bind", "-o", "ro", rig / "sets/d", view)
    try:
        paths = [view / name.removeprefix("sets/d/") for name in tree]
        plan(rig, paths[:4], view, **as_user(NOBODY))
        assert tierfs.plan(paths[4:])
        wait_fetched(rig, 8 * SIZE)
    finally:
        run("umount", view)


@once
def test_the_plan_file_is_unlisted_and_takes_lists_as_people_save_them(rig):
    tree = {f"d/{name}": pattern(name, SIZE) for name in ["a", "b c", "é", "x", "new\nline", "last"]}
    rig.mount(tree)
    path = rig / "d" / NAME
    with open(path, "wb", buffering=0) as file:
        for piece in "\ufeffa\r\n\r\n./b", " c\r\n", "z" * 50_000 + "x\n", f"{rig.mnt}/d/é\n../d/last":
            file.write(piece.encode())
    path.write_bytes(b"new\nline\0")
    wait_plans(rig, staged_files=5, skipped_paths=1)

    assert NAME not in os.listdir(rig / "d") and path.read_bytes() == b""
    for change in path.unlink, lambda: path.chmod(0o600), lambda: os.setxattr(path, "user.a", b""):
        with fails_with(errno.ENOENT, errno.EPERM, errno.EOPNOTSUPP):
            change()
    with opened(path) as fd, fails_with(errno.EINVAL):
        fcntl.ioctl(fd, tierfs._plan._ADD, bytearray(b"x" * 8192))
    rig.flush()
    assert {name for name in rig.cold.tree() if name != "d"} == set(tree)


@once
def test_the_command_takes_any_spelling_and_names_what_it_leaves_out(rig):
    tree = dataset("d", 8, SIZE, classes=2)
    rig.mount(tree)
    names = sorted(tree)
    (rig.root / "link").symlink_to(rig / "d")
    linked = rig.root / "link" / names[1].removeprefix("d/")
    result = plan(rig, ["\ufeff" + names[0] + "\r", "", linked, "nothing", __file__, "d"])
    assert "input:4: left out 'nothing': No such file" in result.stderr and "planned 2 reads" in result.stderr
    assert "not in this mount" in result.stderr and "not a regular file" in result.stderr
    plan(rig, [os.path.basename(names[2])], cwd=rig / "d/c0")
    plan(rig, [rig / names[4]], rig / "d/c0")
    rig.tierfs("plan", "--null", rig.mnt, input=f"{names[5]}\0{names[6]}")
    wait_plans(rig, staged_files=6, skipped_paths=0)

    assert "names no file" in plan(rig, ["path,label"], expect=1).stderr
    assert "input:2: a NUL byte" in plan(rig, [names[7], "a\0b"], expect=1).stderr
    assert "input:1: this is too long" in plan(rig, ["x" * MIB], expect=1).stderr
    assert "not in a tierfs mount" in plan(rig, names, rig.root, expect=1).stderr
    wait_plans(rig, active=4)


@once
def test_limits_on_plans(rig):
    rig.mount({"f": b"f"})
    for _ in range(40):  # Those that are closed and unread make way.
        (rig / NAME).write_text("f\n")
    with ExitStack() as stack:
        wait_for(lambda: rig.peek()["plans"]["active"] == 32, "the oldest plans to go")
        wait_for(lambda: all(saved.closed for saved in saved_plans(rig)), "the rest to be closed")
        fds = [stack.enter_context(opened(rig / NAME, os.O_WRONLY)) for _ in range(32)]
        assert "too many plans" in plan(rig, ["f"], expect=1).stderr
        with pytest.warns(RuntimeWarning, match="refused a plan"):
            assert list(tierfs.PlannedSampler(range(1), [rig / "f"])) == [0]
        run("tee", rig / NAME, input="f\n", **as_user(NOBODY))

        with fails_with(errno.EFBIG):
            for _ in range(257):
                os.write(fds[0], b"f\n" * (MIB // 2))
        fcntl.ioctl(fds[0], tierfs._plan._CANCEL)
        os.write(fds[1], b"f\n")
        with fails_with(errno.EPIPE):
            os.write(fds[0], b"f\n")


@once
def test_a_spent_egress_budget_stops_staging_but_not_reads(rig):
    tree = dataset("d", 8, SIZE)
    rig.mount(tree, sections={"limits": {"daily_egress": 3 * SIZE}})
    (rig / NAME).write_text(lines([*tree] * 8 + ["missing"]))
    wait_plans(rig, skipped_paths=1)  # By now it has been through the first few.
    wait_fetched(rig, 2 * SIZE)
    assert fetched(rig) <= 3 * SIZE and rig.peek()["buffer_bytes"] <= 3 * SIZE
    read(rig, tree, tree)


@once
def test_two_jobs_on_one_dataset_each_move_their_own_plan(rig):
    tree = dataset("d", 100, SIZE)
    rig.mount(tree)
    first, second = shuffled(tree, 1), shuffled(tree, 2)
    plan(rig, first)
    plan(rig, second)
    wait_plans(rig, staged_files=200)
    read(rig, tree, first)
    wait_plans(rig, opens=100)
    assert rig.peek()["plans"]["active"] >= 1
    read(rig, tree, second)
    wait_plans(rig, active=0, opens=200)


@once
def test_plans_share_their_room(rig):
    size = 256 * KIB
    rig.mount({f"{rank}/{n}": bytes(size) for rank in range(4) for n in range(50)}, memory="64MiB")
    for rank in range(4):
        plan(rig, [f"{rank}/{n}" for n in range(50)])
        if rank == 0:
            wait_fetched(rig, 12 * MIB)
    wait_for(lambda: rig.peek()["plans"]["staged_files"] >= 48 + 3 * 12, "each plan to have its share")
    wait_for(lambda: rig.peek()["buffer_bytes"] <= 20 * MIB, "the first plan to give room back")


class Endless:
    drawn = 0

    def __iter__(self):
        while True:
            self.drawn += 1
            yield self.drawn % 10

    def state_dict(self):
        return {"drawn": self.drawn}


def test_the_wrapper_does_nothing_off_a_mount(tmp_path):
    sampler = Endless()
    wrapped = tierfs.PlannedSampler(sampler, [tmp_path / str(n) for n in range(10)])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [n for n, _ in zip(wrapped, range(2))] == [1, 2] and wrapped.drawn == 3
        assert not tierfs.plan([tmp_path / "f"]) and not tierfs.plan([])
    assert not list(tmp_path.iterdir()) and wrapped.state_dict() == {"drawn": 3}
    copy = pickle.loads(pickle.dumps(tierfs.PlannedSampler([[0, 1], [2]], ["a", "b", "c"])))
    assert (list(copy), len(copy)) == ([[0, 1], [2]], 2)
    with pytest.raises(TypeError, match="gives no path for 0"):
        list(tierfs.PlannedSampler([0], [7]))


@once
def test_the_wrapper_plans_a_bounded_way_ahead_and_cancels_when_dropped(rig):
    tree = dataset("d", 20, SIZE)
    rig.mount(tree)
    names, sampler = sorted(tree), Endless()
    items = iter(tierfs.PlannedSampler(sampler, lambda n: (rig / names[n], 7, rig / names[n + 10]), ahead=4))
    assert next(items) == 1 and sampler.drawn == 1
    wait_fetched(rig, 10 * SIZE)
    del items
    wait_plans(rig, active=0)
    rig.wait_status(buffer_bytes=0)


TORCH = """
import json, os, sys, pathlib, time, tierfs
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

def staged():
    return json.loads(os.getxattr(sys.argv[1], "system.tierfs.status"))["plans"]["staged_files"]

class Files:
    samples = [(str(path), 0) for path in sorted(pathlib.Path(sys.argv[1]).glob("*/*"))]
    def __len__(self): return len(self.samples)
    def __getitem__(self, index):
        while staged() < len(self) * (epoch + 1):  # A read that beat its lookup would not be counted.
            time.sleep(0.02)
        return index, len(pathlib.Path(self.samples[index][0]).read_bytes())

files = Files()
inner = DistributedSampler(files, num_replicas=1, rank=0)
sampler = tierfs.PlannedSampler(inner, files.samples)
batches = tierfs.PlannedSampler(BatchSampler(inner, 8, False), files.samples)
orders = []
for epoch, options in enumerate([{"sampler": sampler, "batch_size": 8}, {"batch_sampler": batches}]):
    sampler.set_epoch(epoch)
    loader = DataLoader(files, num_workers=2, **options)
    orders.append([int(index) for indices, _ in loader for index in indices])
    assert orders[-1] == list(inner) and len(loader) == 8
assert orders[0] != orders[1]
"""


@once
def test_the_wrapper_in_a_pytorch_loader(rig):
    rig.mount(dataset("d", 64, SIZE))
    subprocess.run([sys.executable, "-B", "-c", TORCH, rig / "d"], env={"PYTHONPATH": PACKAGE}, check=True)
    plans = rig.peek()["plans"]
    assert plans["skipped_paths"] == 0 and plans["opens"] >= 100  # An epoch's last may seem opened twice.
