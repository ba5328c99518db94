"""What must hold while a cold directory's server gives no answer at all. `silence` is a context manager."""

import contextlib
import errno
import os
import subprocess

from support import CHUNK, assert_same, fails_with, pattern, wait_for

TREE = {"cached": b"on flash", "cold": b"cold", "large": pattern("large", 3 * CHUNK), "doomed": b"doomed"}


def mount(rig, stall_timeout):
    rig.cold.settings["outage"] = "2s"
    rig.mount(TREE, prefetch=False, stall_timeout=stall_timeout)
    rig.wait_scanned()
    rig.promote("cached")


def assert_ridden_out(rig, silence):
    free = os.statvfs(rig.mnt).f_bavail
    with silence():
        assert os.statvfs(rig.mnt).f_bavail > free / 2
        (rig / "new").write_bytes(b"new")
        (rig / "doomed").unlink()
        wait_for(lambda: "is its server up?" in rig.tier("cold").get("error", ""), "status to tell")
        assert (rig / "cached").read_bytes() == b"on flash"
        for name in "cold", "large":
            with fails_with(errno.EIO):
                (rig / name).read_bytes()
        assert "has not answered" in rig.tierfs("doctor", rig.mnt, expect=1).stdout
        rig.tierfs("restart", rig.mnt)
        rig.expected_restarts += 1
        assert (rig / "cached").read_bytes() == b"on flash"
    wait_for(lambda: rig.tier("cold")["healthy"], "the server to be found again", timeout=90)
    rig.flush()
    assert_same((rig / "large").read_bytes(), TREE["large"])
    assert sorted(rig.cold.tree()) == ["cached", "cold", "large", "new"]


def upload_has_begun(rig):
    with contextlib.suppress(FileNotFoundError):
        if any(path.stat().st_size for path in rig.cold.path.glob(".tierfs-tmp-*")):
            return True
    return "saved" in os.listdir(rig.cold.path)


def assert_restarts_and_unmounts_amid_an_upload(rig, silence):
    """A thread that has written to NFS, or is syncing, cannot be killed while the server is away."""
    data = pattern("saved", CHUNK) * 48
    (rig / "saved").write_bytes(data)
    wait_for(lambda: upload_has_begun(rig), "the upload")
    with silence():
        (rig / "saved later").write_bytes(b"later")  # The upload may have won the race.
        rig.tierfs("restart", rig.mnt)
        assert (rig / "cached").read_bytes() == b"on flash"
        said = rig.tierfs("umount", rig.mnt, expect=3, stdin=subprocess.DEVNULL).stderr
        assert "saved" in said and "has not answered" in said
    rig.mount()
    rig.flush()
    assert_same(rig.cold.read("saved"), data)
    assert sorted(rig.cold.tree()) == sorted([*TREE, "saved", "saved later"])
