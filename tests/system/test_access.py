"""What the daemon keeps to itself, and where it will not go. test_users.py has who may read and ask."""

import contextlib
import json
import os
import socket

import pytest

from disks import block
from rig import NEVER
from support import NOBODY, as_user, assert_tree, read_tree, run, wait_for, write_tree

pytestmark = pytest.mark.once

OTHER = as_user(NOBODY)


def test_nothing_on_flash_is_open_to_others(rig):
    rig.index = rig.root / "index"
    for folder in rig.hot, rig.warm, rig.index:
        folder.mkdir(mode=0o755)
    rig.mount({"a": b"a", "b": b"b"})
    rig.promote("a")
    rig.promote("b", to="warm")
    (rig / "c").write_bytes(b"c")
    rig.kill_worker()
    paths = [path for folder in [rig.hot, rig.warm, rig.index] for path in [folder, *folder.rglob("*")]]
    assert {"control.socket", "tierfs.log", "CURRENT"} <= {path.name for path in paths}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # The index removes files that it has done with.
            assert not path.stat().st_mode & 0o077, path


def test_status_names_no_file_to_others(rig):
    rig.share_binary()
    rig.mount({"private/old": b""})
    (rig / "private").chmod(0o700)
    rig.flush()
    block(rig, "private")
    (rig / "private/secret").touch()
    wait_for(lambda: "secret" in json.dumps(rig.peek()), "the owner to see the failing file")
    for flags in [], ["--json"]:
        shown = rig.tierfs("status", *flags, rig.mnt, **OTHER).stdout
        assert "secret" not in shown and "private" not in shown


def test_others_may_not_run_the_mount(rig):
    rig.share_binary()
    rig.mount({"private/secret": b"secret"})
    (rig / "private").chmod(0o700)
    for command in ["restart", "scrub", "fsck", "backup", "trace", "policy reset", "policy reload"]:
        result = rig.tierfs(*command.split(), rig.mnt, expect=1, **OTHER)
        assert "owner" in result.stderr and "secret" not in result.stdout, command


@pytest.mark.parametrize("name", ["d", "d/old", ".tierfs"])
def test_a_symlink_in_the_cold_directory_leads_nowhere(rig, name):
    outside = {"old": b"outside", "doomed": b"outside"}
    write_tree(rig.root / "outside", outside)
    rig.mount({"d/old": b"inside!", "d/doomed": b"inside!"}, writeback_delay=NEVER)
    rig.wait_scanned()
    (rig / "d/new").write_bytes(b"new")
    (rig / "d/doomed").unlink()
    if (rig.cold.path / name).exists():
        rig.cold.remove(name)
    (rig.cold.path / name).symlink_to(rig.root / "outside" / ("old" if name == "d/old" else ""))
    reading = run("timeout", "5", "dd", "iflag=nofollow", f"if={rig / 'd/old'}", expect=None)
    assert "outside" not in reading.stdout
    rig.flush(timeout="1s", expect=None)
    rig.tierfs("backup", rig.mnt, expect=None)
    assert_tree(read_tree(rig.root / "outside"), outside)


def test_control_messages_have_limits(rig):
    rig.mount()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.connect(os.getxattr(rig.mnt, "system.tierfs.socket"))

        def answer(message):
            control.send(message)
            while "progress" in (reply := json.loads(control.recv(65536))):
                pass
            return reply

        flush = {"order": "flush", "inodes": [1]}
        for message in flush | {"padding": "x" * 65536}, flush | {"inodes": [1] * 2049}, [flush]:
            assert "at most" in answer(json.dumps(message).encode())["error"]
        assert "error" in answer(b"[" * 60000)
        assert "done" in answer(json.dumps(flush).encode())
