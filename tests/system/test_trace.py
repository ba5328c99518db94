"""tierfs trace, and tierfs policy simulate on what it records."""

import os
import random
import signal
import subprocess

import pytest

from support import KIB, MIB, NOBODY, as_user, dataset, opened, pattern, wait_for

pytestmark = pytest.mark.once

FILE_BYTES = 8 * KIB
COUNT = 256
FILES = dataset("teams/a", COUNT, FILE_BYTES) | dataset("teams/\udcff b", COUNT, FILE_BYTES)
HALF = COUNT * FILE_BYTES


def read_epochs(rig, epochs):
    for seed in range(epochs):
        for name in random.Random(seed).sample(sorted(FILES), len(FILES)):
            (rig / name).read_bytes()


def test_a_simulation_agrees_with_the_mount_and_answers_what_if(rig):
    trace = rig.root / "job.trace"
    rig.mount(FILES, hot=HALF, warm=None, prefetch="false")
    rig.wait_scanned()
    with rig.tracing(trace):
        read_epochs(rig, 3)
    real = rig.status()["hit_ratio"]
    rig.umount()
    assert trace.stat().st_mode & 0o077 == 0
    assert trace.stat().st_size < 8 * 3 * len(FILES) + 24 * len(FILES)

    found = rig.simulate(trace, "--egress-price", "1024")
    assert (found["trace"]["reads"], found["trace"]["files"]) == (3 * len(FILES), len(FILES))
    assert found["trace"]["hit_ratio"] == pytest.approx(real)
    assert found["tierfs"]["hit_ratio"] == pytest.approx(real, abs=0.03)
    assert found["tierfs"]["reread_hit_ratio"] == found["optimum"]["reread_hit_ratio"] == 0.5
    assert found["lru"]["reread_hit_ratio"] < 0.2
    assert (found["tierfs"]["gets"], found["tierfs"]["written_bytes"]) == (4 * COUNT, HALF)
    assert found["tierfs"]["cost"] == pytest.approx(4 * COUNT * 0.0004 / 1000 + 4 * HALF / MIB)
    for point in found["curve"]:
        assert point["tierfs"]["reread_hit_ratio"] == pytest.approx(point["hot_bytes"] / 2 / HALF, abs=0.02)

    def later_hits(*changes):
        return rig.simulate(trace, "--no-curve", "--skip", len(FILES), *changes)["tierfs"]["hit_ratio"]

    config = rig.root / "other.ini"
    config.write_text("[hot]\ncapacity = 1G\n[rule r]\nmatch = teams/a/**\nnever = hot\n")
    assert later_hits("warm.capacity=1M") == 0.75
    assert later_hits("limits.low_watermark=50%") == 0.25
    assert later_hits("--config", config) == 0.5
    assert later_hits("--config", config, "rule.r.match=teams/a/c0/*") == 0.875
    text = rig.tierfs("policy", "simulate", trace).stdout
    assert "GET requests" in text and f"|{'#' * 20}{' ' * 20}|   50.0%" in text


def sample(rig, seed, count, weights):
    """Reads records of the large file, from chunks drawn with these weights."""
    chance = random.Random(seed)
    with opened(rig / "tokens") as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        for chunk in chance.choices(range(len(weights)), weights, k=count):
            offset = chunk * MIB + chance.randrange(1, 128) * FILE_BYTES
            assert len(os.pread(fd, FILE_BYTES, offset)) == FILE_BYTES
            os.posix_fadvise(fd, offset, FILE_BYTES, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("skew", [0, 0.9], ids=["uniform", "Zipf"])
def test_a_trace_on_ample_flash_foretells_what_less_gives_a_file_that_is_read_at_random(rig, skew):
    def fetched_and_not_kept():
        return rig.tier("cold")["read_bytes"] - rig.flash("written_bytes")

    trace, chunks, count = rig.root / "job.trace", 64, 3000
    weights = random.Random(0).sample([(rank + 1) ** -skew for rank in range(chunks)], chunks)
    rig.mount({"tokens": pattern("tokens", chunks * MIB)}, hot=128 * MIB, warm=None)
    rig.promote("tokens")
    with rig.tracing(trace):
        for seed in range(2):
            sample(rig, seed, count, weights)
    found = rig.simulate(trace, "--skip", "50%", "hot.capacity=16M")
    assert [found["trace"][field] for field in ("reads", "ranges", "byte_hit_ratio")] == [2, 2 * count, 1]
    assert trace.stat().st_size < 16 * 2 * count
    assert found["curve"][-1]["tierfs"]["reread_byte_hit_ratio"] == 1
    assert "100.0% of the 46.9 MiB read" in rig.tierfs("policy", "simulate", "--no-curve", trace).stdout

    rig.umount()
    rig.wipe("hot")
    rig.mount(hot=16 * MIB)
    sample(rig, 0, count, weights)
    before = fetched_and_not_kept()
    with rig.tracing(trace):
        sample(rig, 1, count, weights)
    real = rig.simulate(trace, "--no-curve")["trace"]["byte_hit_ratio"]
    assert found["tierfs"]["byte_hit_ratio"] == pytest.approx(real, abs=0.05)
    assert found["tierfs"]["fetched_bytes"] - found["tierfs"]["written_bytes"] == pytest.approx(
        fetched_and_not_kept() - before, rel=0.25)


def test_a_trace_carries_the_mounts_rules_and_its_writes(rig):
    trace = rig.root / "job.trace"
    rig.mount({"skipped": b"x"}, sections={"rule r": {"match": "skipped", "never": "hot, warm"}})
    with rig.tracing(trace):
        (rig / "new").write_bytes(b"n" * 1000)
        rig.wait_closed()
        for name in "new", "skipped", "skipped":
            (rig / name).read_bytes()
    found = rig.simulate(trace)
    assert [found["tierfs"][field] for field in ("puts", "uploaded_bytes", "gets")] == [1, 1000, 2]
    assert found["lru"]["gets"] == 1


def test_a_trace_outlasts_a_worker_and_ends_with_the_mount(rig):
    trace = rig.root / "job.trace"
    rig.mount({"f": b"f"})
    with rig.tracing(trace) as recorder:
        rig.kill_worker()
        assert "restarted" in recorder.stderr.readline()
        before = trace.stat().st_size
        wait_for(lambda: (rig / "f").read_bytes() and trace.stat().st_size > before + 100, "more records")
        rig.tierfs("umount", rig.mnt)
        assert recorder.wait(30) == 0
    assert rig.simulate(trace)["trace"]["files"] == 1


def test_a_stalled_recorder_does_not_hold_up_the_mount(rig):
    rig.mount({"f": b"f"})
    recorder = rig.spawn(rig.binary, "trace", rig.mnt, stdout=subprocess.PIPE)
    assert recorder.stdout.read(12) == b"tierfs trace"
    recorder.send_signal(signal.SIGSTOP)
    for _ in range(1000):
        assert (rig / "f").read_bytes() == b"f"
    rig.tierfs("umount", rig.mnt)
    recorder.kill()
    recorder.communicate()


def test_refusals(rig):
    trace = rig.root / "job.trace"
    rig.share_binary()
    rig.mount({"f": b"f"})
    refused = rig.tierfs("trace", "--for", "1s", rig.mnt, expect=1, **as_user(NOBODY))
    assert "only root and the mount's owner" in refused.stderr and not refused.stdout
    assert "not in a tierfs mount" in rig.tierfs("trace", "-o", trace, rig.root, expect=1).stderr
    assert not trace.exists()
    assert "No space" in rig.tierfs("trace", "-o", "/dev/full", rig.mnt, expect=1).stderr
    rig.tierfs("trace", "--for", "soon", rig.mnt, expect=2)
    rig.tierfs("trace", "--for", "1ms", "-o", trace, rig.mnt)

    def refusal(*arguments, expect=1):
        return rig.tierfs("policy", "simulate", *arguments, expect=expect).stderr

    assert "has no reads" in refusal(trace)
    with rig.tracing(trace):
        (rig / "f").read_bytes()
    assert "Trace two epochs" in rig.tierfs("policy", "simulate", trace).stdout
    assert "warm.compress=auto is not simulated" in refusal(trace, "warm.compress=auto", expect=0)
    assert "is not a trace" in refusal("/dev/zero")
    assert "leaves none" in refusal(trace, "--skip", "100%")
    assert "hot.capacity" in refusal(trace, "hot.capacity=lots")
    assert "1T" in refusal(trace, "hot.capacity", expect=2)
    assert "--get-price" in refusal(trace, "--get-price", "nan", expect=2)
