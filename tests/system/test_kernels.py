"""What other kernels, containers and automounters ask of the daemon."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from cuts import need_crash_points
from rig import NEVER
from support import CHUNK, assert_same, opened, run, wait_for


@pytest.mark.directory_only
@pytest.mark.short_kernel_run
def test_a_readers_close_publishes_nothing_where_the_kernel_reports_every_close(rig):
    need_crash_points()
    rig.environment["TIERFS_ALWAYS_FLUSH"] = "1"
    shared = {"rule runs": {"match": "runs/**", "consistency": "shared"}}
    rig.mount({"runs/f": b"old"}, sections=shared, writeback_delay=NEVER)
    with open(rig / "runs/f", "wb", buffering=0) as writer:
        writer.write(b"half")
        assert (rig / "runs/f").read_bytes() == b"half"
        assert rig.cold.read("runs/f") == b"old"
        writer.write(b" and half")
    assert rig.cold.read("runs/f") == b"half and half"


@pytest.mark.s3_only
def test_a_waiting_reader_outside_the_daemons_pid_namespace_can_be_killed(rig, proxy):
    rig.cold.settings["outage"] = NEVER
    rig.cold.put({"f": b"f"})
    pod = rig.spawn("unshare", "--pid", "--fork", rig.binary,
                    *rig.mount_arguments(flags=["--foreground"]))
    wait_for(rig.is_mounted, "the mount")
    rig.wait_scanned()
    proxy.set(outage=True)
    readers = [rig.spawn("cat", rig / "f", stdout=subprocess.PIPE) for _ in range(2)]
    wait_for(lambda: not rig.tier("cold")["healthy"], "the reads to wait")
    readers[0].kill()
    assert readers[0].wait(timeout=20) == -signal.SIGKILL
    proxy.heal()
    assert readers[1].communicate(timeout=60)[0] == b"f"
    run("umount", rig.mnt)
    assert pod.wait(timeout=60) == 0


@pytest.mark.once
def test_the_daemon_leaves_its_callers_process_group_only_once_it_has_mounted(rig):
    """While autofs waits for a mount, only the automounter's process group may touch the mount point."""
    os.mkfifo(log := rig.root / "log")  # The supervisor waits for it just before it mounts.
    caller = rig.spawn(rig.binary, *rig.mount_arguments(log=log))

    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    wait_for(lambda: any(map(children, children(caller.pid))), "the worker to start")
    supervisor = int(children(caller.pid)[0])
    assert os.getpgid(supervisor) == caller.pid
    rig.undo.enter_context(opened(log, os.O_RDWR))
    assert caller.wait(timeout=60) == 0
    assert caller.pid not in (os.getsid(supervisor), os.getsid(rig.peek()["pid"]))


@pytest.mark.directory_only
def test_pages_that_were_read_ahead_before_a_write_are_not_served_after_it(rig):
    old, new = b"o" * (3 * CHUNK), b"n" * (3 * CHUNK)
    rig.mount({"f": old})
    (control := rig.root / "control").mkdir()
    run("mount", "-t", "fusectl", "none", control)
    waiting = control / f"{os.minor(rig.mnt.stat().st_dev)}/waiting"
    with opened(rig / "f", os.O_RDWR) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_WILLNEED)
        wait_for(lambda: waiting.read_text() == "0\n", "the kernel to finish reading ahead")
        os.pwrite(fd, new, 0)
    rig.wait_closed()
    rig.flush()
    rig.demote("f")
    assert_same((rig / "f").read_bytes(), new)
