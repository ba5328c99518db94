"""The command line: usage, the config file, and what status and where print."""

import json
import os
import re
import signal

import pytest

from rig import is_running
from support import KIB, MIB, opened, pattern, wait_for

pytestmark = pytest.mark.once
COMMANDS = ["mount", "umount", "status", "where", "promote", "demote", "refresh", "flush"]


def test_help_and_version(rig):
    assert re.fullmatch(r"tierfs \d+\.\d+\.\d+", rig.tierfs("--version").stdout.splitlines()[0])
    overview = rig.tierfs("--help").stdout
    for command in COMMANDS:
        assert command in overview
        assert f"tierfs {command}" in rig.tierfs(command, "--help").stdout


def test_wrong_usage_exits_with_2(rig):
    for arguments in [[], ["frobnicate"], ["status", "--no-such-flag", rig.mnt], ["where"], ["mount"],
                      ["promote", "--to", "cold", rig.mnt], ["demote", "--to", "hot", rig.mnt],
                      ["flush", "--timeout", "soon", rig.mnt]]:
        result = rig.tierfs(*arguments, expect=2)
        assert result.stderr and not result.stdout


def test_a_path_outside_any_mount_exits_with_1(rig):
    for command in COMMANDS[1:]:
        assert str(rig.mnt) in rig.tierfs(command, rig.mnt, expect=1).stderr


def test_a_config_file_alone_as_an_editor_saved_it(rig):
    rig.cold.put({"f": b"f"})
    text = f"; tiers\n[Hot]\nPath = {rig.hot}\ncapacity = 32 MB\n\n[warm]\npath = {rig.warm}\n" \
           f"capacity = 1GiB\n[cold]\npath = {rig.cold.path}\n"
    (rig.root / "t.ini").write_text(text, encoding="utf-8-sig", newline="\r\n")
    rig.tierfs("mount", "--config", rig.root / "t.ini", rig.mnt)
    assert (rig / "f").read_bytes() == b"f"
    assert [rig.tier(name)["capacity_bytes"] for name in ("hot", "warm")] == [32 * MIB, 1024 * MIB]
    rig.umount()
    rig.tierfs("mount", "--hot", f"{rig.hot}:8M", "--config", rig.root / "t.ini", rig.mnt)
    assert rig.tier("hot")["capacity_bytes"] == 8 * MIB


def test_status(rig):
    rig.mount({"d/f": pattern("f", 8 * KIB), "g": b"g"}, hot=8 * MIB, warm=16 * MIB)
    rig.wait_scanned()
    rig.promote("d/f")
    (rig / "d/f").read_bytes()
    status = json.loads(rig.tierfs("status", "--json", rig / "d/f").stdout)
    assert {status["pid"], status["supervisor_pid"]} == set(rig.processes())
    assert {"files": 2, "bytes": 8 * KIB + 1, "hit_ratio": 1, "unflushed_bytes": 0}.items() <= status.items()
    assert [tier["name"] for tier in status["tiers"] if tier["healthy"]] == ["hot", "warm", "cold"]
    hot = {"path": str(rig.hot), "capacity_bytes": 8 * MIB, "used_bytes": 8 * KIB, "files": 1, "opens": 1,
           "written_bytes": 8 * KIB}
    assert hot.items() <= status["tiers"][0].items()
    text = rig.tierfs("status", rig.mnt).stdout
    assert all(word in text for word in ("hot", "warm", "cold", "passthrough"))


def test_where(rig):
    rig.mount({"d/a": b"aa", "d/b": b"b", os.fsdecode(b"odd/\xff\n\x1b"): b""})
    rig.promote("d/a")
    output = rig.tierfs("where", "--json", rig / "d/a", rig / "absent", rig / "d/b", expect=1)
    rows = [json.loads(line) for line in output.stdout.splitlines()]
    assert [(row["path"], row["size_bytes"], row["tier"]) for row in rows] == [
        (str(rig / "d/a"), 2, "hot"), (str(rig / "d/b"), 1, "cold"),
    ]
    assert "absent" in output.stderr
    assert "hot" in rig.tierfs("where", "a", cwd=rig / "d").stdout
    assert list(rig.tiers("odd")) == [r"odd/\xff\x0a\x1b"]
    assert r"\xff\x0a\x1b" in rig.tierfs("where", "-r", rig / "odd").stdout


def test_a_busy_mount_stays(rig):
    rig.mount({"f": b"f"})
    with opened(rig / "f") as fd:
        assert re.search("busy|in use", rig.tierfs("umount", rig.mnt, expect=1).stderr)
        assert os.read(fd, 1) == b"f"
    rig.umount()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_ends_a_foreground_mount(rig, number):
    rig.cold.put({"f": b"f"})
    daemon = rig.spawn(rig.binary, *rig.mount_arguments(flags=["--foreground"]))
    wait_for(rig.is_mounted, "the mount")
    assert (rig / "f").read_bytes() == b"f"
    worker = rig.peek()["pid"]
    daemon.send_signal(number)
    assert daemon.wait(30) == 0
    assert not rig.is_mounted() and not is_running(worker)
