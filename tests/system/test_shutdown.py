"""However a mount ends, it ends soon, and leaves nothing dead behind."""

import contextlib
import errno
import os
import signal
import subprocess

import pytest

from disks import Disk, FlashDisk
from rig import NEVER, is_running, mounts_under, send_signal
from support import assert_tree, fails_with, opened, read_tree, run, wait_for


def terminate(supervisor):
    send_signal([supervisor], signal.SIGTERM)


def wait_ended(rig, supervisor):
    wait_for(lambda: not is_running(supervisor), "the supervisor to exit")
    assert not rig.is_mounted() and not os.listdir(rig.mnt)


@pytest.mark.once
def test_umount_and_sigterm_in_any_order(rig):
    def umount(_):
        run("umount", rig.mnt, expect=None)

    expected = {}
    for steps in [umount], [terminate, terminate], [umount, terminate], [terminate, umount]:
        rig.mount(writeback_delay=NEVER)
        assert_tree(read_tree(rig.mnt), expected)
        expected[str(len(expected))] = b"unflushed"
        (rig / max(expected)).write_bytes(b"unflushed")
        supervisor = rig.peek()["supervisor_pid"]
        for step in steps:
            step(supervisor)
        wait_ended(rig, supervisor)
        assert not rig.processes()
    assert "error" not in rig.log()


@pytest.mark.once
def test_umount_warns_of_unflushed_data_or_waits_for_it(rig):
    rig.mount(writeback_delay=NEVER)
    (rig / "f").write_bytes(b"f")
    said = rig.tierfs("umount", "--no-flush", rig.mnt).stderr
    assert "1 unflushed file" in said and not rig.cold.tree()
    rig.mount()
    assert "unflushed" not in rig.tierfs("umount", "--flush", rig.mnt).stderr
    assert rig.cold.read("f") == b"f"


@pytest.mark.once
def test_a_signal_with_a_reader_is_still_a_clean_stop(rig):
    disk = FlashDisk(rig, size=128 << 20)
    rig.mount({"f": b"old", "held": b"held"}, writeback_delay=NEVER)
    (rig / "f").write_bytes(b"new")
    rig.wait_closed()
    supervisor = rig.peek()["supervisor_pid"]
    fd = os.open(rig / "held", os.O_RDONLY)
    send_signal([supervisor], signal.SIGQUIT)  # Or the cold tier would have the file anyway.
    wait_ended(rig, supervisor)
    with fails_with(errno.ENOTCONN):
        os.fstatvfs(fd)
    with contextlib.suppress(OSError):  # Before Linux 5.16, a close is a request too.
        os.close(fd)
    disk.cut_power()
    disk.reboot()
    rig.mount()
    assert_tree(read_tree(rig.mnt), {"f": b"new", "held": b"held"})


@pytest.mark.once
def test_sigterm_leaves_a_later_mount_at_the_same_place_alone(rig):
    rig.mount({"f": b"f"})
    supervisor = rig.peek()["supervisor_pid"]
    with opened(rig / "f"):
        run("umount", "--lazy", rig.mnt)
        run("mount", "-t", "tmpfs", "later", rig.mnt)
        terminate(supervisor)
        wait_for(lambda: not is_running(supervisor), "the supervisor to exit")
    assert mounts_under(rig.root) == {str(rig.mnt): "later"}
    run("umount", rig.mnt)


@pytest.mark.once
def test_sigterm_with_a_hung_worker(rig):
    rig.mount(stall_timeout="300ms")
    status = rig.peek()
    os.kill(status["pid"], signal.SIGSTOP)
    terminate(status["supervisor_pid"])
    wait_ended(rig, status["supervisor_pid"])
    assert f"worker {status['pid']} has been hung" in rig.log()
    # The supervisor waits only one stall_timeout for a worker that it has killed.
    wait_for(lambda: not is_running(status["pid"]), "the worker to die")


@pytest.mark.once
def test_sigterm_with_a_worker_that_cannot_die(rig):
    disk = Disk(rig, "warm")
    rig.mount(stall_timeout="300ms")
    status = rig.peek()
    with disk.stalled():
        wait_for(lambda: rig.tier("warm")["stalled"], "the stall to show")
        terminate(status["supervisor_pid"])
        wait_ended(rig, status["supervisor_pid"])
        assert "cannot die until a stalled disk answers" in rig.log()
    wait_for(lambda: not is_running(status["pid"]), "the worker to die")
    rig.mount(stall_timeout="10s")


@pytest.mark.s3_only
def test_sigterm_while_a_job_waits_out_an_outage(rig, proxy):
    rig.mount({"f": b"f"})
    rig.wait_scanned()
    proxy.set(outage=True)
    job = rig.spawn("cat", rig / "f", stderr=subprocess.DEVNULL)
    wait_for(lambda: not rig.tier("cold")["healthy"], "the job to wait")
    supervisor = rig.peek()["supervisor_pid"]
    terminate(supervisor)
    wait_ended(rig, supervisor)
    assert job.wait(30) == 1


@pytest.mark.once
def test_umount_clears_a_mount_whose_daemon_was_killed(rig):
    rig.mount()
    daemon = rig.processes()
    send_signal(daemon, signal.SIGSTOP)
    send_signal(daemon, signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, daemon)), "the daemon to die")
    assert "run 'tierfs umount'" in rig.tierfs(*rig.mount_arguments(), expect=1).stderr
    rig.tierfs("umount", rig.mnt)
    rig.mount()
