"""plan_loader() under the training frameworks, on two ranks that share a mount."""

import collections
from pathlib import Path
from subprocess import PIPE

import ranks
from cases import Figure, drop_caches
from cases_prefetch import SIZE_ON_DISK, files_per_s, fill, mount, ratios, settled_gets, shuffled
from cases_s3 import slow_bucket

FRAMEWORKS = "plain", "lightning", "accelerate"
STEP_SAMPLES = 32  # Of both ranks.


def epoch_s(job, framework, planned, seed):
    print(framework, int(planned), seed, file=job.stdin, flush=True)
    for line in job.stdout:
        if line.startswith("seconds "):
            return float(line.split()[1])
    raise RuntimeError(f"the job ended during an epoch under {framework}")


def plan_frameworks(bench):
    """Epochs of 1,024 files in S3 on two ranks, with flash for an eighth of them"""
    assert ranks.PYTHON.exists(), ranks.MISSING
    seconds, fetches = collections.defaultdict(list), collections.defaultdict(list)
    with slow_bucket() as bucket, bucket.rig() as rig:
        names = fill(bucket, STEP_SAMPLES * bench.scaled(32))
        mount(bucket, rig, hot=len(names) // 8 * SIZE_ON_DISK)
        files_per_s(bench, rig.mnt, shuffled(names, -1), planned=True)
        command = ranks.torchrun(Path(__file__).with_name("frameworks_epochs.py"), rig / "train")
        with rig.spawn(*command, stdin=PIPE, stdout=PIPE, text=True, cwd=bench.folder) as job:
            for framework in FRAMEWORKS:  # Each imports more on first use.
                epoch_s(job, framework, True, 0)
            for seed in range(1, bench.repeats + 1):
                for framework in FRAMEWORKS:
                    for planned in False, True:
                        settled_gets(bucket, rig)
                        drop_caches()
                        missing = len(names) - rig.flash("files")
                        taken_s = epoch_s(job, framework, planned, 2 * seed + planned)
                        seconds[framework, planned].append(taken_s)
                    fetches[framework].append(settled_gets(bucket, rig) / missing)
            job.communicate()
    gains = {name: ratios(seconds[name, False], seconds[name, True]) for name in FRAMEWORKS}
    for name in FRAMEWORKS:
        yield Figure(f"{name}, plan / no plan", gains[name], "x")
        yield Figure(f"{name}, GETs a cold file", fetches[name], "")
    for name in FRAMEWORKS[1:]:
        yield Figure(f"gain, {name} / plain", ratios(gains[name], gains["plain"]), "x", at_least=0.85)


FRAMEWORK_CASES = {"plan-frameworks": plan_frameworks}
