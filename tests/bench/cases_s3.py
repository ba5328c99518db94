"""The S3 cases: a server on loopback, with the latency and speed of AWS."""

import collections
import contextlib
import itertools
import mmap
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import Figure, peak_memory
from cheap_s3 import cheap_s3
from cold import S3Cold
from scratch import DAY_S
from rig import Rig
from s3_proxy import s3_proxy
from s3_servers import s3_server
from support import KIB, MIB, opened, pattern, read_range, run, wait_for

LINK = {"latency_s": 0.02, "bandwidth_bytes_per_s": 80e6}
GIB = 1024 * MIB
OUTAGE_S = 30
RCLONE_STREAMS = (8, 16, 32)


class Bucket:
    """Filled through `server`, and read through `proxy`, which is slow and counts."""

    def __init__(self, server, proxy):
        self.server, self.proxy, self.cold = server, proxy, S3Cold(server)
        self.cold.settings["endpoint"] = proxy.endpoint
        self.remote = f":s3:{self.cold.bucket}/{self.cold.PREFIX}"
        self.environment = server.env(proxy.endpoint) | {
            "RCLONE_CONFIG": os.devnull, "RCLONE_S3_PROVIDER": "Minio", "RCLONE_S3_ENV_AUTH": "true",
            "RCLONE_S3_ENDPOINT": proxy.endpoint,
            "AWSACCESSKEYID": server.access_key, "AWSSECRETACCESSKEY": server.secret_key}

    def key(self, name):
        return f"/{self.cold.bucket}/{self.cold.PREFIX}{name}"

    def put_large(self, name, size, _scratch=None):
        self.server.put(self.key(name), itertools.repeat(pattern(name, MIB), size // MIB))

    def put_many(self, names, data):
        self.server.put(self.key(names[0]), data)
        self.server.copy(self.key(names[0]), [self.key(name) for name in names[1:]])

    def put_folder(self, local):
        """With a marker for each directory, which s3fs needs."""
        marker = b"", {"content-type": "application/x-directory"}
        self.server.put(self.key(""), *marker)
        for path in local.rglob("*"):
            name = path.relative_to(local)
            self.server.put(*((self.key(f"{name}/"), *marker) if path.is_dir()
                              else (self.key(name), path.read_bytes())))

    @contextlib.contextmanager
    def rig(self):
        """A node that has never seen the bucket."""
        os.sync()
        self.proxy.counters(reset=True)
        rig = Rig(lambda _path: self.cold, passthrough=True, timeout=DAY_S)
        try:
            yield rig
        finally:
            with contextlib.redirect_stdout(None):
                rig.close()

    @contextlib.contextmanager
    def mounted_by(self, point, *command):
        os.sync()
        point.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile() as log, \
                subprocess.Popen(command, env=self.environment, cwd=point.parent, stdout=log,
                                 stderr=log) as peer:
            try:
                wait_for(lambda: point.is_mount() or peer.poll() is not None, f"{command[0]} to mount")
                assert point.is_mount(), Path(log.name).read_text()
                yield point
            finally:
                run("umount", "--lazy", point, expect=None)
                peer.kill()


@contextlib.contextmanager
def slow_bucket(parent="/dev/shm"):
    """In memory by default, since a real bucket does not share the node's disk."""
    with cheap_s3(parent, **LINK) as server:
        yield Bucket(server, server.link)


@contextlib.contextmanager
def proxied_bucket():
    """The tests' server and proxy, which can inject faults but take much of the CPU."""
    with s3_server("/dev/shm") as server, s3_proxy(server.endpoint, **LINK) as proxy:
        yield Bucket(server, proxy)


def seconds_for(work, *arguments, **options):
    started = time.monotonic()
    work(*arguments, **options)
    return time.monotonic() - started


def read_through(path):
    with open(path, "rb", buffering=0) as file:
        buffer = bytearray(MIB)
        assert sum(iter(lambda: file.readinto(buffer), 0)) == path.stat().st_size


def touch_every_page(path):
    with opened(path) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        assert len(mapping[::mmap.PAGESIZE]) == path.stat().st_size // mmap.PAGESIZE


def rclone_copy_s(bucket, folder, streams):
    os.sync()
    seconds = seconds_for(
        run, "rclone", "copyto", f"{bucket.remote}f", folder / "copy", "--ignore-checksum", "--inplace",
        f"--multi-thread-streams={streams}", "--multi-thread-cutoff=1M", "--buffer-size=0",
        env=bucket.environment)
    (folder / "copy").unlink()
    return seconds


def other_mounts(bucket, point):
    yield "rclone mount", bucket.mounted_by(
        point, "rclone", "mount", bucket.remote, point, "--vfs-read-chunk-streams=16",
        "--vfs-read-chunk-size=8M", "--max-read-ahead=1M", "--no-checksum", "--quiet")
    if shutil.which("s3fs"):
        yield "s3fs", bucket.mounted_by(
            point, "s3fs", f"{bucket.cold.bucket}:/{bucket.cold.PREFIX.rstrip('/')}", point, "-f", "-o",
            f"url={bucket.proxy.endpoint},use_path_request_style,parallel_count=16,multipart_size=16,"
            "dbglevel=crit")


def s3_stream(bench):
    """One reader of one cold 2 GiB object, beside the best of three parallel downloads"""
    if not shutil.which("rclone"):
        raise SystemExit("s3-stream needs rclone 1.68 or newer on PATH")
    size = bench.scaled(2048) * MIB
    seconds, fetched, footers = {}, {"read": [], "mmap": []}, []
    with slow_bucket() as bucket:
        bucket.put_large("f", size, bench.folder)
        bucket.cold.put({"": b""})  # s3fs needs a marker for the prefix.
        for _ in range(bench.repeats):
            best = min(rclone_copy_s(bucket, bench.folder, streams) for streams in RCLONE_STREAMS)
            seconds.setdefault("rclone copy", []).append(best)
            for way, read in ("read", read_through), ("mmap", touch_every_page):
                with bucket.rig() as rig:
                    rig.mount(hot=16 * GIB, warm=None)
                    seconds.setdefault(way, []).append(seconds_for(read, rig / "f"))
                    rig.wait_closed()
                    fetched[way].append(bucket.proxy.counters()["bytes_down"] / size)
            for peer, mount in other_mounts(bucket, bench.folder / "peer"):
                with mount as root:
                    seconds.setdefault(peer, []).append(seconds_for(read_through, root / "f"))
            with bucket.rig() as rig:
                rig.mount(hot=16 * GIB, warm=None)
                assert read_range(rig / "f", size - 64_000, 64_000) == pattern("f", MIB)[-64_000:]
                rig.wait_status(open_handles=0, buffer_bytes=0)
                footers.append(bucket.proxy.counters()["bytes_down"] / MIB)

    for name, samples in seconds.items():
        yield Figure(name, [size / each / 1e6 for each in samples], "MB/s")
    yardstick = seconds.pop("rclone copy")
    for name, samples in seconds.items():
        ratios = [theirs / ours for ours, theirs in zip(samples, yardstick)]
        yield Figure(f"{name} / rclone copy", ratios, "x", at_least=0.8 if name in fetched else None)
    for way, samples in fetched.items():
        yield Figure(f"fetched by {way} / size", samples, "x", at_most=1.1)
    yield Figure("fetched for the last 64 kB", footers, "MiB", at_most=2)


def s3_scan(bench):
    """First mount of 200,000 objects: half under one prefix, and half under a hundred"""
    half = bench.scaled(100_000)
    names = [f"flat/{n:06}" for n in range(half)] + [f"tree/{n % 100}/{n:06}" for n in range(half)]
    firsts, scans, requests, checks = [], [], [], []
    with slow_bucket() as bucket:
        bucket.put_many(names, b"data")
        for _ in range(bench.repeats):
            with bucket.rig() as rig:
                started = time.monotonic()
                rig.mount()
                assert (rig / names[half - 1]).read_bytes() == b"data"
                firsts.append(time.monotonic() - started)
                wait_for(lambda: not rig.peek()["unlisted_directories"], "the scan", timeout=3600)
                scans.append(time.monotonic() - started)
                bucket.proxy.counters(reset=True)
                for settings, counts in ({"refresh": "never"}, requests), ({"refresh": "auto"}, checks):
                    rig.remount(**settings)
                    assert run("find", rig.mnt, "-type", "f", "-ls").stdout.count("\n") == len(names)
                    counts.append(bucket.proxy.counters(reset=True)["requests"])
    yield Figure("mount and first read", firsts, "s", at_most=2)
    yield Figure("scan", scans, "s")
    yield Figure("requests by remount, find", [sum(requests)], "", at_most=0)  # With `refresh = never`.
    yield Figure("with the view kept current", checks, "")


def count_failures(step, names):
    """Calls step(name) for each, and counts those that raise or return False."""
    def fails(name):
        try:
            return not step(name)
        except OSError:
            return True

    return sum(map(fails, names))


def s3_faults(bench):
    """32 readers and 4 writers, with 5% of replies cut, delayed or 503, and a 30 s outage midway"""
    sizes = [110 * KIB] * bench.scaled(20) + [3 * MIB, 20 * MIB]
    shares = [{f"{n}/{i}": size for i, size in enumerate(sizes)} for n in range(36)]
    old, new = collections.ChainMap(*shares[:32]), collections.ChainMap(*shares[32:])
    bad_reads, bad_writes, faults = [], [], []
    for seed in range(bench.repeats):
        with proxied_bucket() as bucket, bucket.rig() as rig, ThreadPoolExecutor(len(shares)) as pool:
            def read(name):
                return (rig / name).read_bytes() == pattern(name, old[name])

            def write(name):
                (rig / name).parent.mkdir(exist_ok=True)
                return (rig / name).write_bytes(pattern(name, new[name]))

            bucket.cold.put({name: pattern(name, size) for name, size in old.items()})
            bucket.proxy.set(fault_rate=0.05, seed=seed)
            rig.mount(hot=512 * MIB, warm=None)
            readers = [pool.submit(count_failures, read, share) for share in shares[:32]]
            writers = [pool.submit(count_failures, write, share) for share in shares[32:]]
            wait_for(lambda: bucket.proxy.counters()["bytes_down"] > sum(old.values()) / 4, "reads", 600)
            bucket.proxy.set(outage=True)
            assert not all(reader.done() for reader in readers)
            time.sleep(OUTAGE_S)
            bucket.proxy.set(outage=False)
            bad_reads.append(sum(reader.result() for reader in readers))
            refused = sum(writer.result() for writer in writers)
            rig.flush(timeout="10m")
            lost = count_failures(lambda name: bucket.cold.read(name) == pattern(name, new[name]), new)
            bad_writes.append(refused + lost)
            faults.append(bucket.proxy.counters()["faults"])
    yield Figure("faults injected", faults, "")
    yield Figure("failed or wrong reads, total", [sum(bad_reads)], "", at_most=0)
    yield Figure("failed uploads, total", [sum(bad_writes)], "", at_most=0)


def s3_memory(bench):
    """64 readers, each of its own cold 128 MiB object, with flash for an eighth of them"""
    size, names = bench.scaled(128) * MIB, [str(n) for n in range(64)]
    with slow_bucket(bench.folder) as bucket:
        for name in names:
            bucket.put_large(name, size, bench.folder)
        for budget in 512 * MIB, 128 * MIB:
            peaks, fetched, speeds = [], [], []
            for _ in range(bench.repeats):
                with bucket.rig() as rig, ThreadPoolExecutor(len(names)) as pool:
                    rig.mount(hot=8 * size, warm=None, memory=budget)
                    seconds = seconds_for(lambda: list(pool.map(read_through, rig.mnt.iterdir())))
                    peaks.append(sum(map(peak_memory, rig.processes())) / budget)
                    fetched.append(bucket.proxy.counters()["bytes_down"] / size / len(names))
                    speeds.append(size * len(names) / seconds / 1e6)
            yield Figure(f"peak memory / {budget // MIB} MiB", peaks, "x", at_most=1.2)
            yield Figure("  fetched / size", fetched, "x")
            yield Figure("  speed", speeds, "MB/s")


S3_CASES = {case.__name__.replace("_", "-"): case for case in (s3_stream, s3_scan, s3_faults, s3_memory)}
