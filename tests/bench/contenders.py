"""The filesystems that are compared. tierfs has its defaults, and each peer its best settings for training.

Each is a context manager that takes an Arena and the size of its cache, and gives a Mount on a fresh node.
Every peer is given the loopback endpoint and keys, and has its usage reports and detection turned off.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from rig import send_signal
from support import MIB, run, sync_path, wait_for

ROOMY_BYTES = 32768 * MIB
WARM_UP_THREADS = 128
READAHEAD_KB = "1024"  # As tierfs sets for itself.


@dataclass
class Mount:
    root: Path
    pids: Callable = list
    warm_up: Callable | None = None  # Its own command for that, which takes a path.
    flush: Callable = lambda: None  # Whatever must follow close() for a file to be in the bucket.
    rig: object = None


def pids_naming(folder):
    """On their command line, or as their working directory. Peers rewrite the one or change the other."""
    def names_it(process):
        with contextlib.suppress(OSError):
            return (os.fsencode(folder) in (process / "cmdline").read_bytes()
                    or os.readlink(process / "cwd") == folder)

    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if names_it(process)]


@contextlib.contextmanager
def peer_home(arena):
    """Whatever still runs there is killed."""
    with tempfile.TemporaryDirectory(dir=arena.folder) as home:
        Path(home, "cache").mkdir()
        try:
            yield home
        finally:
            send_signal(pids_naming(home), 9)
            wait_for(lambda: not pids_naming(home), "a peer to exit")


@contextlib.contextmanager
def mounted(arena, home, *command):
    with arena.bucket.mounted_by(Path(home, "mnt"), *command) as root:
        device = root.stat().st_dev
        Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb").write_text(READAHEAD_KB)
        yield Mount(root, lambda: pids_naming(home))


@contextlib.contextmanager
def ext4(arena, _flash_bytes):
    yield Mount(arena.local)


@contextlib.contextmanager
def tierfs(arena, flash_bytes, passthrough=True):
    with arena.bucket.rig() as rig:
        rig.passthrough = passthrough
        rig.mount(hot=flash_bytes, warm=None, writeback_delay="3s")
        if rig.status()["passthrough"] != passthrough:
            raise SystemExit("passthrough is off: it needs Linux 6.9")
        rig.wait_scanned()
        yield Mount(rig.mnt, rig.processes, rig.promote, rig.flush, rig)


@contextlib.contextmanager
def juicefs_volume(arena):
    """JuiceFS has a format of its own, so the files are copied in. Its metadata is in a Redis on this node,
    which adds no latency. Gives Redis's socket."""
    bucket = arena.bucket
    with peer_home(arena) as home, subprocess.Popen(
            ["redis-server", "--port", "0", "--unixsocket", f"{home}/redis", "--save", "", "--dir", home],
            stdout=subprocess.DEVNULL) as redis:
        try:
            wait_for(Path(home, "redis").exists, "Redis to start")
            run("juicefs", "--no-agent", "format", "--storage=minio", "--trash-days=0",
                f"--bucket={bucket.server.endpoint}/{bucket.cold.bucket}",
                f"--access-key={bucket.server.access_key}", f"--secret-key={bucket.server.secret_key}",
                f"unix://{home}/redis", "juicefs", env=bucket.environment)
            with juicefs_mount(arena, f"{home}/redis", bucket.server.endpoint, ROOMY_BYTES,
                               "--cache-size=0") as mount:
                run("cp", "-rT", arena.local, mount.root)
            yield f"{home}/redis"
        finally:
            redis.kill()


@contextlib.contextmanager
def small_disk(path, size):
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path)
    try:
        yield
    finally:
        run("umount", "--lazy", path)


@contextlib.contextmanager
def juicefs_mount(arena, socket, endpoint, flash_bytes, *flags):
    """With no eviction it ignores --cache-size and fills its disk, so that disk is given the size."""
    with peer_home(arena) as home, small_disk(f"{home}/cache", flash_bytes) if flash_bytes < ROOMY_BYTES \
            else contextlib.nullcontext(), mounted(
            arena, home, "juicefs", "--no-agent", "--quiet", "mount", "--no-usage-report", "--no-syslog",
            "--metrics=127.0.0.1:0", "--backup-meta=0", "--no-bgjob", "--hide-internal",
            f"--bucket={endpoint}/{arena.bucket.cold.bucket}", f"--cache-dir={home}/cache",
            "--free-space-ratio=0.01", "--cache-eviction=none", "--verify-cache-checksum=none",
            "--buffer-size=1024", "--max-uploads=50", "--max-fuse-io=1M", "--attr-cache=24h",
            "--entry-cache=24h", "--dir-entry-cache=24h", "--readdir-cache", "--open-cache=24h",
            "--open-cache-limit=0", *flags, f"unix://{socket}", f"{home}/mnt") as mount:
        mount.pids = lambda: {*pids_naming(home), *pids_naming(socket)}
        mount.warm_up = lambda path: run("juicefs", "--no-agent", "warmup", f"--threads={WARM_UP_THREADS}",
                                         mount.root / path, env=arena.bucket.environment)
        yield mount


def juicefs(arena, flash_bytes):
    """Fetching the whole block around a small read only pays if there is room to keep it."""
    return juicefs_mount(arena, arena.juicefs_socket, arena.bucket.proxy.endpoint, flash_bytes,
                         f"--prefetch={int(flash_bytes == ROOMY_BYTES)}")


@contextlib.contextmanager
def mountpoint(arena, flash_bytes):
    bucket = arena.bucket
    with peer_home(arena) as home, mounted(
            arena, home, "mount-s3", "--foreground", "--no-log", f"--endpoint-url={bucket.proxy.endpoint}",
            f"--region={bucket.server.region}", "--force-path-style", f"--prefix={bucket.cold.PREFIX}",
            f"--cache={home}/cache", f"--max-cache-size={max(flash_bytes // MIB, 1)}",
            "--metadata-ttl=indefinite", f"--max-threads={WARM_UP_THREADS}", "--maximum-throughput-gbps=25",
            "--allow-delete", bucket.cold.bucket, f"{home}/mnt") as mount:
        yield mount


@contextlib.contextmanager
def geesefs(arena, flash_bytes):
    """Its disk cache has no size, and takes only what leaves its memory. So a small cache is memory alone."""
    bucket = arena.bucket
    with peer_home(arena) as home, mounted(
            arena, home, "geesefs", "-f", f"--log-file={home}/log", f"--endpoint={bucket.proxy.endpoint}",
            f"--region={bucket.server.region}", "--no-detect", "--list-type=2", "--no-checksum",
            "--stat-cache-ttl=24h", "--entry-limit=1000000", "--disable-xattr",
            "--max-flushers=32", "--max-parallel-parts=32", "--part-sizes=25",
            "--read-ahead-large=204800", "--read-ahead-parallel=10240",
            *([f"--cache={home}/cache", "--memory-limit=4000"] if flash_bytes == ROOMY_BYTES
              else [f"--memory-limit={max(flash_bytes // MIB, 1)}"]),
            f"{bucket.cold.bucket}:{bucket.cold.PREFIX}", f"{home}/mnt") as mount:
        mount.flush = lambda: sync_path(mount.root)
        yield mount


@contextlib.contextmanager
def rclone(arena, flash_bytes):
    """Needs 1.68 or newer."""
    with peer_home(arena) as home, mounted(
            arena, home, "rclone", "mount", arena.bucket.remote, f"{home}/mnt", f"--cache-dir={home}/cache",
            "--vfs-cache-mode=full", f"--vfs-cache-max-size={flash_bytes}B", "--vfs-cache-max-age=24h",
            f"--vfs-cache-poll-interval={'1h' if flash_bytes == ROOMY_BYTES else '1s'}",
            "--vfs-fast-fingerprint", "--use-server-modtime", "--no-checksum", "--dir-cache-time=24h",
            "--attr-timeout=24h", "--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=8M",
            "--max-read-ahead=1M", "--s3-no-head", "--s3-no-check-bucket", "-q") as mount:
        yield mount


@contextlib.contextmanager
def s3fs(arena, _flash_bytes):
    bucket = arena.bucket
    with peer_home(arena) as home, mounted(
            arena, home, "s3fs", f"{bucket.cold.bucket}:/{bucket.cold.PREFIX.rstrip('/')}", f"{home}/mnt",
            "-f", "-o", f"url={bucket.proxy.endpoint},use_path_request_style,use_cache={home}/cache,"
            "parallel_count=16,multipart_size=16,multireq_max=64,"
            "max_stat_cache_size=1000000,stat_cache_expire=86400,enable_noobj_cache,kernel_cache,"
            "attr_timeout=86400,entry_timeout=86400,dbglevel=crit") as mount:
        yield mount


@contextlib.contextmanager
def mergerfs(arena, _flash_bytes):
    """It has no cold tier, so it is given the local files. Passthrough needs 2.41 or newer."""
    with peer_home(arena) as home, mounted(
            arena, home, "mergerfs", "-f", "-o",
            "passthrough.io=rw,cache.files=auto-full,cache.attr=86400,cache.entry=86400,"
            "cache.negative-entry=86400,cache.readdir=true,xattr=nosys,minfreespace=0",
            arena.local, f"{home}/mnt") as mount:
        yield mount


S3_PEERS = {"JuiceFS": juicefs, "Mountpoint": mountpoint, "GeeseFS": geesefs, "rclone": rclone, "s3fs": s3fs}
PEERS = S3_PEERS | {"mergerfs": mergerfs}
CONTENDERS = {"ext4": ext4, "tierfs": tierfs} | PEERS
PROGRAMS = {"JuiceFS": ["juicefs", "redis-server"], "Mountpoint": ["mount-s3"], "GeeseFS": ["geesefs"],
            "rclone": ["rclone"], "s3fs": ["s3fs"], "mergerfs": ["mergerfs"]}


def missing_programs(peer):
    return [program for program in PROGRAMS[peer] if not shutil.which(program)]


def version(peer):
    result = run(PROGRAMS[peer][0], "--version", expect=None)
    return re.search(r"\d+(\.\d+)+|$", result.stdout + result.stderr)[0]
