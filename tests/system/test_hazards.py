"""More ways for write-back to leave the cold tier with less than it had, or than a flush promised."""

import contextlib
import ctypes
import mmap
import os

import pytest

from disks import FlashDisk, block
from faults import add_proxy
from rig import KERNEL_HAS_PASSTHROUGH, NEVER, paused
from support import (
    CHUNK, DIRECTORY, assert_same, assert_tree, libc, opened, pattern, read_tree, wait_for,
    write_synced,
)


def attempts(rig, path):
    return sum(entry["attempts"] for entry in rig.peek()["failing"] if entry["path"] == path)


@pytest.mark.once
@pytest.mark.parametrize("how", ["link-and-unlink", "out-of-a-renamed-tree"])
def test_a_delete_still_waits_when_the_new_file_changes_its_name(rig, how):
    rig.mount({"ckpt1": b"one", "new": DIRECTORY, "work": DIRECTORY}, writeback_delay=NEVER)
    unblock = block(rig, "new")
    write_synced(rig / "work/tmp", b"two")
    (rig / "ckpt1").unlink()
    if how == "link-and-unlink":
        os.link(rig / "work/tmp", rig / "new/ckpt2")
        (rig / "work/tmp").unlink()
    else:
        (rig / "work").rename(rig / "done")
        (rig / "done/tmp").rename(rig / "new/ckpt2")
    rig.remount(writeback_delay="1ms")
    wait_for(lambda: attempts(rig, "new/ckpt2") >= 3, "a third attempt")
    assert rig.cold.read("ckpt1") == b"one"
    unblock()
    rig.flush()
    assert (rig.cold.read("ckpt1"), rig.cold.read("new/ckpt2")) == (None, b"two")


@pytest.mark.once
@pytest.mark.parametrize("how", ["mapped", "synced"])
def test_a_delete_waits_for_a_file_that_is_saved_but_still_in_use(rig, how):
    if how == "mapped" and not KERNEL_HAS_PASSTHROUGH:
        pytest.skip("without passthrough, a mapping keeps its handle")
    rig.mount({"ckpt1": b"one"})
    with contextlib.ExitStack() as in_use:
        with opened(rig / "ckpt2", os.O_RDWR | os.O_CREAT) as fd:
            os.write(fd, b"two")
            if how == "synced":
                os.fsync(fd)
                in_use.callback(os.close, os.dup(fd))
            else:  # Python's own mmap would keep a descriptor.
                libc.mmap.restype = ctypes.c_void_p
                address = libc.mmap(None, 3, mmap.PROT_WRITE, mmap.MAP_SHARED, fd, ctypes.c_long(0))
                in_use.callback(libc.munmap, ctypes.c_void_p(address), 3)
        if how == "mapped":
            rig.wait_closed()  # Only the close says that it is saved.
        (rig / "ckpt1").unlink()
        wait_for(lambda: rig.cold.read("ckpt1") is None, "the delete")
        assert rig.cold.read("ckpt2") == b"two"


@pytest.mark.once
def test_rotating_a_log_does_not_destroy_what_was_flushed_of_it(rig):
    def cold_has_the_flushed_bytes():
        def walk():
            with contextlib.suppress(FileNotFoundError):  # Private files may go during the walk.
                return read_tree(rig.cold.path)
        return b"flushed\n" in wait_for(walk, "a whole walk").values()

    rig.mount()
    with opened(rig / "log", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"flushed\n")
        rig.flush()
        (rig / "log").rename(rig / "log.1")
        (rig / "log").write_bytes(b"next\n")
        wait_for(lambda: rig.cold.read("log") == b"next\n", "the new log")
        assert cold_has_the_flushed_bytes()
        os.write(fd, b"last\n")
    rig.flush()
    assert_tree(rig.cold.tree(), {"log": b"next\n", "log.1": b"flushed\nlast\n"})
    wait_for(lambda: not cold_has_the_flushed_bytes(), "the held copy to go")


@pytest.mark.once
def test_giving_up_a_new_checkpoint_brings_back_the_one_it_replaced(rig):
    rig.index = rig.root / "index"
    kept = {"ckpt1": b"one", "step1/weights": b"weights"}
    rig.mount(kept | {"junk": b"junk"}, writeback_delay=NEVER)
    (rig / "junk").unlink()
    write_synced(rig / "ckpt2", b"two")
    (rig / "ckpt1").unlink()
    (rig / "step1/weights").unlink()
    (rig / "step1").rmdir()
    rig.umount()
    rig.wipe("hot")
    rig.mount(flags=["--discard-unflushed"])
    rig.flush()
    assert_tree(rig.cold.tree(), kept)
    assert_tree(read_tree(rig.mnt), kept)


@pytest.mark.once
@pytest.mark.parametrize("damage", ["rotten", "short"])
def test_a_copy_damaged_while_it_waited_does_not_replace_the_cold_file(rig, damage):
    rig.mount({"d/f": b"good and old"})
    unblock = block(rig, "d")
    write_synced(rig / "d/f", b"good and new")
    wait_for(lambda: attempts(rig, "d/f"), "a first attempt")
    [copy] = rig.copies("hot")
    copy.write_bytes(b"evil and new" if damage == "rotten" else b"good")
    rig.remount()
    unblock()
    assert "damaged" in rig.flush(timeout="10s", expect=1).stderr
    assert "d/f" in rig.tierfs("scrub", rig.mnt, expect=1).stdout
    assert rig.cold.read("d/f") == b"good and old"
    (rig / "d/f").unlink()
    write_synced(rig / "d/f", b"again")
    rig.flush()
    assert rig.cold.read("d/f") == b"again"


@pytest.mark.once
@pytest.mark.parametrize("before", [{"f": b"old"}, {}], ids=["replaced", "new"])
def test_the_power_fails_just_after_an_upload(rig, before):
    disk = FlashDisk(rig)
    data = pattern("new", CHUNK)
    rig.mount(before | {"other": b""})
    rig.wait_scanned()
    (rig / "f").write_bytes(data)
    wait_for(lambda: rig.cold.read("f") == data, "the upload")
    disk.cut_power()
    disk.reboot()
    rig.mount()
    rig.flush(timeout="10s")
    assert_same(rig.cold.read("f"), data, "cold")
    assert_same((rig / "f").read_bytes(), data)


@pytest.mark.s3_only
def test_a_flush_waits_for_an_older_file_renamed_over_an_upload(rig, proxy):
    front = add_proxy(rig)  # It takes the whole upload, while the paused one keeps back the reply.
    rig.mount(writeback_delay=NEVER, refresh="never")
    (rig / "first").touch()  # The first upload also probes the server.
    rig.wait_closed()
    rig.flush()
    (rig / "latest").write_bytes(b"one")
    (rig / "tmp").write_bytes(b"two")
    rig.wait_closed()
    rig.wait_scanned()
    front.counters(reset=True)
    with paused(proxy.process.pid):
        flush = rig.spawn(rig.binary, "flush", rig / "latest")
        wait_for(lambda: front.counters()["bytes_up"] == len(b"one"), "the upload")
        (rig / "tmp").rename(rig / "latest")
    assert flush.wait() == 0
    assert rig.cold.read("latest") == b"two"


@pytest.mark.s3_only
def test_a_flush_follows_a_file_that_is_renamed_away(rig, proxy):
    rig.mount({"from/x": b"x", "to/x": b"x"}, writeback_delay=NEVER)
    (rig / "from/f").write_bytes(b"f")
    rig.wait_closed()
    proxy.inject("503", match=r"^PUT \S*/from/f ")
    flush = rig.spawn(rig.binary, "flush", rig / "from")
    wait_for(lambda: proxy.counters()["faults"], "the upload")
    (rig / "from/f").rename(rig / "to/f")
    assert flush.wait() == 0
    assert rig.cold.read("to/f") == b"f"
