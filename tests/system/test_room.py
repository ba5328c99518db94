"""A save fails for want of room only if no local disk could hold the file."""

import errno
import fcntl
import mmap
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import cuts
from disks import ROOMY, Disk, block, cut_power, reboot
from rig import KERNEL_HAS_PASSTHROUGH, NEVER, is_stopped
from support import (
    DIRECTORY, KIB, MIB, assert_same, assert_tree, at_once, fails_with, opened, pattern, read_tree, run,
    wait_for, write_tree,
)

PIECE = pattern("piece", MIB)
CREATE = os.O_WRONLY | os.O_CREAT


def piece(name, n):
    return f"{name} {n}".encode().ljust(32) + PIECE[32:]


def write_pieces(fd, name, numbers):
    for n in numbers:
        assert os.pwrite(fd, piece(name, n), n * MIB) == MIB


def save(path, mebibytes, flags=CREATE):
    with opened(path, flags) as fd:
        write_pieces(fd, path.name, range(mebibytes))


def assert_saved(path, mebibytes):
    assert path.stat().st_size == mebibytes * MIB
    with open(path, "rb") as file:
        assert not [n for n in range(mebibytes) if file.read(MIB) != piece(path.name, n)]


def make_disk(rig, tier, mebibytes, kind="ext4"):
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"mkfs.{kind} is not installed")
    if kind not in Path("/proc/filesystems").read_text().split():
        if not shutil.which("modprobe") or run("modprobe", kind, expect=None).returncode:
            pytest.skip(f"this kernel cannot mount {kind}")
    disk = Disk(rig, tier, mebibytes * MIB, kind=kind)
    setattr(rig, tier, disk.path / "t")
    return disk


def mount_small(rig, tree=None, **settings):
    """Hot can hold a file of about 40 MiB, and warm one of about 140."""
    disks = make_disk(rig, "hot", 64), make_disk(rig, "warm", 176)
    rig.mount(tree, hot="90%", warm="90%", memory="64MiB", **settings)
    return disks


def mount_roomy(rig):
    rig.hot = Disk(rig, "hot", ROOMY).path / "t"
    rig.mount(warm=None)


def fill_with_clean_copies(rig, mebibytes, to="hot"):
    """Promotes as much as the tier holds. The cold files are links to one, which keeps this quick."""
    (first := rig.cold.path / f"{to}/0").parent.mkdir()
    first.write_bytes(PIECE * 4)
    for n in range(1, mebibytes // 4):
        os.link(first, first.with_name(str(n)))
    rig.refresh()
    paths = [rig / f"{to}/{n}" for n in range(mebibytes // 4)]
    for start in range(0, len(paths), step := len(paths) // 16):
        rig.tierfs("promote", "--to", to, *paths[start:start + step], expect=None)


@pytest.mark.once
@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_disk_full_of_clean_copies_takes_half_its_size(rig, kind):
    size = int(os.environ.get("TIERFS_DISK_MIB", 400))
    disk = make_disk(rig, "hot", size, kind)
    rig.mount(hot="90%", warm=None, writeback_delay=NEVER)
    fill_with_clean_copies(rig, size)
    assert shutil.disk_usage(disk.path).free < size * MIB // 4
    save(rig / "ckpt", size // 2)
    assert_saved(rig / "ckpt", size // 2)


@pytest.mark.directory_only
@pytest.mark.parametrize("how", ["write", "fallocate", "fallocate later", "mmap", "overwrite"])
def test_a_file_that_outgrows_hot_goes_on_in_warm(rig, how):
    mount_small(rig, {"f": b"old"} if how == "overwrite" else {})
    with opened(rig / "f", os.O_CREAT | (os.O_RDWR if how == "mmap" else os.O_WRONLY)) as fd:
        write_pieces(fd, "f", range(0 if how == "fallocate" else 8))
        with opened(rig / "f") as reader:
            if how.startswith("fallocate"):
                os.posix_fallocate(fd, 0, 80 * MIB)
                assert os.fstat(fd).st_blocks * 512 >= 80 * MIB
            if how == "mmap":
                os.ftruncate(fd, 80 * MIB)
                with mmap.mmap(fd, 0) as mapping:
                    for n in range(8, 80):
                        mapping[n * MIB:(n + 1) * MIB] = piece("f", n)
                    mapping.flush()
            else:
                write_pieces(fd, "f", range(0 if how == "fallocate" else 8, 80))
            assert_same(os.pread(reader, MIB, 79 * MIB), piece("f", 79))
        assert rig.where("f")["tier"] == "warm" and not rig.copies("hot")
    assert_saved(rig / "f", 80)
    rig.flush()
    assert_saved(rig.cold.path / "f", 80)


@pytest.mark.once
@pytest.mark.parametrize("how", ["write", "fallocate"])
def test_eight_writers_outgrow_hot_and_displace_clean_copies_on_warm(rig, how):
    mount_small(rig, writeback_delay=NEVER)
    fill_with_clean_copies(rig, 140, to="warm")
    fds = {f"rank{n}": os.open(rig / f"rank{n}", CREATE) for n in range(8)}

    def write(name):
        if how == "fallocate":
            os.posix_fallocate(fds[name], 0, 16 * MIB)
        write_pieces(fds[name], name, range(16))

    try:
        at_once(write, fds)
    finally:
        for fd in fds.values():
            os.close(fd)
    for name in fds:
        assert_saved(rig / name, 16)


@pytest.mark.once
def test_a_write_waits_for_write_back_to_make_room(rig):
    make_disk(rig, "hot", 64)
    rig.mount(hot="90%", warm=None, memory="64MiB", writeback_delay=NEVER)
    for name in "abc":
        save(rig / name, 30)
    for name in "abc":
        assert_saved(rig / name, 30)


@pytest.mark.once
def test_room_that_write_back_cannot_free_is_enospc_and_loses_nothing(rig):
    make_disk(rig, "hot", 64)
    rig.mount({"d": DIRECTORY}, hot="90%", warm=None, memory="64MiB", sections={"cold": {"outage": "1s"}})
    unblock = block(rig, "d")
    save(rig / "d/a", 30)
    with fails_with(errno.ENOSPC):
        save(rig / "b", 30)
    unblock()
    rig.flush()
    save(rig / "b", 30)
    assert_saved(rig / "b", 30)
    assert_saved(rig / "d/a", 30)


@pytest.mark.once
def test_only_a_file_that_no_tier_could_hold_fails(rig):
    mount_small(rig, {"cached": PIECE})
    rig.promote()
    with opened(rig / "huge", CREATE) as fd:
        with fails_with(errno.ENOSPC):
            os.posix_fallocate(fd, 0, 200 * MIB)
        assert rig.where("cached")["tier"] == "hot"
        with fails_with(errno.ENOSPC):
            write_pieces(fd, "huge", range(200))
        assert os.fstat(fd).st_size > 130 * MIB
    (rig / "huge").unlink()
    save(rig / "next", 120)
    assert_saved(rig / "next", 120)


@pytest.mark.once
@pytest.mark.parametrize("point", ["spill.copied", "move.relocated", "afterwards"])
def test_synced_bytes_survive_a_power_cut_while_their_file_changes_tier(rig, point):
    cuts.need_crash_points()
    write_tree(passed := rig.root / "passed", dict.fromkeys({*cuts.NAMES, "spill.copied"} - {point}, b""))
    rig.environment["TIERFS_CRASH_ONCE"] = str(passed)
    disks = mount_small(rig, {"f": b"old"}, writeback_delay=NEVER)
    worker = rig.peek()["pid"]
    with opened(rig / "f", os.O_WRONLY | os.O_TRUNC) as fd:
        write_pieces(fd, "f", range(4))
        os.fsync(fd)
    job = rig.spawn("fallocate", "--keep-size", "--length", 80 * MIB, rig / "f", stderr=subprocess.DEVNULL)
    wait_for(lambda: job.poll() == 0 if point == "afterwards" else is_stopped(worker), point)
    cut_power(rig, disks)
    reboot(rig, disks)
    del rig.environment["TIERFS_CRASH_ONCE"]
    rig.mount()
    assert os.listdir(rig.mnt) == ["f"]
    assert_saved(rig / "f", 4)
    wait_for(lambda: len(rig.copies("hot") + rig.copies("warm")) == 1, "the sweep")


@pytest.mark.once
def test_a_file_changes_tier_in_the_next_worker_too(rig):
    mount_small(rig)
    with opened(rig / "f", CREATE) as fd:
        write_pieces(fd, "f", range(20))
        rig.kill_worker()
        write_pieces(fd, "f", range(20, 60))
        rig.kill_worker()
        write_pieces(fd, "f", range(60, 70))
    assert_saved(rig / "f", 70)


@pytest.mark.once
@pytest.mark.skipif(not KERNEL_HAS_PASSTHROUGH, reason="FUSE passthrough needs Linux 6.9")
def test_a_roomy_disk_takes_a_new_file_without_the_daemon(rig):
    mount_roomy(rig)
    worker = rig.peek()["pid"]
    with opened(rig / "f", CREATE) as fd:
        os.write(fd, b"first")  # The kernel asks about its attributes once.
        os.kill(worker, signal.SIGSTOP)
        try:
            assert rig.spawn("sh", "-c", "printf second", stdout=fd).wait(20) == 0
        finally:
            os.kill(worker, signal.SIGCONT)
    assert_tree(read_tree(rig.mnt), {"f": b"firstsecond"})


@pytest.mark.directory_only
def test_dd_writes_a_short_last_block_with_o_direct(rig):
    mount_roomy(rig)
    (source := rig.root / "source").write_bytes(data := pattern("dd", 6_000_001))
    run("dd", f"if={source}", f"of={rig / 'f'}", "bs=1M", "oflag=direct")
    assert_same((rig / "f").read_bytes(), data)


@pytest.mark.directory_only
def test_flags_that_fcntl_changes_take_effect_as_on_ext4(rig):
    def change(path, access, flag, before):
        path.write_bytes(b"." * 4 * KIB)
        rig.wait_closed()
        with opened(path, access | (flag if before else 0)) as fd:
            fcntl.fcntl(fd, fcntl.F_SETFL, 0 if before else flag)
            with mmap.mmap(-1, 4 * KIB) as aligned:
                aligned.write(b"x" * 4 * KIB)
                os.write(fd, b"odd" if before else aligned)
            if access == os.O_RDWR:
                with opened(rig.root / "sent", CREATE | os.O_TRUNC) as out:
                    assert os.sendfile(out, fd, 0, 4 * KIB) == 4 * KIB
        return path.read_bytes()

    mount_roomy(rig)
    for case in [(access, flag, before) for access in (os.O_WRONLY, os.O_RDWR)
                 for flag in (os.O_APPEND, os.O_DIRECT) for before in (True, False)]:
        assert change(rig / str(case), *case) == change(rig.root / "hot/native", *case), case
