"""Dataset versions at scale."""

from cases import Figure, peak_memory
from cases_s3 import seconds_for
from scratch import scratch_rig
from rig import BINARY
from support import MIB, run, wait_for


def versions(bench):
    """A version of a million files in a cold directory, and a node that has never seen it"""
    count = bench.scaled(1_000_000)
    run(BINARY, "bench", "--prepare", "--load=scan", f"--files={count}", bench.folder)
    [last] = (path.relative_to(bench.folder / "tierfs-bench")
              for path in bench.folder.glob(f"*/*/*/{count - 1:08}"))
    creations, uses, peaks = [], [], []
    with scratch_rig(bench.folder) as rig:
        rig.mount()
        wait_for(lambda: not rig.peek()["unlisted_directories"], "the scan", timeout=3600)
        for n in range(bench.repeats):
            creations.append(seconds_for(rig.tierfs, "dataset", "create", rig / "tierfs-bench", f"v{n}"))
        peaks.append(max(map(peak_memory, rig.processes())) / MIB)
    for n in range(bench.repeats):
        with scratch_rig(bench.folder) as rig:
            uses.append(seconds_for(rig.mount) + seconds_for((rig / f"tierfs-bench@v{n}" / last).read_bytes))
            peaks.append(max(map(peak_memory, rig.processes())) / MIB)
    yield Figure("create", creations, "s", at_most=30)
    yield Figure("mount, and read its last file", uses, "s", at_most=15)
    yield Figure("worker's peak memory", peaks, "MiB", at_most=512)


VERSION_CASES = {"versions": versions}
