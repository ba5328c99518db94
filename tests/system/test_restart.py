"""The worker is replaced under a live mount, on purpose or not."""

import contextlib
import errno
import mmap
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import descriptors
from cuts import NAMES, need_crash_points
from disks import Disk, bind
from rig import BINARY, KERNEL_RESENDS, NEVER, is_running, is_stopped, send_signal
from support import (
    CHUNK, EXCHANGE, NOREPLACE, Link, Repeating, assert_same, assert_tree, fails_with, opened, pattern,
    read_tree, rename2, run, wait_for,
)

DATA = pattern("data", 3 * CHUNK)


def restart(rig):
    rig.expected_restarts += 1
    rig.tierfs("restart", rig.mnt)


@pytest.mark.directory_only
@pytest.mark.parametrize("replace", [restart, lambda rig: rig.kill_worker()], ids=["restart", "sigkill"])
@pytest.mark.short_kernel_run
def test_whatever_is_open_carries_on(rig, replace):
    names = {f"{n:0200}" for n in range(400)}
    rig.mount({"cold": DATA, "mapped": DATA, "unlinked": DATA} | {f"d/{name}": b"" for name in names})
    bind(rig / "d", rig.root / "view")
    os.mkfifo(rig / "fifo")
    with contextlib.ExitStack() as stack:
        cold, unlinked = (stack.enter_context(opened(rig / name)) for name in ["cold", "unlinked"])
        scratch = stack.enter_context(opened(rig / "scratch", os.O_RDWR | os.O_CREAT))
        fifo = stack.enter_context(opened(rig / "fifo", os.O_RDWR))  # The daemon hears of no such open.
        with opened(rig / "mapped", os.O_RDWR) as fd:
            mapping = stack.enter_context(mmap.mmap(fd, 0))
        stream = stack.enter_context(os.scandir(rig.root / "view"))
        listed = [next(stream).name]
        os.write(scratch, b"before ")
        mapping[:1] = b"<"
        for name in "unlinked", "scratch", "fifo":
            (rig / name).unlink()

        for _ in range(2):
            replace(rig)
        os.write(scratch, b"after")
        mapping[-1:] = b">"
        assert os.pread(scratch, 99, 0) == b"before after"
        assert os.fstat(fifo).st_nlink == 0
        for fd in cold, unlinked:
            assert_same(os.pread(fd, 4 * CHUNK, 0), DATA)
        assert sorted(listed + [entry.name for entry in stream]) == sorted(names)
    run("umount", rig.root / "view")
    rig.wait_closed()
    rig.flush("mapped")
    assert_same(rig.cold.read("mapped"), b"<" + DATA[1:-1] + b">")
    rig.demote("cold")
    rig.demote("mapped")
    wait_for(lambda: not rig.copies("hot"), "the unlinked files to be freed")


def mount_dying_after_each_change(rig, tree):
    """Returns a loop that kills the worker between each commit and its reply."""
    need_crash_points()
    passed = rig.root / "passed"
    passed.mkdir()
    for name in NAMES - {"request.committed"} | {"backup.written"}:
        (passed / name).touch()
    rig.environment["TIERFS_CRASH_ONCE"] = str(passed)
    rig.mount(tree, writeback_delay=NEVER)
    supervisor = rig.peek()["supervisor_pid"]

    def kill_if_stopped():
        with open(f"/proc/{supervisor}/task/{supervisor}/children") as children:
            stopped = list(filter(is_stopped, map(int, children.read().split())))
        for worker in stopped:
            (passed / "request.committed").unlink(missing_ok=True)
            rig.expected_restarts += 1
            os.kill(worker, signal.SIGKILL)
            wait_for(lambda: not is_running(worker), "the worker to die")
        time.sleep(0.01)

    return Repeating(kill_if_stopped)


@pytest.mark.once
@pytest.mark.skipif(not KERNEL_RESENDS, reason="sending requests again needs Linux 6.9")
def test_a_resent_change_takes_effect_once(rig):
    changes = [
        lambda: os.mkdir(rig / "d"),
        lambda: os.close(os.open(rig / "d/new", os.O_WRONLY | os.O_CREAT | os.O_EXCL)),
        lambda: os.symlink("a", rig / "symlink"),
        lambda: os.link(rig / "a", rig / "link"),
        lambda: rename2(rig / "a", rig / "b", EXCHANGE),
        lambda: rename2(rig / "b", rig / "c", NOREPLACE),
        lambda: os.setxattr(rig / "a", "user.x", b"x", os.XATTR_CREATE),
        lambda: os.removexattr(rig / "a", "user.x"),
        lambda: os.unlink(rig / "d/new"),
        lambda: os.rmdir(rig / "d"),
    ]
    with mount_dying_after_each_change(rig, {"a": b"a", "b": b"b"}):
        for change in changes:
            change()
    assert rig.expected_restarts == len(changes)
    rig.wait_closed()
    del rig.environment["TIERFS_CRASH_ONCE"]
    rig.remount()
    assert_tree(read_tree(rig.mnt), {"a": b"b", "c": b"a", "link": b"a", "symlink": Link("a")})
    assert (rig / "c").stat().st_nlink == 2


@pytest.mark.once
def test_without_resend_a_request_fails_and_its_change_shows(rig):
    rig.environment["TIERFS_NO_RESEND"] = "1"
    with mount_dying_after_each_change(rig, {"old": b"old", "gone": b""}), opened(rig / "old") as fd:
        rig.wait_scanned()
        assert not rig.peek()["resend"] and not (rig / "d").exists() and not (rig / "new").exists()
        for change, names in [(os.mkdir, ["d"]), (os.rename, ["old", "new"]), (os.unlink, ["gone"])]:
            with fails_with(errno.ECONNABORTED):
                change(*(rig / name for name in names))
        wait_for(lambda: [(rig / name).exists() for name in ["d", "new", "old", "gone"]] == [1, 1, 0, 0],
                 "the kernel to drop what it had cached")
        assert os.read(fd, 9) == b"old"


@pytest.mark.s3_only
@pytest.mark.parametrize("resend", [True, False], ids=["resend", "no-resend"])
def test_a_restart_while_a_read_waits_for_the_cold_tier(rig, proxy, resend):
    if not resend:
        need_crash_points()
        rig.environment["TIERFS_NO_RESEND"] = "1"
    rig.mount({"f": b"f"})
    rig.wait_scanned()
    proxy.set(fault_rate=1, faults=["delay"], fault_match="GET [^ ]*/f ", fault_limit=1, delay_s=1)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((rig / "f").read_bytes)
        wait_for(lambda: proxy.counters()["faults"], "the read to wait")
        restart(rig)
        assert reading.result() == b"f"


@pytest.mark.once
def test_a_restart_picks_up_a_new_binary_unless_it_fails(rig):
    rig.binary = rig.root / "installed"
    rig.binary.symlink_to(BINARY)
    rig.mount({"f": b"f"}, stall_timeout="2s")

    def install(program):
        rig.binary.unlink()
        rig.binary.symlink_to(program)
        rig.expected_restarts += 1
        return run(BINARY, "restart", rig.mnt, env=rig.environment, expect=None)

    assert "old one carries on" in install(shutil.which("false")).stderr
    assert (rig / "f").read_bytes() == b"f" and rig.peek()["old_program"]
    upgrade = shutil.copy(BINARY, rig.root / "upgrade")
    assert install(upgrade).returncode == 0
    assert os.readlink(f"/proc/{rig.peek()['pid']}/exe") == str(upgrade)


@pytest.mark.once
def test_a_hung_worker_is_replaced(rig):
    rig.mount({"f": b"f"}, stall_timeout="400ms")
    rig.expected_restarts = 1
    worker = rig.peek()["pid"]
    os.kill(worker, signal.SIGSTOP)
    wait_for(lambda: is_stopped(worker) or not is_running(worker), "the worker to take no more requests")
    assert (rig / "f").read_bytes() == b"f"
    wait_for(lambda: "has been hung" in rig.log(), "the log to say so")


@pytest.mark.once
def test_a_crash_loop_ends_in_a_clean_unmount(rig):
    rig.mount(writeback_delay=NEVER, stall_timeout="400ms")
    (rig / "f").write_bytes(b"unflushed")
    supervisor = rig.peek()["supervisor_pid"]
    for _ in range(8):
        worker = rig.peek()["pid"]
        os.kill(worker, signal.SIGXCPU)  # Fatal, and no sanitizer reports it.
        wait_for(lambda: not is_running(worker), "the worker to die")
    wait_for(lambda: not is_running(supervisor), "the supervisor to give up")
    assert not rig.is_mounted() and "8 workers in a row have failed" in rig.log()
    rig.mount(stall_timeout=NEVER)
    assert (rig / "f").read_bytes() == b"unflushed"


@pytest.mark.once
def test_a_restart_without_the_cold_disk(rig):
    disk = Disk(rig, "cold")
    rig.mount({"local": b"local", "remote": b"remote"})
    rig.promote("local")
    disk.sync()
    disk.detach()
    restart(rig)
    assert not rig.tier("cold")["healthy"] and (rig / "local").read_bytes() == b"local"
    (rig / "new").write_bytes(b"new")
    rig.flush(timeout="300ms", expect=1)
    rig.refresh(expect=1)
    assert not os.listdir(disk.path)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((rig / "remote").read_bytes)
        disk.attach()
        assert reading.result() == b"remote"
    rig.flush()
    assert_tree(rig.cold.tree(), {"local": b"local", "remote": b"remote", "new": b"new"})


@pytest.mark.once
def test_a_restart_without_the_index_does_not_make_up_another(rig):
    rig.index = rig.root / "index"
    rig.mount({"f": b"f"}, stall_timeout="1s", log=rig.root / "log")
    rig.index.rename(rig.root / "away")
    send_signal([rig.peek()["pid"]], signal.SIGKILL)
    wait_for(lambda: "is gone; is its disk mounted?" in (rig.root / "log").read_text(), "a refusal")
    (rig.root / "away").rename(rig.index)
    rig.expected_restarts = 1
    assert (rig / "f").read_bytes() == b"f"


@pytest.mark.directory_only
def test_more_open_files_than_the_daemon_has_descriptors(rig):
    descriptors.run(rig, 1500)
