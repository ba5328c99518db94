"""Two nodes change one path, and neither loses what the other has not seen."""

import os
import threading

import pytest

from rig import NEVER
from s3_proxy import error_reply, whole_reply
from support import (
    DIRECTORY, EXCHANGE, NOREPLACE, assert_tree, at_once, pattern, read_tree, rename2, wait_for, write_tree,
)
from test_nodes import mount_all

WRITES = 1000
PATHS = 25
CONTESTED = {f"d/f{path}": b"" for path in range(PATHS)}
NO_VERSION = '"0{32}"'


def race(nodes, rounds, write):
    """Each write adds a line to what its node saw there. So a line is lost only if a version was overwritten
    unseen. Returns the lines, all of which were flushed."""
    barrier = threading.Barrier(len(nodes))

    def take_part(n):
        lines = []
        for turn in range(rounds):
            for path in range(PATHS):
                lines.append(b"node %d turn %d path %d" % (n, turn, path))
                write(nodes[n] / f"d/f{path}", lines[-1] + b"\n", n)
            barrier.wait(60)
            nodes[n].flush()
            barrier.wait(60)
        return lines

    return {line for lines in at_once(take_part, range(len(nodes))) for line in lines}


def append(path, line, _n):
    with open(path, "ab") as file:
        file.write(line)


def assert_all_kept_and_agreed(nodes, lines):
    for node in nodes:
        node.flush()
    cold = nodes[0].cold.tree()
    kept = {line for data in cold.values() if isinstance(data, bytes) for line in data.splitlines()}
    assert not lines - kept
    losers = [name for name in cold if ".conflict-" in name]
    print(f"{len(lines)} writes, {len(losers)} conflicts")
    assert losers and sum(node.status()["conflicts"] for node in nodes) == len(losers)
    for node in nodes:
        node.refresh()
        assert_tree(read_tree(node.mnt), cold)


@pytest.mark.timeout(300)
def test_racing_writes_lose_nothing(make_nodes):
    nodes = mount_all(make_nodes(4), CONTESTED, {})
    for node in nodes[:2]:
        node.promote()
    lines = race(nodes[:2], WRITES // PATHS // 2, append)
    assert len(lines) == WRITES
    assert_all_kept_and_agreed(nodes, lines)


def test_racing_renames_onto_a_shared_path_lose_nothing(make_nodes):
    nodes = mount_all(make_nodes(2), CONTESTED, {"rule d": {"match": "/d", "consistency": "shared"}})
    barrier = threading.Barrier(2)

    def publish(path, line, n):
        path = path.with_name(line.decode().partition("turn ")[2].strip())
        fresh = path.with_name(f"fresh{n}")
        fresh.write_bytes(line)
        barrier.wait(60)
        try:
            rename2(fresh, path, NOREPLACE)
        except FileExistsError:
            os.rename(fresh, f"{path} late")

    assert_all_kept_and_agreed(nodes, race(nodes, 2, publish))


@pytest.mark.parametrize("change", ["remove", "rename", "rename over", "remove tree"])
def test_a_stale_node_spares_a_newer_object(make_nodes, change):
    """Its change waits to be written back while the other's arrives."""
    stale, other = make_nodes(2)
    stale.mount({"d/f": b"old", "e": b"e"}, writeback_delay=NEVER)
    other.mount()
    stale.promote()
    if change == "rename":
        os.rename(stale / "d/f", stale / "g")
    elif change == "rename over":
        os.rename(stale / "e", stale / "d/f")
    else:
        os.unlink(stale / "d/f")
    if change == "remove tree":
        os.rmdir(stale / "d")
    (other / "d/f").write_bytes(b"newer")
    other.flush()
    stale.flush()
    cold = stale.cold.tree()
    assert cold["d/f"] == b"newer" and b"e" in cold.values()
    assert (cold.get("g") == b"old") == (change == "rename")
    for node in stale, other:
        node.refresh()
        assert_tree(read_tree(node.mnt), cold)


@pytest.mark.s3_only
def test_a_delete_is_conditional_where_the_server_allows(rig, proxy):
    rig.mount({"f": b"f"})
    proxy.inject(error_reply(412, "PreconditionFailed"), '(?s)^DELETE.*if-match: ?"?0{32}')
    (rig / "first").write_bytes(b"The first write has the server probed.")
    rig.flush()
    proxy.inject(error_reply(503, "SlowDown"), "(?s)^DELETE \\S*/f .*if-match", limit=1)
    proxy.counters(reset=True)
    (rig / "f").unlink()
    rig.flush()
    assert proxy.counters()["faults"] == 1 and rig.cold.read("f") is None


@pytest.mark.s3_only
@pytest.mark.parametrize("server", ["as it is", "ignores a source's condition"])
def test_swapped_files_keep_their_bytes(rig, proxy, server):
    files = {f"f{n}": pattern(n, 1000 + n) for n in range(24)}
    rig.mount(files, writeback_delay=NEVER)
    if server != "as it is":
        done = whole_reply(200, "<CopyObjectResult><ETag>1</ETag></CopyObjectResult>")
        proxy.inject(done, f"x-amz-copy-source-if-match: ?{NO_VERSION}")
    for n in range(0, 24, 2):
        rename2(rig / f"f{n}", rig / f"f{n + 1}", EXCHANGE)
    rig.flush()
    assert_tree(rig.cold.tree(), {f"f{n}": files[f"f{n ^ 1}"] for n in range(24)})
    assert server == "as it is" or proxy.counters()["POST"] >= 2 * len(files), "copies were not checked"


@pytest.mark.s3_only
def test_a_tree_is_replaced_while_a_file_in_it_is_uploaded(rig, proxy):
    rig.mount({"d/kept": b"kept"})
    proxy.inject("delay", r"^PUT \S*/d/f ", limit=1, delay_s=2)
    write_tree(rig.mnt, {"d/f": b"f"})
    wait_for(lambda: proxy.counters()["faults"], "the upload")
    os.rename(rig / "d", rig / "e")
    os.mkdir(rig / "d")
    rig.flush()
    assert_tree(rig.cold.tree(), {"d": DIRECTORY, "e/kept": b"kept", "e/f": b"f"})
