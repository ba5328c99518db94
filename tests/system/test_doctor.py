"""`tierfs doctor`, on configs and on live mounts. Each test breaks something for real."""

import email.utils
import json
import os
import shutil
import time

import pytest

from disks import Disk
from rig import KERNEL_HAS_PASSTHROUGH
from s3_proxy import error_reply, whole_reply
from support import MIB, NOBODY, as_user, run, wait_for


class Findings(list):
    def at(self, level):
        return {row["check"] for row in self if row["level"] == level}

    def said(self, check, level):
        return "\n".join(f"{row['text']} / {row.get('fix')}" for row in self
                         if (row["check"], row["level"]) == (check, level))


def doctor(rig, *arguments, **options):
    result = rig.tierfs("doctor", "--json", *arguments, expect=None, **options)
    found = Findings(map(json.loads, result.stdout.splitlines()))
    assert found and result.returncode == bool(found.at("problem")), result.stderr
    assert all(bool(row.get("fix")) == (row["level"] != "ok") for row in found)
    return found


def of_config(rig, **settings):
    return doctor(rig, *rig.mount_arguments(**settings)[1:])


def test_a_sound_config_and_its_mount_have_no_problem_and_keep_no_trace(rig):
    rig.cold.put({"a": b"a"})
    before = of_config(rig)
    assert not rig.hot.exists() and not rig.warm.exists()
    assert (rig.cold.keys() if rig.cold.settings else os.listdir(rig.cold.path)) == ["a"]
    rig.mount()
    during = doctor(rig, rig / "a")
    for found in before, during:
        assert not found.at("problem")
        assert {"space", "cold"} <= found.at("ok")
        assert ("passthrough" in found.at("ok")) == rig.peek()["passthrough"]
        assert rig.passthrough or "without -o no_passthrough" in found.said("passthrough", "warning")
        assert "hot and warm are on one disk" in found.said("speed", "warning")
        if rig.cold.settings:
            assert {"credentials", "clock"} <= found.at("ok") and "delete" in found.said("cold", "ok")
    assert "a mount is using these tiers" in of_config(rig).said("directories", "warning")
    text = rig.tierfs("doctor", rig.mnt)
    assert "\nok       health " in text.stdout and " fix: " in text.stdout and "0 problems" in text.stderr


@pytest.mark.once
def test_disks_that_are_small_full_or_in_the_wrong_order(rig):
    disk = Disk(rig, "slow", 64 * MIB)
    rig.hot, rig.warm = disk.path / "hot", rig.root / "memory"
    rig.warm.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=128M", "tmpfs", rig.warm)
    found = of_config(rig, hot="1G")
    assert "hot is slower than warm" in found.said("speed", "warning")
    assert "hot: its capacity is 1.0 GiB" in found.said("space", "warning")
    assert "warm" in found.said("space", "ok")
    rig.hot, rig.warm = rig.warm, rig.hot
    assert "hot is slower" not in of_config(rig).said("speed", "warning")
    rig.warm.mkdir()
    disk.fill()
    assert "is full" in of_config(rig).said("space", "problem")


@pytest.mark.once
def test_directories_that_would_be_refused(rig):
    rig.hot.mkdir()
    (rig.hot / os.fsdecode(b"theirs\xff")).touch()
    assert "holds theirs\\xff) / name an empty" in of_config(rig).said("directories", "problem")
    shutil.rmtree(rig.hot)
    rig.mnt.rmdir()
    assert "mount point" in of_config(rig).said("directories", "problem")
    rig.cold.path.rmdir()
    assert "mount its disk" in of_config(rig).said("cold", "problem")
    assert "--config" in rig.tierfs("doctor", expect=2).stderr
    assert "--config" in rig.tierfs("doctor", rig.root, expect=1).stderr


@pytest.mark.once
def test_a_machine_without_fuse(rig):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev && exec "$@"', "sh"]
    said = run(*hidden, rig.binary, "doctor", *rig.mount_arguments()[1:], env=rig.environment, expect=1)
    assert "PROBLEM  fuse" in said.stdout and "modprobe fuse" in said.stdout


@pytest.mark.once
def test_another_user_learns_no_names_and_a_dead_mount_is_explained(rig):
    rig.share_binary()
    mine = doctor(rig, "--hot", rig.root / "reports/hot", "--cold", rig.cold.address, **as_user(NOBODY))
    assert "CAP_SYS_ADMIN" in mine.said("passthrough", "warning") or "fuse" in mine.at("problem")
    assert "not written to" in mine.said("cold", "warning")

    rig.mount({"private/a": b"a"})
    rig.wait_scanned()
    run("chattr", "+i", rig.cold.path / "private")
    rig.undo.callback(run, "chattr", "-i", rig.cold.path / "private")
    (rig / "private/secret-name").write_bytes(b"x")
    wait_for(lambda: rig.peek()["failing_count"], "write-back to fail")
    assert "cannot be written back: " in doctor(rig, rig.mnt).said("write-back", "problem")
    theirs = doctor(rig, rig.mnt, **as_user(NOBODY))
    assert "write-back" in theirs.at("problem") and "tiers" in theirs.at("skipped")
    assert "private" not in json.dumps(theirs) and "secret-name" not in json.dumps(theirs)
    assert ("passthrough" in theirs.at("ok")) == KERNEL_HAS_PASSTHROUGH

    rig.kill(unmount=False)
    try:
        assert "tierfs umount" in doctor(rig, rig.mnt).said("fuse", "problem")
    finally:
        rig.kill()


@pytest.mark.once
def test_local_only_opens_no_socket(rig):
    log = rig.root / "calls"
    said = run("strace", "-f", "-o", log, "-e", "trace=%network,seccomp", rig.binary, "doctor",
               *rig.mount_arguments(local_only=True)[1:],
               env=rig.environment | {"LSAN_OPTIONS": "detect_leaks=0"})  # That cannot run under ptrace.
    assert "ok       local-only" in said.stdout
    assert "SECCOMP_SET_MODE_FILTER" in log.read_text() and "socket" not in log.read_text()


@pytest.mark.s3_only
def test_credentials_access_and_the_clock(rig, proxy):
    proxy.inject(error_reply(403, "AccessDenied"), match="^PUT")
    assert "can list, but not write" in of_config(rig).said("cold", "problem")
    assert not of_config(rig, options=["ro"]).at("problem")

    for minutes, level, words in (60, "problem", "ahead of"), (-5, "warning", "behind"):
        date = email.utils.formatdate(time.time() - minutes * 60, usegmt=True)
        page = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
        proxy.inject(whole_reply(200, page, f"Date: {date}\r\n"))
        assert f"{words} the server's" in of_config(rig, options=["ro"]).said("clock", level)
    proxy.heal()

    rig.mount()
    rig.environment["AWS_SECRET_ACCESS_KEY"] = "wrong-secret"
    assert not doctor(rig, rig.mnt).at("problem"), "a mount is checked with its own credentials"
    rig.umount()
    found = of_config(rig)
    assert "refused the credentials" in found.said("cold", "problem") and "wrong-secret" not in str(found)
    del rig.environment["AWS_SECRET_ACCESS_KEY"], rig.environment["AWS_ACCESS_KEY_ID"]
    assert of_config(rig).at("problem") == {"credentials"}


@pytest.mark.s3_only
@pytest.mark.parametrize("level, words", [
    pytest.param("ok", "supports: put_if_free, put_if_match", marks=pytest.mark.s3_profile("r2")),
    pytest.param("warning", "lacks: put_if_free", marks=pytest.mark.s3_profile("gcs")),
    pytest.param("warning", "probe did not finish", marks=pytest.mark.s3_profile("aws-scoped")),
], ids=["r2", "gcs", "aws-scoped"])
def test_what_the_server_supports(rig, level, words):
    assert words in of_config(rig).said("server", level)


@pytest.mark.once
def test_a_tier_without_extended_attributes(rig):
    rig.warm.mkdir()
    run("mount", "-t", "ramfs", "none", rig.warm)
    said = of_config(rig).said("labels", "warning")
    assert "warm: " in said and "hot: " not in said


@pytest.mark.once
def test_the_shared_tier(rig):
    shared = rig.root / "shared"
    sections = {"shared": {"path": shared, "capacity": "64M"}}
    assert "the shared directory" in of_config(rig, sections=sections).said("shared", "problem")
    rig.mount(sections=sections)
    wait_for(lambda: not rig.peek()["shared"]["healthy"], "the tier to be missed")
    assert "does not exist" in doctor(rig, rig.mnt).said("shared", "warning")
    shared.mkdir()
    wait_for(lambda: rig.peek()["shared"]["healthy"], "the tier to be found")
    assert "is writable" in doctor(rig, rig.mnt).said("shared", "ok")
