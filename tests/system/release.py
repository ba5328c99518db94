"""The released program, as tools/dev/build_release.sh leaves it, and installing a program on a rig."""

import os
import shutil
from pathlib import Path

import pytest

from rig import BINARY
from support import REPOSITORY

FOLDER = Path(os.environ.get("TIERFS_RELEASE", REPOSITORY / "build-test/release")).resolve()
PROGRAM, SOURCE = FOLDER / "tierfs", FOLDER / "source"


def why_missing():
    if (FOLDER / "missing").exists():
        return (FOLDER / "missing").read_text().strip()
    return f"the release is not built: run tools/dev/build_release.sh {FOLDER}"


needed = pytest.mark.skipif(not PROGRAM.exists(), reason=why_missing())
with_each_program = pytest.mark.parametrize("program", [PROGRAM, BINARY], ids=["release", "current"])


def install(rig, program):
    """Replaces the rig's program as a package manager does. A running daemon stays as it is."""
    rig.binary = rig.root / "tierfs"
    os.replace(shutil.copy(program, rig.root / "unpacked"), rig.binary)


def upgrade_by_restart(rig):
    install(rig, BINARY)
    rig.status()  # Monitoring goes on between the two steps.
    rig.expected_restarts += 1
    rig.tierfs("restart", rig.mnt)
    assert os.path.samefile(f"/proc/{rig.peek()['pid']}/exe", rig.binary), "the old program carries on"


def upgrade_by_remount(rig):
    install(rig, BINARY)
    rig.umount()
    rig.mount()


def upgrade_after_a_crash(rig):
    rig.kill()
    install(rig, BINARY)
    rig.mount()
