"""The filesystems that are compared, each at its best settings, as context managers."""

import contextlib
import tempfile
from pathlib import Path

from support import MIB

ROOMY_BYTES = 32768 * MIB


@contextlib.contextmanager
def tierfs(bucket, flash_bytes=ROOMY_BYTES, passthrough=True):
    """Gives the rig, with the defaults of a real mount."""
    with bucket.rig() as rig:
        rig.passthrough = passthrough
        rig.mount(hot=flash_bytes, warm=None, writeback_delay="3s")
        if rig.status()["passthrough"] != passthrough:
            raise SystemExit("passthrough is off: it needs Linux 6.9")
        rig.wait_scanned()
        yield rig


@contextlib.contextmanager
def rclone(bucket, folder, flash_bytes=ROOMY_BYTES):
    with tempfile.TemporaryDirectory(dir=folder) as home, bucket.mounted_by(
            Path(home, "mnt"), "rclone", "mount", bucket.remote, f"{home}/mnt", f"--cache-dir={home}/cache",
            "--vfs-cache-mode=full", f"--vfs-cache-max-size={flash_bytes}B", "--vfs-cache-max-age=24h",
            f"--vfs-cache-poll-interval={'1h' if flash_bytes == ROOMY_BYTES else '1s'}",
            "--vfs-fast-fingerprint", "--use-server-modtime", "--no-checksum", "--dir-cache-time=24h",
            "--attr-timeout=24h", "--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=8M",
            "--max-read-ahead=1M", "--transfers=16", "--s3-no-head", "--s3-no-check-bucket", "-q") as root:
        yield root


@contextlib.contextmanager
def s3fs(bucket, folder):
    with tempfile.TemporaryDirectory(dir=folder) as home, bucket.mounted_by(
            Path(home,
                 "mnt"), "s3fs", f"{bucket.cold.bucket}:/{bucket.cold.PREFIX.rstrip('/')}", f"{home}/mnt",
            "-f", "-o", f"url={bucket.proxy.endpoint},use_path_request_style,use_cache={home}/cache,"
            "parallel_count=16,multipart_size=16,multireq_max=64,"
            "max_stat_cache_size=1000000,stat_cache_expire=86400,enable_noobj_cache,kernel_cache,"
            "attr_timeout=86400,entry_timeout=86400,dbglevel=crit") as root:
        yield root


@contextlib.contextmanager
def mergerfs(bucket, folder, branch):
    """It has no cold tier, so it is given the local files."""
    with tempfile.TemporaryDirectory(dir=folder) as home, bucket.mounted_by(
            Path(home, "mnt"), "mergerfs", "-f", "-o",
            "cache.files=auto-full,cache.attr=86400,cache.entry=86400,cache.negative_entry=86400,"
            "cache.readdir=true,xattr=nosys,minfreespace=0,use_ino", branch, f"{home}/mnt") as root:
        yield root
