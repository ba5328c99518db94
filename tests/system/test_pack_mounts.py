"""While a packed version is requested the kernel serves it, and nothing of that is ever left behind."""

import contextlib
import errno
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import release
import users
from disks import Disk
from packs import PART, join_parts, need_erofs, show
from rig import KERNEL_HAS_PASSTHROUGH, mounts_under, paused, send_signal
from support import (
    MIB, NOBODY, Repeating, as_user, assert_same, assert_tree, fails_with, opened, pattern, read_tree, run,
    wait_for,
)
from test_stop import install_helper
from test_versions import FILES, freeze, under
from users import ALICE, BOB

once = pytest.mark.once
EROFS, FUSE = "e0f5e1e2", "65735546"  # As `stat -f -c %t` prints them.


def images(rig):
    return list(mounts_under(rig.mnt))


def loop_devices(rig):
    """Those whose image is on this rig's mount."""
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if path.read_text().startswith(f"{rig.mnt}/"):
                found.append(path)
    return found


def wait_ended(devices):
    """By name, as an image's path is lost along with the mount, and each device may be given out again."""
    def holds_an_image(path):
        with contextlib.suppress(OSError):
            return path.read_text().startswith("/.tierfs-image-")
    wait_for(lambda: not any(map(holds_an_image, devices)), "the loop devices to end")


def requested(rig, tree=FILES, name="d", **settings):
    need_erofs()
    rig.mount(under(name, tree), **settings)
    freeze(rig, name, "v1", "--pack")
    version = rig / f"{name}@v1"
    rig.tierfs("dataset", "request", version)
    assert images(rig) == [str(version)], show(rig, version)
    return version


@pytest.mark.short_kernel_run
@pytest.mark.also_with_defaults
def test_the_kernel_serves_a_requested_pack_without_the_daemon(rig):
    version = requested(rig, FILES, "sets/d")
    assert show(rig, version)["served_by"] == "kernel"
    wanted = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV
    assert os.statvfs(version).f_flag & wanted == wanted
    assert_tree(read_tree(version), FILES)
    with paused(rig.peek()["pid"]):
        assert run("cat", version / "sub/b", timeout=20).stdout == "b"

    rig.tierfs("dataset", "release", version)
    assert not images(rig) and "not requested" in show(rig, version)["served_by_reason"]
    wait_for(lambda: not loop_devices(rig), "the loop device to end")
    assert_tree(read_tree(version), FILES)


@pytest.mark.also_with_defaults
@pytest.mark.s3_only
def test_one_user_packs_and_another_runs_a_job_on_a_second_node(rig, make_nodes):
    need_erofs()
    other = make_nodes(2)[1]
    rig.share_binary()
    other.share_binary()
    rig.mount(under("d", FILES))
    users.give(rig / "d", ALICE)
    users.by(ALICE, rig, "dataset", "create", "--pack", rig / "d", "v1")
    other.mount()
    version = other / "d@v1"
    job = f"""stat -f -c %t {version}; cat {version}/sub/b; diff -r --no-dereference {version} {rig / "d"}
        for command in where status 'top --once --interval 100ms'; do
            {other.binary} $command {version}/sub/b >&2
        done
        {other.binary} dataset show {version} >&2"""
    ran = users.by(BOB, other, "dataset", "run", version, "--", "sh", "-ec", job)
    assert ran.stdout == f"{EROFS}\nb" and "kernel" in ran.stderr
    assert not images(other)
    wait_for(lambda: not loop_devices(other), "the loop device to end")


def test_open_files_outlast_kills_restarts_refreshes_and_release(rig):
    version = requested(rig)
    device = os.stat(version).st_dev
    with opened(version / "big") as held:
        def check():
            os.posix_fadvise(held, 0, 0, os.POSIX_FADV_DONTNEED)
            assert_same(os.pread(held, 4 * MIB, 0), FILES["big"])

        rig.kill_worker()
        check()
        rig.tierfs("restart", rig.mnt)
        rig.expected_restarts += 1
        rig.cold.put({"d/big": b"other", "new": b"new"})
        rig.refresh()
        check()
        wait_for(lambda: show(rig)["served_by"] == "kernel", "the new worker to see the mount")
        assert images(rig) == [str(version)] and os.stat(version).st_dev == device

        rig.tierfs("dataset", "release", version)
        assert not images(rig)
        check()
        assert "busy" in rig.tierfs("umount", rig.mnt, expect=1).stderr
    wait_for(lambda: not loop_devices(rig), "the loop device to end")


@pytest.mark.s3_only
def test_a_users_job_starts_while_the_staging_is_held_up(rig, proxy):
    need_erofs()
    tree = {"bulk": bytes(PART + 9 * MIB), "last": b"last"}
    rig.cold.settings["connections"] = 4
    users.mount(rig, under("d", tree), hot=256 * MIB)
    freeze(rig, "d", "v1", "--pack")
    version = rig / "d@v1"
    proxy.inject("delay", r"(?is)^GET \S*/000000-.*range: ?bytes=\d{7,}-", delay_s=3600)
    ran = users.by(ALICE, rig, "dataset", "run", "--no-wait", version, "--", "sh", "-c",
                   f"stat -f -c %t {version}; cat {version}/last")
    assert ran.stdout == f"{EROFS}\nlast" and show(rig)["cold_bytes"] >= PART - 8 * MIB
    rig.kill()


@pytest.mark.s3_only
def test_staging_does_not_give_way_to_its_own_image_being_open(rig, proxy):
    rig.cold.settings["connections"], staging = 8, 6
    rig.mount(under("d", {"bulk": bytes((staging + 1) * 8 * MIB)}), hot=128 * MIB)
    freeze(rig, "d", "v1", "--pack")
    all_but_the_start = r"(?is)^GET \S*/(000001-|000000-.*range: ?bytes=\d{7,}-)"
    proxy.inject("delay", all_but_the_start, delay_s=3600)
    with opened(rig / "d@v1+fuse/bulk"):
        rig.tierfs("dataset", "request", "--no-wait", rig / "d@v1")
        wait_for(lambda: proxy.counters()["faults"] >= staging, "every connection that staging may use")
        rig.kill()


@once
def test_reads_that_the_daemon_answers_under_the_image_outlast_its_death(rig):
    if not KERNEL_HAS_PASSTHROUGH:
        pytest.skip("only Linux 6.9 and later send a dead worker's requests again")
    tree = {f"{number:02}": pattern(number, MIB) for number in range(12)}
    version = requested(rig, tree, hot=4 * MIB, warm=None)

    def read_all():
        for name, data in tree.items():
            with opened(version / name) as file:
                os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
                assert_same(os.pread(file, 2 * MIB, 0), data)
                assert os.fstat(file).st_dev == device

    device = os.stat(version).st_dev
    with Repeating(read_all) as job:
        for _ in range(2):
            job.wait_rounds(1)
            rig.kill_worker()
        job.wait_rounds(2)


@once
@release.needed
def test_a_version_that_the_release_made_and_holds_is_packed_after_an_upgrade(rig):
    need_erofs()
    release.install(rig, release.PROGRAM)
    rig.mount(under("d", FILES))
    version = rig / "d@v1"
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.tierfs("dataset", "request", version)
    with opened(version / "big") as held:
        release.upgrade_by_restart(rig)
        rig.tierfs("dataset", "pack", version)
        assert images(rig) == [str(version)]
        release.upgrade_by_restart(rig)
        assert_same(os.pread(held, 4 * MIB, 0), FILES["big"])
    assert_tree(read_tree(version), FILES)
    rig.tierfs("dataset", "release", version)
    assert not images(rig)


@once
def test_a_pack_is_unmounted_when_its_request_expires_or_another_node_deletes_it(rig, make_nodes):
    version = requested(rig)
    rig.tierfs("dataset", "release", version)
    rig.tierfs("dataset", "request", "--for", "1s", version)
    wait_for(lambda: not images(rig) and not loop_devices(rig), "the request to expire")
    rig.tierfs("dataset", "request", version)
    other = make_nodes(2)[1]
    other.mount()
    with opened(version / "big") as held:
        other.tierfs("dataset", "delete", other / "d@v1")
        rig.tierfs("dataset", "list", rig.mnt)
        wait_for(lambda: not images(rig) and not version.exists(), "the version to go")
        assert_same(os.pread(held, 4 * MIB, 0), FILES["big"])
    wait_for(lambda: not loop_devices(rig) and not rig.flash("used_bytes"), "its device and copy to go")


@once
def test_a_pack_is_mounted_again_and_only_on_its_version(rig):
    version = requested(rig, FILES, "sets/d")
    run("umount", version)
    assert_tree(read_tree(version), FILES)
    wait_for(lambda: images(rig), "the image to be mounted again")
    rig.remount()
    wait_for(lambda: images(rig) == [str(version)], "the request to hold after a remount")

    (rig / "sets").rename(rig / "moved")
    wait_for(lambda: not images(rig) and not (rig / "moved/d@v1").exists(), "the version to keep its path")
    (rig / "sets").mkdir()
    rig.tierfs("dataset", "request", version)
    assert images(rig) == [str(version)]
    assert_tree(read_tree(version), FILES)
    for request in show(rig, version)["requests"]:
        rig.tierfs("dataset", "release", "--id", request["id"], version)
    rig.tierfs("dataset", "delete", version)
    assert not images(rig) and not version.exists()


@once
@pytest.mark.parametrize("how", ["command", "helper", "lazy", "recursive", "forced", "sigterm", "killed"])
def test_no_kind_of_unmount_leaves_anything_behind(rig, how):
    if how == "helper":
        install_helper(rig)
    version = requested(rig)
    devices = loop_devices(rig)
    assert len(devices) == 1
    if how == "command":
        with opened(version / "a"):
            assert f"{version} is busy" in rig.tierfs("umount", rig.mnt, expect=1).stderr
        rig.tierfs("umount", rig.mnt)
    elif how == "helper":
        run("umount", rig.mnt)
    elif how == "forced":  # This cuts the connection, whether or not the mount is then busy.
        run("umount", "--force", "--internal-only", rig.mnt, expect=None)
        wait_for(lambda: not rig.processes(), "the daemon to exit")
        if rig.is_mounted():
            rig.tierfs("umount", rig.mnt)
    elif how == "sigterm":
        supervisor = int(mounts_under(rig.root)[str(rig.mnt)].removeprefix("tierfs:"))
        with opened(version / "big") as held:
            send_signal([supervisor], signal.SIGTERM)
            wait_for(lambda: not rig.processes(), "the daemon to exit")
            with contextlib.suppress(OSError):
                assert_same(os.pread(held, 4 * MIB, 0), FILES["big"])
    elif how == "killed":
        rig.kill(unmount=False)
        rig.tierfs("umount", rig.mnt)
    else:
        run("umount", f"--{how}", rig.mnt)
    wait_for(lambda: not rig.processes(), "the daemon to exit")
    assert not mounts_under(rig.root)
    wait_ended(devices)


@once
def test_users_have_packs_mounted_and_modes_and_acls_hold_there(rig):
    need_erofs()
    users.mount(rig, {})
    users.give(rig / "d", ALICE)
    users.python(ALICE, rig, "for name in 'open', 'own', 'shared': open(f'd/{name}', 'w').write(name)")
    for name in "own", "shared":
        (rig / "d" / name).chmod(0o600)
    run("setfacl", "-m", f"u:{BOB}:r", rig / "d/shared")
    version = rig / "d@v1"
    users.by(ALICE, rig, "dataset", "create", "--pack", rig / "d", "v1")
    job = f"stat -f -c %t {version}; cd {version}; cat open shared own"
    ran = users.by(BOB, rig, "dataset", "run", version, "--", "sh", "-c", job, expect=1)
    assert ran.stdout.endswith(f"{EROFS}\nopenshared") and "own: Permission denied" in ran.stderr
    assert not images(rig)
    users.by(BOB, rig, "dataset", "request", version)
    assert "Permission denied" in run("cat", version / "shared", expect=1, **as_user(users.CAROL)).stderr


@once
def test_fuse_serves_a_pack_that_cannot_be_mounted_and_says_why(rig):
    rig.mount(under("d", FILES), options=["allow_root"])
    freeze(rig, "d", "v1", "--pack")
    rig.tierfs("dataset", "request", rig / "d@v1")
    assert not images(rig) and "allow_root" in show(rig)["served_by_reason"]
    assert_tree(read_tree(rig / "d@v1"), FILES)


@once
def test_a_mount_without_root_packs_and_serves_a_version(rig):
    rig.share_binary()
    rig.cold.put(under("d", FILES))
    as_owner = f"""
        ./tierfs {shlex.join(map(str, rig.mount_arguments()))} >&2
        trap './tierfs umount mnt >&2' EXIT
        ./tierfs dataset create --pack mnt/d v1
        ./tierfs dataset run mnt/d@v1 -- sh -ec 'diff -r --no-dereference cold/d mnt/d@v1
                                                 ./tierfs dataset show mnt/d@v1'"""
    assert "the mount was not made by root" in users.run_with_fuse(NOBODY, rig, as_owner).stdout


@once
@pytest.mark.parametrize("propagation", ["slave", "private"])
def test_a_running_container_follows_requests_and_keeps_no_image(rig, propagation):
    version = requested(rig)
    run("mount", "--make-rshared", rig.mnt)
    script = f"while read _; do echo $(stat -f -c %t {version}) $(cat {version}/sub/b); done"
    container = rig.spawn("unshare", "--mount", "--propagation", propagation, "sh", "-c", script,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def look():
        print(file=container.stdin, flush=True)
        return container.stdout.readline().split()

    assert look() == [EROFS, "b"]
    rig.tierfs("dataset", "release", version)
    assert look() == [FUSE, "b"]
    wait_for(lambda: not loop_devices(rig), "the loop device to end")
    rig.tierfs("dataset", "request", version)
    assert look() == [EROFS if propagation == "slave" else FUSE, "b"]
    container.communicate()


@once
def test_a_container_reads_a_pack_whether_or_not_it_sees_the_mount(rig):
    version = requested(rig)
    (rig.root / "inside").mkdir()
    for bind, kind in ("--rbind", EROFS), ("--bind", FUSE):
        script = f"mount {bind} {rig.mnt} inside && cd inside/{version.name} && stat -f -c %t . && cat sub/b"
        assert run("unshare", "--mount", "sh", "-c", script, cwd=rig.root).stdout == f"{kind}\nb"
    assert images(rig) == [str(version)]


@pytest.mark.s3_only
def test_an_outage_gives_errors_for_what_is_not_on_flash_and_then_passes(rig, proxy):
    tree = {f"{number:02}": pattern(number, MIB) for number in range(24)}
    rig.cold.settings["outage"] = "1s"
    version = requested(rig, tree, hot=8 * MIB, warm=None)
    proxy.set(outage=True)
    assert_same((version / "00").read_bytes(), tree["00"])
    with fails_with(errno.EIO):
        (version / "23").read_bytes()
    proxy.set(outage=False)
    wait_for(lambda: rig.tier("cold")["healthy"], "the outage to end")
    assert_tree(read_tree(version), tree)
    assert images(rig) == [str(version)]


@once
def test_removing_the_directory_above_a_pack_strands_no_mount(rig):
    version = requested(rig, FILES, "sets/d")
    assert "busy" in run("rm", "-r", rig / "sets", expect=1).stderr
    assert_tree(read_tree(version), FILES)
    rig.tierfs("dataset", "release", version)
    (rig / "sets").rmdir()
    wait_for(lambda: not loop_devices(rig), "the loop device to end")
    rig.tierfs("umount", rig.mnt)


def reads_whole(version):
    with contextlib.suppress(OSError):
        return (version / "big").read_bytes() == FILES["big"]


@once
def test_a_mounted_pack_gives_the_bytes_that_scrub_has_mended(rig):
    version = requested(rig)
    [copy] = rig.copies("hot")
    with opened(copy, os.O_RDWR) as fd:
        os.pwrite(fd, b"damage", MIB)
        os.fsync(fd)
    assert (version / "big").read_bytes() != FILES["big"]
    assert "rewritten from the cold tier" in rig.tierfs("scrub", rig.mnt, expect=None).stdout
    wait_for(lambda: reads_whole(version) and images(rig), "the kernel to give the mended bytes")


@once
@pytest.mark.parametrize("restarted", [False, True])
def test_new_readers_of_a_pack_go_round_a_dead_disk(rig, restarted):
    disk = Disk(rig, "disk", inodes=512)
    rig.hot, rig.index = disk.path / "hot", rig.root / "index"
    version = requested(rig, hot=16 * MIB, stall_timeout="2s")
    if restarted:
        rig.kill_worker()
    disk.fail()
    wait_for(lambda: not rig.tier("hot")["healthy"], "the disk to be noticed")
    wait_for(lambda: reads_whole(version), "a new open to be served from elsewhere")


@once
def test_a_mounted_pack_survives_a_restart_a_drain_and_a_demote(rig):
    rig.spread(2)
    version = requested(rig)
    [holder] = [drive["path"] for drive in rig.tier("hot")["drives"] if drive["files"]]
    rig.kill_worker()
    rig.tierfs("drain", holder, rig.mnt, expect=None)
    rig.demote("d@v1", expect=None)
    assert_tree(read_tree(version), FILES)
    rig.tierfs("dataset", "release", version)
    wait_for(lambda: not loop_devices(rig), "the loop device to end")
    wait_for(lambda: not rig.tierfs("drain", holder, rig.mnt, expect=None).returncode, "the image to close")
    rig.tierfs("fsck", rig.mnt)


@once
def test_a_compressed_image_is_mounted(rig):
    need_erofs()
    tree = {f"{n}": b"%d text\n" % n * 200_000 for n in range(4)}
    rig.mount(under("d", tree), hot=MIB, sections={"warm": {"compress": "auto"}})
    freeze(rig, "d", "v1", "--pack")
    rig.promote("d@v1", to="warm")
    wait_for(lambda: rig.tier("warm")["compressed_files"], "the image to be compressed")
    rig.tierfs("dataset", "request", rig / "d@v1")
    assert images(rig)
    assert_tree(read_tree(rig / "d@v1"), tree)
    rig.tierfs("scrub", rig.mnt)


@once
def test_a_real_file_is_never_mounted_in_place_of_a_pack(rig):
    need_erofs()
    rig.mount(under("d", FILES) | {"forged/a": b"forged"})
    freeze(rig, "d")
    [record] = (rig.hot / "index/catalog").glob("*.json")
    freeze(rig, "forged", "v1", "--pack")
    (rig / f".tierfs-image-{record.stem}").write_bytes(join_parts(rig, "forged@v1").read_bytes())
    rig.tierfs("dataset", "pack", rig / "d@v1")
    rig.tierfs("dataset", "request", rig / "d@v1")
    assert_tree(read_tree(rig / "d@v1"), FILES)
    assert not images(rig) and "hides its image" in rig.tierfs("dataset", "show", rig / "d@v1").stdout
