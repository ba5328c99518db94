"""The groups that wait for the bucket, which has 20 ms to the first byte and 80 MB/s a connection."""

import contextlib
import os
import random
import shutil

from arena import Arena, take_turns, timed
from cases_s3 import GIB, read_through, touch_every_page
from report import BEST_PEER, Row
from rig import BINARY
from support import KIB, MIB, opened, run

IMAGE_BYTES = 110_000
RECORD_BYTES = 8 * KIB
READERS = 8
PIECE_BYTES = 8 * MIB


def speeds(samples):
    return {name: [rate / 1e6 for rate, _ in pairs] for name, pairs in samples.items()}


def cpu_row(name, unit, unit_bytes, samples, **target):
    costs = {peer: [cost * unit_bytes for _, cost in pairs] for peer, pairs in samples.items()}
    return Row(name, unit, costs, BEST_PEER, less_is_better=True, **target)


def fresh_turns(arena, work, names=None):
    """work(mount) returns the bytes that it has moved."""
    def sample(name):
        with arena.mount(name) as mount:
            return timed(lambda: work(mount), mount.pids(), size)

    size = sum((arena.local / name).stat().st_size for name in arena.names("**/*"))
    return take_turns(arena.bench, names or arena.from_s3, sample)


def half_cached_rows(arena, name, size, fill, draw, read):
    """Each contender has flash for half of `size`, and has been through fill(root). draw() gives the lines of
    a plan, and read(root, lines) the bytes read."""
    def sample(name):
        root, lines = mounts.get(name, mounts["tierfs"]).root, draw()

        def work():
            if name == "planned":
                run(BINARY, "plan", root, input="".join(f"{line}\n" for line in lines))
            return read(root, lines)

        return timed(work)

    with contextlib.ExitStack() as stack:
        mounts = {name: stack.enter_context(arena.mount(name, size // 2)) for name in arena.from_s3
                  if name != "s3fs"}  # Its cache has no size.
        for mount in mounts.values():
            fill(mount.root)
        samples = speeds(take_turns(arena.bench, [*mounts, "planned"], sample))
    planned = {"tierfs": samples.pop("planned")}
    yield Row(name, "MB/s", samples, BEST_PEER, 1)
    yield Row(f"{name}, tierfs with a plan", "MB/s", samples | planned, BEST_PEER, 3)


def images(bench):
    """Shuffled epochs of 110 kB files from S3, with 8 readers. The later ones have flash for half"""
    def epoch(mount, root=None):
        return arena.read(root or mount.root / "d", names, READERS)

    def warmed_epoch(mount):
        arena.warm_up(mount, "d")
        return epoch(mount)

    def packed_epoch(mount):
        mount.rig.tierfs("dataset", "request", "--no-wait", mount.root / "d@v1")
        return epoch(mount, mount.root / "d@v1")

    names = [f"c{n % 20:02}/{n:05}" for n in range(bench.scaled(2000))]
    with Arena(bench, tree={f"d/{name}": os.urandom(IMAGE_BYTES) for name in names}) as arena:
        first = fresh_turns(arena, epoch)
        yield Row("First epoch of 110 kB files", "MB/s", speeds(first), BEST_PEER, 2)
        yield cpu_row("CPU in that epoch", "s for 1,000 files", 1000 * IMAGE_BYTES, first, at_most=1)
        yield Row("Warm-up and first epoch", "MB/s", speeds(fresh_turns(arena, warmed_epoch)), BEST_PEER, 1)
        yield from half_cached_rows(
            arena, "Later epochs", len(names) * IMAGE_BYTES,
            lambda root: arena.read(root / "d", names, 64),
            lambda: [f"d/{name}" for name in random.sample(names, len(names))],
            lambda root, lines: arena.read_paths([root / line for line in lines], READERS))
        with arena.mount("tierfs") as mount:
            mount.rig.tierfs("dataset", "create", "--pack", mount.root / "d", "v1")
        yield Row("First epoch, tierfs packed", "MB/s",
                  speeds(first | fresh_turns(arena, packed_epoch, ["tierfs"])), BEST_PEER, 5)


def shards(bench):
    """The first epoch of 147 MB files from S3, with 4 readers"""
    def epoch(mount):
        return arena.read(mount.root, arena.names("tierfs-bench/*/*/*"), 4)

    def warmed_epoch(mount):
        arena.warm_up(mount, "tierfs-bench")
        return epoch(mount)

    with Arena(bench, ["--load=unet3d", f"--files={bench.scaled(8)}"]) as arena:
        first = fresh_turns(arena, epoch)
        yield Row("First epoch of 147 MB files", "MB/s", speeds(first), BEST_PEER, 1.2)
        yield cpu_row("CPU in that epoch", "s a GiB", GIB, first, at_most=1)
        yield Row("Warm-up and first epoch of them", "MB/s", speeds(fresh_turns(arena, warmed_epoch)),
                  BEST_PEER, 1)


def write_file(path, size, piece):
    with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        return sum(os.write(fd, piece) for _ in range(size // len(piece)))


def arena_with_file(bench, pieces):
    arena = Arena(bench)
    return arena, write_file(arena.local / "f", bench.scaled(pieces) * PIECE_BYTES, os.urandom(PIECE_BYTES))


def download(arena, size):
    """curl fetches the file to the same disk, in ranges of 8 MiB and 32 at once."""
    (folder := arena.folder / "download").mkdir()
    config = "next\n".join(f"url = {arena.bucket.proxy.endpoint}{arena.bucket.key('f')}\nfail\n"
                           f"range = {at}-{at + PIECE_BYTES - 1}\noutput = {folder}/{at}\n"
                           for at in range(0, size, PIECE_BYTES))
    sample = timed(lambda: run("curl", "--fail-early", "--parallel", "--parallel-immediate", "--parallel-max",
                               32, "--config", "-", input=config, env=arena.bucket.environment) and size,
                   moved_bytes=size)
    shutil.rmtree(folder)
    return sample


def stream(bench):
    """One reader of one 2 GiB file in S3, beside a parallel download"""
    def sample(name):
        if name == "curl":
            return download(arena, size)
        with arena.mount(name) as mount:
            return timed(lambda: read(mount.root / "f") or size, mount.pids(), size)

    arena, size = arena_with_file(bench, 256)
    with arena:
        for way, read in ("read", read_through), ("mmap", touch_every_page):
            samples = speeds(take_turns(bench, [*arena.from_s3, "curl"], sample))
            downloads = {"tierfs": samples["tierfs"], "curl": samples.pop("curl")}
            yield Row(f"One large file by {way}", "MB/s", samples, BEST_PEER, 1.2)
            yield Row(f"By {way}, beside a download", "MB/s", downloads, "curl", 0.9)


def tokens(bench):
    """Random 8 KiB records of one 1 GiB file in S3, with 8 readers and flash for half"""
    arena, size = arena_with_file(bench, 128)
    with arena:
        yield from half_cached_rows(
            arena, "Token file", size, lambda root: read_through(root / "f"),
            lambda: [f"f {n * RECORD_BYTES} {RECORD_BYTES}"
                     for n in random.sample(range(size // RECORD_BYTES), bench.scaled(2000))],
            lambda root, lines: arena.read_paths([line.split()[1] for line in lines], READERS, root / "f",
                                                 RECORD_BYTES))


def checkpoint(bench):
    """A new 1 GiB file, from the first write until the bucket has it"""
    def sample(name):
        with arena.mount(name) as mount:
            def save():
                write_file(mount.root / "checkpoint", size, piece)
                mount.flush()
                assert arena.bucket.proxy.counters()["bytes_up"] >= size, f"{name} has not sent it all"
                return size

            arena.bucket.proxy.counters(reset=True)
            result = timed(save, mount.pids(), size)
            (mount.root / "checkpoint").unlink()
            mount.flush()
        arena.bucket.server.client.delete_object(Bucket=arena.bucket.cold.bucket,
                                                 Key=f"{arena.bucket.cold.PREFIX}checkpoint")
        return result

    size, piece = bench.scaled(128) * PIECE_BYTES, os.urandom(PIECE_BYTES)
    with Arena(bench) as arena:
        # rclone uploads after close(), and has no command that waits for that.
        samples = take_turns(bench, [name for name in arena.from_s3 if name != "rclone"], sample)
    yield Row("Checkpoint until it is in the bucket", "MB/s", speeds(samples), BEST_PEER, 1.2)
    yield cpu_row("CPU in that checkpoint", "s a GiB", GIB, samples)


S3_GROUPS = {group.__name__: group for group in (images, shards, stream, tokens, checkpoint)}
