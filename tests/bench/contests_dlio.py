"""DLIO, the engine of MLPerf Storage, with its own workloads scaled down. These are not MLPerf results."""

import json
import shutil
import tempfile
from pathlib import Path

from arena import Arena, take_turns
from cases import drop_caches
from report import Row
from support import run

MODEL_BYTES = 499_153_191  # unet3d's own.


def run_dlio(bench, workload, settings):
    """Returns its summary, and its figures for the first epoch."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as output:
        run("dlio_benchmark", f"workload={workload}_h100", f"hydra.run.dir={output}",
            *(f"++workload.{key}={value}" for key, value in settings.items()), cwd=output)
        return [json.loads(path.read_text()) if path.exists() else None
                for path in (Path(output, "summary.json"), Path(output, "per_epoch_stats.json"))]


def contest(bench, workload, settings):
    """One epoch from the local disk. Gives the samples of speed and of the checkpoint's speed."""
    def sample(name):
        drop_caches()
        saved = roots[name] / f"checkpoints-{name}"
        summary, epochs = run_dlio(bench, workload, settings | {
            "dataset.data_folder": roots[name] / workload, "train.epochs": 1,
            "checkpoint.checkpoint_folder": saved, "checkpoint.checkpoint_after_epoch": 1})
        if saving := epochs["1"].get("ckpt1"):
            saves.setdefault(name, []).append(MODEL_BYTES / float(saving["duration"]) / 1e6)
        shutil.rmtree(saved, ignore_errors=True)
        return summary["metric"]["train_throughput_mean_samples_per_second"]

    if not shutil.which("dlio_benchmark"):
        print("  skipped: dlio_benchmark 2.0 is not on PATH")
        return
    arena, saves = Arena(bench), {}
    run_dlio(bench, workload, settings | {
        "dataset.data_folder": arena.local / workload, "workflow.generate_data": True,
        "workflow.train": False, "workflow.checkpoint": False})
    with arena:
        roots = arena.warm_roots()
        yield Row(f"DLIO {workload}", "samples/s", take_turns(bench, roots, sample))
    if saves:
        yield Row(f"DLIO {workload} checkpoint", "MB/s", saves)


def dlio_unet3d(bench):
    """DLIO's unet3d and its checkpoint: 12 files, in batches of 1 so that all 4 workers have some"""
    return contest(bench, "unet3d", {"dataset.num_files_train": bench.scaled(12), "reader.batch_size": 1,
                                     "dataset.record_length_stdev": 0, "train.computation_time": 0.323 / 7})


def dlio_resnet50(bench):
    """DLIO's resnet50: 4 files of 1,251 samples"""
    return contest(bench, "resnet50", {"dataset.num_files_train": bench.scaled(4)})


DLIO_GROUPS = {group.__name__.replace("_", "-"): group for group in (dlio_unet3d, dlio_resnet50)}
