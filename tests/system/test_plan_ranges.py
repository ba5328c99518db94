"""Plans of ranges: from the command, the plan file and Python, read by pread and through a mapping."""

import contextlib
import mmap
import os
import random
import sys

import numpy
import pytest

from support import KIB, MIB, REPOSITORY, assert_same, opened, pattern, read_range, wait_for
from test_plans import fetched, wait_plans, wait_progress_saved

sys.path.append(str(REPOSITORY / "tools/python"))

import tierfs  # noqa: E402

pytestmark = pytest.mark.no_prefetch
once = pytest.mark.once
RECORD = 8 * KIB
DATA = pattern("tokens", 48 * MIB)
NOT_KEPT = {"rule cold": {"match": "**/tokens", "never": "hot, warm"}}
WINDOW = 16384


def apart(count, seed=0):
    """Offsets that share no request, nor the pages that the kernel reads around a fault."""
    return [place * 320 * KIB + 100 for place in random.Random(seed).sample(range(1, 153), count)]


def entries(offsets, name="tokens", length=RECORD):
    return "".join(f"{name} {offset} {length}\n" for offset in offsets)


def mount(rig, tree=(), **settings):
    """A second listing could put the file's mode in doubt, and its open would then fetch a whole chunk."""
    rig.mount({"tokens": DATA, **dict(tree)}, sections=NOT_KEPT, refresh="never", **settings)
    rig.wait_scanned()


def plans(rig):
    return rig.peek()["plans"]


def wait_staged(rig, requests, at_least_bytes):
    wait_for(lambda: plans(rig)["staged_ranges"] >= requests and fetched(rig) >= at_least_bytes, "staging")


def read(rig, offsets, name="tokens"):
    with opened(rig / name) as fd:
        for offset in offsets:
            assert_same(os.pread(fd, RECORD, offset), DATA[offset:offset + RECORD])


@pytest.mark.also_with_defaults
@pytest.mark.parametrize("way", ["command", "file", "python"])
def test_planned_ranges_are_fetched_before_they_are_read_and_no_more_than_that(rig, way):
    mount(rig)
    offsets = apart(100)
    if way == "command":
        assert "planned 100 reads" in rig.tierfs("plan", rig.mnt, input=entries(offsets)).stderr
    elif way == "file":
        (rig / ".tierfs-plan").write_text(entries(offsets).replace(" ", "\t"), "utf-8-sig", newline="\r\n")
    else:
        assert tierfs.plan((rig / "tokens", offset, RECORD) for offset in numpy.array(offsets))
    pages = 100 * (RECORD + 4 * KIB)
    wait_staged(rig, 100, pages)
    read(rig, offsets)
    wait_for(lambda: plans(rig)["active"] == 0, "the plan to end")
    rig.wait_status(buffer_bytes=0)
    assert (fetched(rig), plans(rig)["range_reads"]) == (pages, 100)


@pytest.mark.s3_only
def test_nearby_ranges_share_a_request(rig, proxy):
    mount(rig)
    offsets = random.Random(0).sample(range(MIB, 5 * MIB, 2 * RECORD), 256)
    proxy.counters(reset=True)
    (rig / ".tierfs-plan").write_text(entries(offsets))
    wait_staged(rig, 2, 3 * MIB)
    read(rig, offsets)
    assert proxy.counters()["GET"] <= 8 and fetched(rig) <= 5 * MIB


@once
def test_a_long_range_is_staged_piece_by_piece_within_the_memory(rig):
    mount(rig, memory="64MiB")
    rig.tierfs("plan", rig.mnt, input=entries([4 * MIB], length=1 << 40))
    wait_staged(rig, 12, 12 * MIB)
    assert rig.peek()["buffer_bytes"] <= 16 * MIB
    assert_same(read_range(rig / "tokens", 4 * MIB, len(DATA)), DATA[4 * MIB:])
    wait_for(lambda: plans(rig)["active"] == 0, "the plan to end")
    assert fetched(rig) <= 50 * MIB


@pytest.mark.s3_only
@pytest.mark.parametrize("advice", [mmap.MADV_NORMAL, mmap.MADV_RANDOM], ids=["read-around", "random"])
def test_page_faults_need_no_cold_tier_once_the_first_has_shown_their_width(rig, proxy, advice):
    mount(rig)
    offsets = apart(100)
    rig.tierfs("plan", rig.mnt, input=entries(offsets))
    pages = 100 * (RECORD + 4 * KIB)
    wait_staged(rig, 100, pages)
    with opened(rig / "tokens") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        mapping.madvise(advice)
        assert mapping[offsets[0]] == DATA[offsets[0]]
        if advice == mmap.MADV_NORMAL:
            wait_staged(rig, 199, pages + 100 * 128 * KIB)
        proxy.counters(reset=True)
        for offset in offsets:
            assert_same(mapping[offset:offset + RECORD], DATA[offset:offset + RECORD])
    assert proxy.counters()["GET"] <= 5


@once
def test_a_name_that_looks_like_a_range_is_still_a_name_and_bad_ranges_are_left_out(rig):
    tree = {"tokens 4096 10": b"spaces", "tokens\t4096\t10": b"tabs"}
    mount(rig, tree)
    lines = [*tree, "tokens 0 0", f"tokens {len(DATA)} 1", "tokens -1 5", "tokens 5", "missing 0 5", ". 0 5"]
    said = rig.tierfs("plan", rig.mnt, input="\n".join(lines)).stderr
    assert "input:3: left out 'tokens 0 0': the file has no bytes in that range" in said
    assert "left out 6 paths" in said and "planned 2 reads" in said
    (rig / ".tierfs-plan").write_text("\n".join(lines))
    wait_for(lambda: (plans(rig)["staged_files"], plans(rig)["skipped_paths"]) == (4, 6), "both plans")
    assert plans(rig)["staged_ranges"] == 0
    with tierfs.Plan(rig / "tokens") as plan:
        for wrong, arguments in [(ValueError, (-1, 5)), (TypeError, (1.5, 5)), (TypeError, (5,))]:
            with pytest.raises(wrong):
                plan.add(rig / "tokens", *arguments)


@once
def test_a_versions_file_and_a_new_worker(rig):
    mount(rig, {"d/tokens": DATA})
    rig.tierfs("dataset", "create", rig / "d", "v1")
    offsets = apart(100)
    rig.tierfs("plan", rig.mnt, input=entries(offsets, "d@v1/tokens"))
    wait_for(lambda: plans(rig)["staged_ranges"] == 100, "staging")
    read(rig, offsets[:80], "d@v1/tokens")
    wait_for(lambda: plans(rig)["range_reads"] == 80, "the reads to be noted")
    wait_progress_saved(rig, 32)
    rig.kill_worker()
    wait_staged(rig, 20, 20 * RECORD)
    read(rig, offsets[80:], "d@v1/tokens")
    assert plans(rig)["range_reads"] == 20 and plans(rig)["staged_ranges"] < 80


@once
def test_readers_are_found_again_after_more_unseen_reads_than_the_window_holds(rig):
    mount(rig, {"local": DATA[:MIB]})
    rig.promote("local")
    offsets = apart(150)
    unseen = entries([0], "local")
    (rig / ".tierfs-plan").write_text(unseen * (WINDOW - 1) + "missing\n" + unseen * 1001 + entries(offsets))
    wait_plans(rig, skipped_paths=1)  # The next entry fills the window, and only then are readers sought.
    wait_for(lambda: plans(rig)["staged_ranges"], "staging")
    with contextlib.suppress(StopIteration):
        unread = iter(offsets)
        wait_for(lambda: read(rig, [next(unread)]) or plans(rig)["range_reads"], "it to find its reader")
    rest = list(unread)
    assert len(rest) > 50
    wait_staged(rig, len(rest), MIB + len(offsets) * (RECORD + 4 * KIB))
    before = plans(rig)["range_reads"]
    read(rig, rest)
    wait_for(lambda: plans(rig)["range_reads"] - before == len(rest), "every read to be foreseen")


@once
def test_a_token_sampler_keeps_its_plan_through_reads_that_the_page_cache_answers(rig):
    mount(rig)
    tokens, length = numpy.memmap(rig / "tokens", numpy.uint16, "r"), RECORD // 2
    offsets = apart(120)
    starts = [offset // 2 for offset in offsets[:1] * (2 * WINDOW) + offsets[1:]]

    def paths(start):
        """The missing file shows when the daemon has looked up every entry."""
        last = [rig / "missing"] if start == starts[-1] else []
        return [tierfs.Range(rig / "tokens", 2 * start, RECORD), *last]

    for start in tierfs.PlannedSampler(starts, paths):
        if start == starts[2 * WINDOW]:
            wait_plans(rig, skipped_paths=1)
        assert tokens[start:start + length].tobytes() == DATA[2 * start:2 * start + RECORD]
    del tokens
    assert plans(rig)["range_reads"] > 100


@once
def test_a_late_file_does_not_have_skipped_ranges_staged_over_and_over(rig):
    mount(rig, {"label": b"label"}, memory="64MiB")  # So 64 skipped ranges stay staged.
    offsets = apart(152)
    (rig / ".tierfs-plan").write_text("label\n" + entries(offsets))
    wait_staged(rig, 152, 152 * RECORD)
    read(rig, [offsets[50], *offsets[100:134]])
    assert (rig / "label").read_bytes() == b"label"
    read(rig, offsets[134:151])  # Enough to wake the planner.
    assert rig.status()["plans"]["staged_ranges"] <= 2 * len(offsets)
