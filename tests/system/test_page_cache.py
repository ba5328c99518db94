"""What the daemon serves is cached once, and small files are served while they are in memory."""

import mmap
import os
from pathlib import Path

import pytest

from support import MIB, assert_same, cached_bytes, opened, pattern, read_range, records, run, wait_for

pytestmark = pytest.mark.once


def need_to_forget(rig):
    if run("findmnt", "-n", "-o", "FSTYPE", "--target", rig.root).stdout.split()[-1] == "tmpfs":
        pytest.skip("tmpfs cannot drop a file from the page cache")


@pytest.fixture
def rig(rig):
    need_to_forget(rig)
    return rig


@pytest.fixture
def served(rig):
    rig.passthrough = False
    return rig


def forget(paths):
    for path in paths:
        with opened(path) as fd:
            os.fsync(fd)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def test_reads_from_the_disk_leave_the_copies_uncached(served):
    sizes = [1, 4095, 4096, 110_000, 3 * MIB + 17]
    tree = {f"d/{size}": pattern(size, size) for size in sizes}
    served.mount(tree)
    served.promote()
    forget(served.copies("hot"))
    for name, data in tree.items():
        assert_same((served / name).read_bytes(), data)
    assert cached_bytes(served.copies("hot")) == 0
    assert cached_bytes(served / name for name in tree) > sum(sizes) / 2  # The kernel may reclaim some.

    name = f"d/{sizes[-1]}"
    with opened(served / name, os.O_RDONLY | os.O_DIRECT) as fd:
        assert_same(os.pread(fd, 1001, 4097), tree[name][4097:5098])


@pytest.mark.short_kernel_run
def test_a_stream_is_spliced_and_leaves_little_behind(served):
    data = pattern("f", MIB + 1) * 48
    served.mount({"f": data})
    served.promote()
    [copy] = served.copies("hot")
    forget([copy])
    assert_same((served / "f").read_bytes(), data)
    assert cached_bytes([copy]) < len(data) / 2
    worker = Path(f"/proc/{served.peek()['pid']}")
    assert int((worker / "io").read_text().split()[1]) < 1.5 * len(data), "only the fetch should have read it"

    forget([served / "f"])
    with opened(served / "f") as fd:  # A copy that turns out short gives no early end (I5).
        assert_same(os.pread(fd, MIB, 0), data[:MIB])
        os.truncate(copy, 20 * MIB + 5000)
        assert_same(os.pread(fd, len(data), 0), data)


def test_bytes_that_were_fetched_or_written_do_not_stay_cached_twice(served):
    tree = {"small": pattern(1, 110_000), "large": records(2, 6 * MIB)}
    served.mount(tree)
    tree["written"] = pattern(3, 3 * MIB)
    (served / "written").write_bytes(tree["written"])
    for name, data in tree.items():
        assert_same(read_range(served / name, 0, len(data)), data)
    wait_for(lambda: set(served.tiers().values()) == {"hot"}, "the files to be stored")
    wait_for(lambda: cached_bytes(served.copies("hot")) == 0, "the copies' pages to be dropped", timeout=60)


def test_small_files_are_served_only_while_they_are_in_memory(rig):
    tree = {f"d/{n}": pattern(n, 5000) for n in range(320)}
    rig.mount(tree)
    if not rig.status()["passthrough"]:
        pytest.skip("there is no other path to choose without passthrough")
    rig.promote()

    def served_bytes_of_an_epoch():
        before = rig.tier("hot")["read_bytes"]
        for name, data in tree.items():
            assert_same((rig / name).read_bytes(), data)
        return rig.tier("hot")["read_bytes"] - before

    wait_for(served_bytes_of_an_epoch, "the daemon to serve them")
    wait_for(lambda: served_bytes_of_an_epoch() == 0, "the kernel to have them all")
    with opened(rig / "d/1", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        assert_same(mapping[:], tree["d/1"])
        mapping[:] = tree["d/1"] = pattern(1000, 5000)
        assert_same((rig / "d/1").read_bytes(), tree["d/1"])
    served_bytes_of_an_epoch()

    forget([*rig.copies("hot"), *(rig / name for name in tree)])
    assert 0 < served_bytes_of_an_epoch() < 100 * 5000
