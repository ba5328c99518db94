"""Every orderly stop writes back for as long as that makes progress, and says what is left (I4)."""

import os
import signal
import subprocess

import pytest

from disks import block
from rig import BINARY, NEVER, is_running, send_signal
from support import DIRECTORY, MIB, assert_tree, opened, pattern, read_tree, run, wait_for, write_tree

BEFORE = {"old": b"old", "gone": b"gone", "tree/f": b"moved"}
AFTER = {"old": b"changed", "new/f": b"new", "moved/f": b"moved"}
# A stop gives up after three of these without progress, and the watchdog kills a worker after six.
STALL = "750ms"


def change(rig):
    write_tree(rig.mnt, {"old": b"changed", "new/f": b"new"})
    (rig / "gone").unlink()
    (rig / "tree").rename(rig / "moved")


def serve(rig, tree=None, **settings):
    """Mounts in the foreground, as the service and the pod do."""
    rig.cold.put(tree or {})
    arguments = rig.mount_arguments(flags=["--foreground"], writeback_delay=NEVER, **settings)
    daemon = rig.spawn(rig.binary, *arguments, stderr=subprocess.PIPE, text=True)
    assert any("mounted at" in line for line in daemon.stderr)
    return daemon


def install_helper(rig):
    """Gives umount(8) its helper, and a table of mounts that is not the machine's."""
    (rig.root / "sbin").mkdir()
    (rig.root / "sbin/umount.fuse.tierfs").symlink_to(BINARY)
    (rig.root / "run/mount").mkdir(parents=True)
    for name in "sbin", "run":
        run("mount", "--bind", rig.root / name, f"/{name}")
        rig.undo.callback(run, "umount", "--lazy", f"/{name}")


@pytest.mark.also_with_defaults
def test_umount_writes_back(rig):
    rig.mount(BEFORE)
    change(rig)
    assert not rig.tierfs("umount", rig.mnt).stderr
    assert_tree(rig.cold.tree(), AFTER)


@pytest.mark.once
@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "umount -i", "umount", "umount -l", "umount -f"])
def test_every_other_stop_writes_back(rig, how):
    install_helper(rig)
    daemon = serve(rig, BEFORE)
    change(rig)
    if how.startswith("SIG"):
        daemon.send_signal(getattr(signal, how))
    else:
        run(*how.split(), rig.mnt)
    if how == "umount":
        assert not is_running(daemon.pid)
    assert daemon.wait(30) == 0
    assert_tree(rig.cold.tree(), AFTER)


@pytest.mark.once
@pytest.mark.parametrize("how", ["tierfs umount", "umount", "SIGTERM"])
def test_a_stop_sends_what_it_can_and_says_what_is_left(rig, how):
    install_helper(rig)
    daemon = serve(rig, {"locked": DIRECTORY}, stall_timeout=STALL)
    unblock = block(rig, "locked")
    write_tree(rig.mnt, {"locked/ckpt": b"12345", "free": b"free"})
    said = []
    if how == "SIGTERM":
        daemon.terminate()
    elif how == "umount":
        said.append(run("umount", rig.mnt, expect=3).stderr)
    else:
        said.append(rig.tierfs("umount", rig.mnt, expect=3).stderr)
    for text in *said, daemon.communicate(timeout=30)[1]:
        assert "1 unflushed file (5 B): locked/ckpt." in text and "not permitted" in text
    assert daemon.returncode == 3 and not rig.is_mounted()
    assert_tree(rig.cold.tree(), {"locked": DIRECTORY, "free": b"free"})
    unblock()
    rig.mount()
    rig.tierfs("umount", rig.mnt)
    assert rig.cold.read("locked/ckpt") == b"12345"


@pytest.mark.once
def test_an_upload_that_always_fails_at_its_end_is_no_progress(rig):
    run("mount", "-t", "tmpfs", "-o", "size=2M", "cold", rig.cold.path)
    rig.mount(writeback_delay=NEVER, stall_timeout=STALL)
    (rig / "f").write_bytes(pattern("f", 3 * MIB))
    assert "No space" in rig.tierfs("umount", rig.mnt, expect=3).stderr


@pytest.mark.s3_only
def test_a_stop_in_an_outage_gives_up(rig, proxy):
    rig.mount(writeback_delay=NEVER, stall_timeout="500ms")
    (rig / "f").write_bytes(b"f")
    proxy.set(outage=True)
    assert "1 unflushed file" in rig.tierfs("umount", rig.mnt, expect=3).stderr
    proxy.heal()
    rig.mount()
    assert (rig / "f").read_bytes() == b"f"


@pytest.mark.s3_only
def test_a_slow_write_back_outlasts_the_watchdog(rig, proxy):
    """The watchdog allows 4.5 s of silence. Each directory waits for the one above it."""
    daemon = serve(rig, stall_timeout=STALL, backup_interval=0)  # The last backup has no heartbeat.
    (rig / "first").write_bytes(b"")
    rig.flush()  # The first write asks much of the server, to learn what it can do.
    tree = {"first": b"", "d/" * 16 + "f": b"f"}
    write_tree(rig.mnt, tree)
    proxy.set(latency_s=0.2)
    daemon.terminate()
    assert daemon.wait(60) == 0, daemon.stderr.read()
    assert_tree(rig.cold.tree(), tree)


@pytest.mark.once
def test_sigquit_skips_write_back_or_ends_it(rig):
    daemon = serve(rig, {"locked": DIRECTORY}, stall_timeout="1h")
    (rig / "f").write_bytes(b"f")
    daemon.send_signal(signal.SIGQUIT)
    assert "unflushed files: 1" in daemon.communicate(timeout=30)[1] and daemon.returncode == 0
    assert_tree(rig.cold.tree(), {"locked": DIRECTORY})

    daemon = serve(rig, stall_timeout="1h")
    block(rig, "locked")
    (rig / "locked/f").write_bytes(b"f")
    daemon.terminate()
    wait_for((rig.cold.path / "f").exists, "write-back to begin")
    assert "wait until it has written back" in rig.refused_mount()
    daemon.send_signal(signal.SIGQUIT)
    assert "write-back was skipped" in daemon.communicate(timeout=30)[1]


@pytest.mark.once
def test_a_refused_umount_neither_sends_nor_skips_anything(rig):
    rig.mount(writeback_delay=NEVER)
    supervisor = rig.peek()["supervisor_pid"]
    (rig / "f").write_bytes(b"f")
    with opened(rig / "f"):
        rig.tierfs("umount", rig.mnt, expect=1)
        rig.tierfs("umount", "--no-flush", rig.mnt, expect=1)
    assert not rig.cold.tree()
    rig.wait_closed()
    send_signal([supervisor], signal.SIGTERM)
    wait_for(lambda: not is_running(supervisor), "the supervisor to exit")
    assert_tree(rig.cold.tree(), {"f": b"f"})


@pytest.mark.parametrize("synced", [True, False], ids=["synced", "unsynced"])
def test_open_files_are_sent_but_half_a_save_replaces_no_finished_file(rig, synced):
    daemon = serve(rig, {"ckpt": b"finished"})
    with opened(rig / "log", os.O_WRONLY | os.O_CREAT) as log:
        with opened(rig / "ckpt", os.O_WRONLY | os.O_TRUNC) as ckpt:
            os.write(log, b"line")
            os.write(ckpt, b"next")
            if synced:
                os.fsync(ckpt)
            daemon.terminate()
            said = daemon.communicate(timeout=20)[1]
    assert daemon.returncode == (0 if synced else 3), said
    assert synced or "ckpt was still being written" in said
    assert_tree(rig.cold.tree(), {"log": b"line", "ckpt": b"next" if synced else b"finished"})
    rig.mount()
    assert_tree(read_tree(rig.mnt), {"log": b"line", "ckpt": b"next"})
