"""Nodes that save to the same names or directories take account of each other's files (I11)."""

import contextlib
import errno
import os
import shutil
import time
from pathlib import Path

import pytest

import ranks
from rig import NEVER
from support import (
    CHUNK, DIRECTORY, assert_tree, at_once, fails_with, opened, pattern, read_tree, run, wait_for,
    wait_next_second, write_tree,
)
from users import ALICE
from views import mount_all, save


def remove_and_save(path, data):
    known = path.exists()
    path.unlink(missing_ok=True)
    with open(path, "xb" if known else "wb") as file:
        file.write(data)


def end_turn(node):
    """A file that seems open is flushed as a snapshot and stays queued, so the next save would conflict."""
    node.wait_closed()
    node.flush()


CHECKPOINT_JOB = """
import os, sys, time
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2,))
path = os.path.join(sys.argv[1 + rank], "runs/ckpt")
whole = torch.arange(1 << 19, dtype=torch.float32)
dcp.save({"w": DTensor.from_local(whole.chunk(2)[rank].clone(), mesh, [Shard(0)])}, checkpoint_id=path)
time.sleep(6)
loaded = {"w": torch.zeros_like(whole)}
dcp.load(loaded, checkpoint_id=path)
assert torch.equal(loaded["w"], whole)
dist.destroy_process_group()
"""


@pytest.mark.s3_only
@pytest.mark.skipif(not ranks.PYTHON.exists(), reason=ranks.MISSING)
def test_torch_loads_a_checkpoint_that_two_nodes_saved(rig, make_nodes):
    rig.mount_defaults.clear()
    nodes = mount_all(make_nodes(ranks.RANKS), {"runs": DIRECTORY})
    (rig.root / "job.py").write_text(CHECKPOINT_JOB)
    run(*ranks.torchrun(rig.root / "job.py", *(node.mnt for node in nodes)), timeout=110)
    assert sorted(rig.cold.tree().keys() - {"runs", "runs/ckpt"}) == [
        f"runs/ckpt/{name}" for name in (".metadata", "__0_0.distcp", "__1_0.distcp")]


@pytest.mark.s3_only
def test_shards_from_two_nodes_load_six_seconds_later(rig, make_nodes):
    """As torch.distributed.checkpoint saves, twice to one place."""
    rig.mount_defaults.clear()
    nodes = mount_all(make_nodes(2), {"runs": DIRECTORY})
    for step in range(2):
        saved = {f"__{rank}_0.distcp": pattern((step, rank), CHUNK) for rank in range(2)}

        def save_shard(rank):
            (nodes[rank] / "runs/ckpt").mkdir(exist_ok=True)
            (nodes[rank] / "runs/ckpt/.metadata").exists()
            (nodes[rank] / f"runs/ckpt/__{rank}_0.distcp").write_bytes(saved[f"__{rank}_0.distcp"])

        at_once(save_shard, range(2))
        saved[".metadata"] = b"step %d" % step
        save(nodes[0] / "runs/ckpt/.metadata", saved[".metadata"])
        time.sleep(6)
        for node in nodes:
            assert_tree({name: (node / "runs/ckpt" / name).read_bytes() for name in reversed(saved)}, saved)
    assert [node.peek()["conflicts"] for node in nodes] == [0, 0]


@pytest.mark.parametrize("write", [save, Path.write_bytes, remove_and_save], ids=["rename", "in-place", "rm"])
def test_the_later_save_has_the_name(make_nodes, write):
    nodes = mount_all(make_nodes(2), {"run": DIRECTORY}, writeback_delay=NEVER)
    assert not any((node / "run/last.pt").exists() for node in nodes)
    for turn in range(12):
        write(nodes[turn % 2] / "run/last.pt", b"turn %d" % turn)
        end_turn(nodes[turn % 2])
        assert_tree(nodes[0].cold.tree(), {"run/last.pt": b"turn %d" % turn})


def test_a_rotation_keeps_the_other_nodes_save(make_nodes):
    nodes = mount_all(make_nodes(2), {"last.pt": b"0"}, writeback_delay=NEVER)
    for node in nodes:
        read_tree(node.mnt)
    for turn in range(1, 5):
        node, wanted = nodes[turn % 2], {"last.pt": b"%d" % turn, "before.pt": b"%d" % (turn - 1)}
        (node / "last.pt").rename(node / "before.pt")
        save(node / "last.pt", wanted["last.pt"])
        assert_tree(read_tree(node.mnt), wanted)
        end_turn(node)
        assert_tree(node.cold.tree(), wanted)


@pytest.mark.once
def test_a_rename_spares_a_file_that_is_new_in_a_sticky_directory(rig):
    mount_all([rig], {"tmp": DIRECTORY}, writeback_delay=NEVER)
    (rig / "tmp").chmod(0o1777)
    rig.flush()
    with contextlib.ExitStack() as undo:
        (rig / "tmp/mine").write_bytes(b"mine")
        os.chown(rig / "tmp/mine", ALICE, ALICE)
        assert not (rig / "tmp/last.pt").exists()
        time.sleep(0.1)
        rig.cold.put({"tmp/last.pt": b"theirs"})
        os.seteuid(ALICE)
        undo.callback(os.seteuid, 0)
        with fails_with(errno.EPERM):
            (rig / "tmp/mine").rename(rig / "tmp/last.pt")
    rig.flush()
    assert_tree(rig.cold.tree(), {"tmp/mine": b"mine", "tmp/last.pt": b"theirs"})


def test_appends_in_turn_lose_nothing(make_nodes):
    nodes = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    for turn in range(6):
        with open(nodes[turn % 2] / "log", "ab") as file:
            file.write(b"%d" % turn)
        end_turn(nodes[turn % 2])
    assert_tree(nodes[0].cold.tree(), {"log": b"012345"})


def test_equal_bytes_never_conflict(make_nodes):
    large = pattern("large", 9 * CHUNK)
    nodes = mount_all(make_nodes(2), {"changed": b"old", "unread": b"moved"}, writeback_delay=NEVER)
    same = {"config": b"same", "_SUCCESS": b"", "changed": b"new", "large": large}
    for n, node in enumerate(nodes):
        write_tree(node.mnt, same | {"differs": b"node %d" % n})
        (node / "link").symlink_to("config")
    (nodes[0] / "moved").write_bytes(b"moved")
    (nodes[1] / "unread").rename(nodes[1] / "moved")
    for node in nodes:
        node.flush()
    cold = nodes[0].cold.tree()
    [lost] = [name for name in cold if ".conflict-" in name]
    assert (cold.pop("differs"), cold.pop(lost), cold.pop("link").target) == (b"node 0", b"node 1", "config")
    assert_tree(cold, same | {"moved": b"moved"})
    for node in nodes:
        node.refresh()
        node.demote()
        assert_tree(read_tree(node.mnt), node.cold.tree())


@pytest.mark.once
def test_equal_bytes_do_not_conflict_on_a_shared_path(make_nodes):
    rule = {"rule all": {"match": "**", "consistency": "shared"}}
    nodes = mount_all(make_nodes(2), {}, sections=rule)
    with open(nodes[0] / "config", "wb") as one, open(nodes[1] / "config", "wb") as other:
        one.write(b"same")
        other.write(b"same")
    for node in nodes:
        node.flush()
    assert_tree(nodes[0].cold.tree(), {"config": b"same"})


def test_a_renamed_directory_takes_other_nodes_files_along(make_nodes):
    one, other = mount_all(make_nodes(2), {"saving/a/changed": b"old", "saving/removed": b""})
    read_tree(one.mnt)
    theirs = {"shard": b"shard", "a/changed": b"new", "b/c/new": b"new"}
    write_tree(other / "saving", theirs)
    (other / "saving/removed").unlink()
    other.flush()
    (one / "saving").rename(one / "done")
    assert_tree(read_tree(one / "done"), theirs)
    one.flush()
    assert_tree(one.cold.tree(), {f"done/{name}": data for name, data in theirs.items()})


@pytest.mark.parametrize("flushed", [[], ["saving"]], ids=["neither", "the top"])
def test_a_directory_that_both_made_is_renamed_before_this_node_flushes(make_nodes, flushed):
    one, other = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    for name in flushed:
        (one / name).mkdir()
        one.flush()
    ours, theirs = {"0": b"0", "model/0": b"0", "own/0": b"0"}, {"1": b"1", "model/1": b"1"}
    write_tree(one / "saving", ours)
    write_tree(other / "saving", theirs)
    other.flush()
    (one / "saving").rename(one / "done")
    assert_tree(read_tree(one / "done"), ours | theirs)
    one.flush()
    assert_tree(one.cold.tree(), {f"done/{name}": data for name, data in (ours | theirs).items()})


def test_a_new_directory_takes_nothing_from_one_that_had_its_name(rig):
    rig.mount({"a/sub/f": b"f"}, scan=False, writeback_delay=NEVER)
    (rig / "a").rename(rig / "b")
    write_tree(rig.mnt, {"a/sub/g": b"g"})
    (rig / "a/sub").rename(rig / "c")
    rig.flush()
    for tree in rig.cold.tree(), read_tree(rig.mnt):
        assert_tree(tree, {"a": DIRECTORY, "b/sub/f": b"f", "c/g": b"g"})


def test_a_directory_that_another_node_removed_stays_away(make_nodes):
    one, other = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    write_tree(one / "run", {"step1/0": b"0", "step1/1": b"1", "log": b"log"})
    end_turn(one)
    other.refresh()
    read_tree(other.mnt)
    (other / "run/step1/1").unlink()
    shutil.rmtree(one / "run/step1")
    for node in one, other:
        node.flush()
    assert_tree(one.cold.tree(), {"run/log": b"log"})
    wait_for(lambda: os.listdir(other / "run") == ["log"], "the kernel to be told")


@pytest.mark.s3_only
@pytest.mark.parametrize("read", [False, True], ids=["listed", "read"])
def test_a_rename_spares_a_later_save_of_the_same_bytes(make_nodes, read):
    one, other = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    write_tree(other.mnt, {"last/config": b"same"})
    end_turn(other)
    one.refresh()
    if read:
        one.promote()
    (one / "last").rename(one / "before")
    wait_next_second()
    (other / "last/config").write_bytes(b"same")
    end_turn(other)
    one.flush()
    assert_tree(one.cold.tree(), {"before/config": b"same", "last/config": b"same"})
    wait_for(lambda: read_tree(one.mnt) == one.cold.tree(), "the kernel to be told")


def test_a_flush_tells_of_a_renamed_file_whose_bytes_another_node_replaced(make_nodes):
    one, other = mount_all(make_nodes(2), {"last.pt": b"first"}, writeback_delay=NEVER)
    (one / "last.pt").rename(one / "before.pt")
    save(other / "last.pt", b"second")
    end_turn(other)
    assert "before.pt is gone" in one.flush(expect=1).stderr
    one.flush()
    assert_tree(one.cold.tree(), {"last.pt": b"second"})


def test_a_directory_that_replaces_another_takes_other_nodes_files_along(make_nodes):
    one, other = mount_all(make_nodes(2), {"best/old": b"old"}, writeback_delay=NEVER)
    shards = [{f"{part}/{rank}": b"shard" for part in range(12)} for rank in range(2)]
    for node, shard in zip((one, other), shards):
        write_tree(node / "saving", shard)
        end_turn(node)
    shutil.rmtree(one / "best")
    (one / "saving").rename(one / "best")
    one.flush()
    assert_tree(one.cold.tree(), {f"best/{name}": data for name, data in (shards[0] | shards[1]).items()})


def test_an_append_follows_the_other_nodes_lines_while_a_reader_has_the_log(make_nodes):
    one, other = mount_all(make_nodes(2), {"log": b"1\n"}, writeback_delay=NEVER)
    one.promote()
    with opened(one / "log") as reader:
        assert os.read(reader, 10) == b"1\n"
        with open(other / "log", "ab") as file:
            file.write(b"from the other\n")
        end_turn(other)
        with opened(one / "log", os.O_WRONLY | os.O_APPEND) as fd:  # As >> does, with no fstat().
            os.write(fd, b"2\n")
    end_turn(one)
    assert_tree(one.cold.tree(), {"log": b"1\nfrom the other\n2\n"})


def test_a_chmod_holds_on_a_directory_that_both_made(make_nodes):
    one, other = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    for node in one, other:
        (node / "ckpt").mkdir()
        (node / "closed").mkdir(0o700 if node is one else 0o755)
    os.chown(one / "ckpt", -1, ALICE)
    (other / "ckpt").chmod(0o700)
    os.chown(other / "closed", -1, ALICE)
    for node in one, other:
        node.flush()
    for node in one, other:
        node.refresh()
        for seen in (node / "ckpt").stat(), (node / "closed").stat():
            assert (seen.st_mode & 0o777, seen.st_gid) == (0o700, ALICE)
