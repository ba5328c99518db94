"""The Python package finds a sampler's order without touching the sampler, whatever that does."""

import itertools
import multiprocessing
import os
import random
import sys
import warnings
from pathlib import Path

import pytest

from support import REPOSITORY, run, wait_for

PACKAGE = REPOSITORY / "tools/python"
sys.path.append(str(PACKAGE))

import tierfs  # noqa: E402

pytestmark = pytest.mark.once
COUNT = 100


@pytest.fixture
def paths(rig):
    rig.mount({f"d/{n}": b"%d" % n for n in range(COUNT)})
    return [str(rig / f"d/{n}") for n in range(COUNT)]


@pytest.fixture
def planned(monkeypatch):
    """The samples that are put in plans."""
    samples = []
    monkeypatch.setattr(tierfs.Plan, "add", lambda _plan, path: samples.append(int(os.path.basename(path))))
    return samples


def python(script, *arguments):
    return run(sys.executable, "-B", "-c", script, *arguments, env={"PYTHONPATH": PACKAGE})


def counted_in_shared_memory(_file):
    counter = multiprocessing.RawValue("i")
    while counter.value < COUNT:
        counter.value += 1
        yield counter.value - 1


def read_from_an_open_file(file):
    file.write_bytes(bytes(range(COUNT)))
    with open(file, "rb", buffering=0) as source:
        while byte := source.read(1):
            yield byte[0]


def counted_in_a_file(file):
    file.write_text("0")
    while (count := int(file.read_text())) < COUNT:
        file.write_text(str(count + 1))
        yield count


@pytest.mark.parametrize("sampler", [counted_in_shared_memory, read_from_an_open_file, counted_in_a_file])
def test_a_sampler_with_state_outside_the_process_loses_no_sample(rig, paths, sampler):
    with pytest.warns(RuntimeWarning, match="cannot foresee"):
        assert list(tierfs.PlannedSampler(sampler(rig.root / "position"), paths)) == list(range(COUNT))


def test_a_sampler_may_share_a_generator_with_the_model(paths, planned):
    def epoch(wrap, dropout):
        random.seed(1)
        return [(sample, dropout()) for sample in wrap(random.randrange(COUNT) for _ in range(50))]

    def wrap(sampler):
        return tierfs.PlannedSampler(sampler, paths)

    assert epoch(wrap, int) == epoch(iter, int) == [(sample, 0) for sample in planned]
    with pytest.warns(RuntimeWarning, match="cannot foresee"):
        assert epoch(wrap, random.random) == epoch(iter, random.random)


def test_an_endless_sampler_is_planned_exactly_by_forks_that_do_not_linger(paths, planned, monkeypatch):
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(fork()) or forks[-1])
    monkeypatch.setattr(tierfs._forecast, "_BUFFER_BYTES", 16384)
    chance = random.Random(1)
    batches = iter(tierfs.PlannedSampler(iter(lambda: chance.sample(range(COUNT), 8), None), paths, ahead=64))
    drawn = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        while len(forks) < 3:
            drawn += next(batches)
            wait_for(lambda: os.waitid(os.P_PID, forks[-1], os.WEXITED | os.WNOHANG | os.WNOWAIT), "its exit")
        drawn += itertools.chain(*itertools.islice(batches, 100))
    assert planned[:len(drawn)] == drawn and 48 <= len(planned) - len(drawn) <= 64
    del batches
    assert not [pid for pid in forks if Path(f"/proc/{pid}").exists()]


def test_an_error_in_the_sampler_comes_where_it_would_without_a_plan(paths):
    drawn = []
    with pytest.raises(ZeroDivisionError):
        for sample in tierfs.PlannedSampler((6 // n for n in (3, 2, 1, 0)), paths):
            drawn.append(sample)
    assert drawn == [2, 3, 6]


def test_an_epoch_that_is_unfinished_at_exit_ends_quietly(rig, paths):
    script = ("import itertools, sys, tierfs\n"
              "epoch = iter(tierfs.PlannedSampler(itertools.cycle(range(50)), sys.argv[1:]))\n"
              "print(next(epoch))")
    result = python(script, *paths)
    assert (result.stdout, result.stderr) == ("0\n", "")
    wait_for(lambda: not rig.peek()["plans"]["active"], "the plan to be cancelled")


LOADERS = """
import copy, gc, os, pickle, sys, pytest, tierfs, torch
from torch.utils import data

paths, planned = sys.argv[1:], []
tierfs.Plan.add = lambda _plan, path: planned.append(int(os.path.basename(path)))

def check(loader):
    planned.clear()
    read = [int(sample) for batch in loader for sample in batch.reshape(-1)]
    assert read and planned == read, (planned, read)

whole = data.Subset(torch.arange(len(paths)), range(len(paths)))
part = data.random_split(data.random_split(whole, [80, 20])[0], [50, 30])[0]
check(tierfs.plan_loader(data.DataLoader(part, 8, shuffle=True), paths))
check(tierfs.plan_loader(data.DataLoader(part, 8, shuffle=True), [paths[n] for n in part]))
check(tierfs.plan_loader(data.DataLoader(whole, None, shuffle=True), lambda n: paths[n], ahead=1))
check(data.DataLoader(whole, None, sampler=data.BatchSampler(data.RandomSampler(whole), 8, False)))
check(data.DataLoader(whole, batch_sampler=torch.randperm(len(paths)).split(8)))
assert b"_Mark" not in pickle.dumps(whole) and len(copy.deepcopy(whole)) == len(paths)

once = data.DataLoader(whole, batch_sampler=(iter(range(n, n + 2)) for n in (0, 2)))
assert [batch.tolist() for batch in once] == [[0, 1], [2, 3]]

numbers = list(range(len(paths)))
tierfs.plan_loader(data.DataLoader(numbers), paths)
gc.collect()
check(data.DataLoader(numbers, 8, shuffle=True))

planned.clear()
assert len(list(data.DataLoader(list(numbers)))) == len(paths) and not planned

with pytest.raises(TypeError, match="takes a PyTorch DataLoader, not a range"):
    tierfs.plan_loader(range(3), paths)
with pytest.raises(TypeError, match="call tierfs.plan"):
    tierfs.plan_loader(data.DataLoader(data.ChainDataset([])), paths)
with pytest.raises(ValueError, match="ahead must be at least 1"):
    tierfs.plan_loader(data.DataLoader(whole), paths, ahead=0)
"""


def test_each_shape_of_loader_is_planned_as_it_reads(paths):
    assert python(LOADERS, *paths).stderr == ""
