"""Nodes see each other's writes: in the background, and at once on paths with shared consistency."""

import contextlib
import errno
import os
import shutil
import stat
import time

import pytest

from rig import NEVER
from s3_proxy import error_reply
from support import (
    CHUNK, DIRECTORY, Link, assert_same, assert_tree, at_once, fails_with, opened, pattern, read_tree, run,
    wait_for, write_tree,
)

SHARED = {"rule runs": {"match": "runs/**", "consistency": "shared"}}


def mount_all(nodes, tree, sections=SHARED, **settings):
    nodes[0].cold.put(tree)
    at_once(lambda node: node.mount(sections=sections, writeback_delay=NEVER, **settings), nodes)
    for node in nodes:
        node.wait_scanned()
    return nodes


def test_a_checkpoint_in_shards_loads_on_a_third_node(make_nodes):
    *ranks, loader, _idle = nodes = mount_all(make_nodes(4), {"data/f": b"f"})
    assert not (loader / "runs").exists()
    expected = {"data/f": b"f"}
    for step in range(3):
        shards = {f"rank{n}/shard": pattern((step, n), 3 * CHUNK + n) for n in range(2)}

        def save(n):
            os.makedirs(ranks[n] / f"runs/a/saving/rank{n}", exist_ok=True)
            (ranks[n] / f"runs/a/saving/rank{n}/shard").write_bytes(shards[f"rank{n}/shard"])

        at_once(save, range(2))
        (ranks[0] / "runs/a/saving/.metadata").write_bytes(b"%d" % step)
        (ranks[0] / "runs/a/saving").rename(ranks[0] / f"runs/a/step{step}")
        saved = shards | {".metadata": b"%d" % step}
        expected |= {f"runs/a/step{step}/{name}": data for name, data in saved.items()}
        assert_tree(loader.cold.tree(), expected)
        for node in nodes:
            assert not (node / "runs/a/saving").exists()
        assert_tree(read_tree(loader / f"runs/a/step{step}"), saved)
    for node in nodes:
        node.flush()
        assert_tree(read_tree(node.mnt), expected)
        assert node.status()["conflicts"] == 0
    assert_tree(loader.cold.tree(), expected)
    assert ranks[1].tier("cold")["written_bytes"] == 3 * (3 * CHUNK + 1), "a shard was sent twice"


def test_close_to_open(make_nodes):
    one, other = mount_all(make_nodes(2), {"runs/f": b"first"})
    for turn in range(10):
        writer, reader = (one, other) if turn % 2 else (other, one)
        with open(writer / "runs/f", "ab" if turn % 3 else "wb") as file:
            file.write(b"turn %d" % turn)
        assert (reader / "runs/f").read_bytes() == (writer / "runs/f").read_bytes() == one.cold.read("runs/f")
        assert one.cold.read("runs/f").endswith(b"turn %d" % turn)
    assert os.listdir(one / "runs") == os.listdir(other / "runs") == ["f"]


def test_every_change_of_names_is_seen_at_once(make_nodes):
    one, other = mount_all(make_nodes(2), {"runs/f": b"f"})
    changes = [
        lambda: os.mkdir(one / "runs/d"),
        lambda: os.symlink("f", one / "runs/s"),
        lambda: os.link(one / "runs/f", one / "runs/d/g"),
        lambda: os.unlink(one / "runs/f"),
        lambda: os.mkdir(one / "runs/f"),
        lambda: os.truncate(one / "runs/d/g", 7),
        lambda: os.rename(one / "runs/d/g", one / "runs/g"),
        lambda: os.rmdir(one / "runs/d"),
        lambda: os.mknod(one / "runs/d", stat.S_IFREG | 0o644),
        lambda: write_tree(one.mnt, {"elsewhere/e": b"e"}) or os.rename(one / "elsewhere", one / "runs/in"),
    ]
    for change in changes:
        names = [*read_tree(one / "runs")]
        change()
        tree = read_tree(one / "runs")
        for name in {*names, *tree}:  # By lookup alone, and only then by listing.
            assert os.path.lexists(other / "runs" / name) == (name in tree), name
        assert_tree(read_tree(other / "runs"), tree)
    assert_tree(tree, {"s": Link("f"), "f": DIRECTORY, "g": b"f" + bytes(6), "d": b"", "in/e": b"e"})


@pytest.mark.once
def test_fsync_publishes_an_open_file(make_nodes):
    one, other = mount_all(make_nodes(2), {"runs": DIRECTORY})
    with opened(one / "runs/log", os.O_WRONLY | os.O_CREAT) as fd:
        for line in b"1", b"2", b"3":
            os.pwrite(fd, line, 0)
            os.fsync(fd)
            assert (other / "runs/log").read_bytes() == line
        os.fsync(fd)
        os.pwrite(fd, b"4", 0)
    assert (other / "runs/log").read_bytes() == b"4"
    one.flush()
    assert one.tier("cold")["written_bytes"] == 4


@pytest.mark.once
def test_a_directory_that_another_node_filled_is_not_empty(make_nodes):
    one, other = mount_all(make_nodes(2), {"runs/d": DIRECTORY, "runs/e": DIRECTORY, "runs/new": DIRECTORY})
    write_tree(other.mnt, {"runs/d/f": b"f", "runs/e/f": b"f"})
    with fails_with(errno.ENOTEMPTY):
        os.rmdir(one / "runs/d")
    with fails_with(errno.ENOTEMPTY):
        os.rename(one / "runs/new", one / "runs/e")
    shutil.rmtree(one / "runs/d")
    assert not (other / "runs/d").exists()


@pytest.mark.once
def test_a_job_can_enter_a_directory_that_was_just_found(make_nodes):
    one, other = mount_all(make_nodes(2), {})
    for n in range(10):
        os.makedirs(one / f"runs/{n}")
        assert run("pwd", "-P", cwd=other / f"runs/{n}").stdout == f"{other.mnt}/runs/{n}\n"


@pytest.mark.once
def test_a_pattern_for_some_files(make_nodes):
    rule = {"rule pt": {"match": "runs/**/*.pt", "consistency": "shared"}}
    one, other = mount_all(make_nodes(2), {}, rule)
    write_tree(one.mnt, {"runs/a/model.tmp": b"model", "runs/a/log": b"log"})
    os.rename(one / "runs/a/model.tmp", one / "runs/a/model.pt")
    assert_tree(read_tree(other.mnt), {"runs/a/model.pt": b"model"})
    (other / "runs/a/model.pt").write_bytes(b"newer")
    wait_for(lambda: (one / "runs/a/model.pt").read_bytes() == b"newer", "the kernel to drop the old name")


@pytest.mark.s3_only
def test_other_paths_ask_nothing_of_the_bucket(rig, proxy):
    mount_all([rig], {"data/a/f": b"f", "runs/r": b"r"}, backup_interval=0, refresh="never")
    read_tree(rig / "data")
    proxy.counters(reset=True)
    assert_tree(read_tree(rig / "data"), {"a/f": b"f"})
    (rig / "data/new").write_bytes(b"new")
    assert not (rig / "data/absent").exists() and proxy.counters()["requests"] == 0


@pytest.mark.s3_only
@pytest.mark.parametrize("fault", ["denied", "outage"])
def test_close_and_fsync_report_failure(rig, proxy, fault):
    rig.cold.settings["outage"] = "1s"
    mount_all([rig], {"runs/old": b"old", "data/f": b"f"})
    fd = os.open(rig / "runs/f", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"data")
    if fault == "denied":
        proxy.inject(error_reply(403, "AccessDenied"), "^PUT")
    else:
        proxy.set(outage=True)
    with fails_with(errno.EIO):
        os.fsync(fd)
    with fails_with(errno.EIO):
        os.close(fd)
    assert sorted(os.listdir(rig.mnt)) == ["data", "runs"]
    if fault == "outage":
        with fails_with(errno.EIO):
            os.stat(rig / "runs/old")
    proxy.heal()
    rig.flush()
    assert rig.cold.read("runs/f") == b"data"


@pytest.mark.once
def test_a_close_that_waits_survives_the_worker(rig):
    mount_all([rig], {"runs": DIRECTORY})
    data = pattern("shard", 2 * CHUNK)
    with opened(rig / "runs/f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, data[:CHUNK])
        os.fsync(fd)
        rig.kill_worker()
        os.write(fd, data[CHUNK:])
    assert_same(rig.cold.read("runs/f"), data)


def test_consistency_can_be_set_while_mounted(make_nodes):
    tree = {"runs/d/f": b"old", "runs/d/gone": b""}
    one, other = nodes = mount_all(make_nodes(2), tree, {}, refresh="never")
    for node in nodes:
        read_tree(node.mnt)
    with opened(other / "runs/d") as d:
        for node in nodes:
            node.tierfs("policy", "set", node.mnt, "rule.runs.match=runs/**", "rule.runs.consistency=shared")
        write_tree(one / "runs/d", {"f": b"longer", "new": b"new"})
        (one / "runs/d/gone").unlink()
        assert os.stat("f", dir_fd=d).st_size == 6 and not os.access("gone", os.F_OK, dir_fd=d)
    assert_tree(read_tree(other / "runs/d"), {"f": b"longer", "new": b"new"})

    message = one.tierfs("policy", "set", one.mnt, "rule.runs.min_size=1M", expect=1).stderr
    assert "by the path alone" in message
    one.tierfs("policy", "set", one.mnt, "rule.runs.consistency=local")
    (one / "runs/d/f").write_bytes(b"local")
    assert one.cold.read("runs/d/f") == b"longer"


@pytest.mark.once
def test_a_kernel_that_reports_no_more_closes_needs_a_remount(rig):
    rig.environment["TIERFS_ALWAYS_FLUSH"] = "1"
    mount_all([rig], {"f": b"f"}, {})
    (rig / "f").read_bytes()
    rig.kill_worker()
    rule = "rule.runs.match=runs/**", "rule.runs.consistency=shared"
    assert "mount again" in rig.tierfs("policy", "set", rig.mnt, *rule, expect=1).stderr


def test_an_interval_picks_up_outside_changes(rig):
    mount_all([rig], {"a/changed": b"old", "a/removed": b"old", "b/f": b"old"}, {}, refresh="1s")
    read_tree(rig.mnt)
    rig.cold.put({"a/changed": b"new", "c/d/added": b"new"})
    rig.cold.remove("a/removed")
    rig.cold.remove("b")
    done = rig.peek()["refreshes"]
    wait_for(lambda: rig.peek()["refreshes"] >= done + 2, "two passes")

    def agrees():
        with contextlib.suppress(FileNotFoundError):
            return read_tree(rig.mnt) == rig.cold.tree()
    wait_for(agrees, "the kernel to be told")


@pytest.mark.once
@pytest.mark.parametrize("mount_keys, rule", [
    ({"refresh": "never"}, {"match": "inbox/**", "refresh": "1s"}),
    ({"refresh": "1s"}, {"match": "/archive", "refresh": "never"}),
])
def test_a_rule_has_its_own_interval(rig, mount_keys, rule):
    mount_all([rig], {"inbox/d": DIRECTORY, "archive/d": DIRECTORY}, {"rule r": rule}, **mount_keys)
    rig.cold.put({"inbox/d/f": b"f", "archive/d/f": b"f"})
    wait_for(lambda: (rig / "inbox/d/f").exists(), "the refresh")
    done = rig.peek()["refreshes"]
    wait_for(lambda: rig.peek()["refreshes"] > done, "another pass")
    assert not (rig / "archive/d/f").exists()


@pytest.mark.s3_only
def test_refreshing_keeps_to_its_rate(rig, proxy):
    mount_all([rig], {f"d{n}/f": b"f" for n in range(30)}, {}, backup_interval=0)
    proxy.counters(reset=True)
    began = time.monotonic()
    rig.tierfs("policy", "set", rig.mnt, "mount.refresh=1s", "limits.refresh_rate=15")
    wait_for(lambda: rig.peek()["refreshes"], "a pass")
    assert 31 <= proxy.counters()["requests"] <= 15 * (time.monotonic() - began) + 1


def test_a_file_that_is_renamed_before_it_is_closed(make_nodes):
    """As safetensors saves."""
    one, other = mount_all(make_nodes(2), {"runs/model": b"old"})
    with opened(one / "runs/.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        os.write(fd, b"new model")
        os.rename(one / "runs/.tmp", one / "runs/model")
        assert_tree(read_tree(other / "runs"), {"model": b"new model"})
    os.rename(other / "runs/model", other / "runs/best")
    assert_tree(read_tree(one / "runs"), {"best": b"new model"})
    one.flush()
    assert_tree(one.cold.tree(), {"runs/best": b"new model"})
    assert one.tier("cold")["written_bytes"] == len(b"new model")
