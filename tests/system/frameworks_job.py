"""One rank of test_frameworks.py: trains in each setup, with and without a plan, and reports what it saw."""

import contextlib
import itertools
import json
import logging
import os
import random
import sys
import warnings
from pathlib import Path

import accelerate
import lightning_fabric
import pytorch_lightning
import torch
import transformers
from torch.utils import data
from torchdata import stateful_dataloader as torchdata

import tierfs

RANK = int(os.environ["RANK"])
BATCH = 4
STOP = 3  # Batches after which an epoch is left, to be resumed.


class Files(data.Dataset):
    def __init__(self, folder):
        self.samples = [(str(path), 0) for path in sorted(folder.iterdir())]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return {"index": int(Path(self.samples[index][0]).read_bytes())}


class Batches(data.BatchSampler):
    """Frameworks treat a subclass differently from BatchSampler itself."""


SAMPLERS = {
    "random": data.RandomSampler,
    "seeded": lambda files: data.RandomSampler(files, generator=torch.Generator().manual_seed(RANK)),
    "weighted": lambda files: data.WeightedRandomSampler(range(1, len(files) + 1), len(files)),
    "distributed": data.DistributedSampler,
    "stateful": torchdata.sampler.RandomSampler,
    "stateful-distributed": torchdata.sampler.StatefulDistributedSampler,
}


class Done(Exception):
    """Ends a setup that has the word "once" after its first epoch."""


class Run:
    """`way` is how it plans: "none", "loader" or "sampler". A setup's words choose its sampler and loader."""

    def __init__(self, folder, scratch, way, words):
        self.files, self.scratch, self.way, self.words = Files(folder), scratch, way, words
        self.paths, self.passes = self.files.samples, []
        if "subset" in words:
            self.files = data.Subset(self.files, range(3, len(self.files)))
        random.seed(RANK)
        torch.manual_seed(RANK)

    def wrap(self, sampler):
        paths = self.paths[-len(self.files):]
        return tierfs.PlannedSampler(sampler, paths) if self.way == "sampler" else sampler

    def plan(self, loader):
        return tierfs.plan_loader(loader, self.paths) if self.way == "loader" else loader

    def loader(self, kind=data.DataLoader):
        self.sampler = SAMPLERS[self.words[0]](self.files)
        options = {"num_workers": int("workers" in self.words), "persistent_workers": "workers" in self.words}
        if "batches" in self.words:
            return kind(self.files, batch_sampler=self.wrap(Batches(self.sampler, BATCH, False)), **options)
        self.sampler = self.wrap(self.sampler)
        return kind(self.files, BATCH, sampler=self.sampler, **options)

    def set_epoch(self, epoch):
        if isinstance(self.sampler, data.DistributedSampler):
            self.sampler.set_epoch(epoch)

    def begin(self):
        if self.passes and "once" in self.words:
            raise Done
        self.passes.append([])

    def step(self, indices):
        self.passes[-1] += indices.tolist()
        torch.rand(1)  # As dropout would.

    def read(self, loader, batches=None):
        self.begin()
        for batch in itertools.islice(loader, batches):
            self.step(batch["index"])


# Each of these trains for an epoch, leaves the second after STOP batches, resumes it if the framework can,
# and trains for a third.

def with_ddp(run):
    loader = run.plan(run.loader())
    for epoch, batches in enumerate([None, STOP, None]):
        run.set_epoch(epoch)
        run.read(loader, batches)


def with_torchdata(run):
    loader = run.plan(run.loader(torchdata.StatefulDataLoader))
    for epoch, batches in enumerate([None, STOP]):
        run.set_epoch(epoch)
        run.read(loader, batches)
    state = loader.state_dict()
    loader = run.plan(run.loader(torchdata.StatefulDataLoader))
    loader.load_state_dict(state)
    for epoch in 1, 2:
        run.set_epoch(epoch)
        run.read(loader)


def with_fabric(run):
    fabric = lightning_fabric.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    loader = run.plan(fabric.setup_dataloaders(run.loader()))
    for batches in None, STOP, None:
        run.read(loader, batches)


def with_accelerate(run):
    stateful = "state" in run.words
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(
        use_seedable_sampler="seedable" in run.words, use_stateful_dataloader=stateful,
        split_batches="split" in run.words, data_seed=1))

    def prepared():
        if "before" in run.words:
            return accelerator.prepare(run.plan(run.loader()))
        return run.plan(accelerator.prepare(run.loader()))

    loader = prepared()
    run.read(loader)
    run.read(loader, STOP)
    state = loader.state_dict() if stateful else None
    loader = prepared()
    loader.set_epoch(1)
    if stateful:
        loader.load_state_dict(state)
    run.read(loader if stateful else accelerator.skip_first_batches(loader, STOP))
    loader.set_epoch(2)
    run.read(loader)


class Lit(pytorch_lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.weight = run, torch.nn.Parameter(torch.ones(1))

    def train_dataloader(self):
        kind = torchdata.StatefulDataLoader if "state" in self.run.words else data.DataLoader
        return self.run.plan(self.run.loader(kind))

    def on_train_start(self):
        self.epoch = None

    def training_step(self, batch):
        if self.epoch != self.current_epoch:
            self.epoch = self.current_epoch
            self.run.begin()
        self.run.step(batch["index"])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_lightning(run):
    def fit(checkpoint=None, **limit):
        saving = pytorch_lightning.callbacks.ModelCheckpoint(run.scratch, "last", every_n_train_steps=stop)
        trainer = pytorch_lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", logger=False, enable_progress_bar=False,
            enable_model_summary=False, default_root_dir=run.scratch, callbacks=saving, **limit)
        trainer.fit(Lit(run), ckpt_path=checkpoint)

    stop = len(run.files) // 2 // BATCH + STOP
    if "once" in run.words:
        return fit(max_epochs=1)
    fit(max_steps=stop)
    fit(run.scratch / "last.ckpt", max_epochs=3)


class Model(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run, self.weight = run, torch.nn.Parameter(torch.ones(1))

    def forward(self, index):
        self.run.step(index)
        return {"loss": self.weight.sum()}


def with_transformers(run):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return run.plan(super().get_train_dataloader())

        def _get_train_sampler(self, *arguments):
            return run.wrap(super()._get_train_sampler(*arguments))

    class Epochs(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            run.begin()

    def train(checkpoint=None, **limit):
        arguments = transformers.TrainingArguments(
            run.scratch, use_cpu=True, ddp_backend="gloo", per_device_train_batch_size=BATCH, report_to=[],
            disable_tqdm=True, save_steps=stop, **limit)
        Trainer(Model(run), arguments, train_dataset=run.files, callbacks=[Epochs()]).train(checkpoint)

    stop = len(run.files) // 2 // BATCH + STOP
    train(max_steps=stop)
    torch.distributed.barrier()
    train(str(run.scratch / f"checkpoint-{stop}"), num_train_epochs=3)


def watch_plans():
    """Returns a list that grows by the samples of each plan that a mount takes."""
    plans, add = [], tierfs.Plan.add

    def watched(plan, path):
        if "samples" not in vars(plan):
            plan.samples = []
            plans.append(plan.samples)
        plan.samples.append(int(Path(path).name))
        add(plan, path)

    tierfs.Plan.add = watched
    return plans


def main(scratch):
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", category=RuntimeWarning, module="tierfs")
    accelerate.PartialState(cpu=True, backend="gloo")
    plans, reports = watch_plans(), []
    for number, (setup, way, folders) in enumerate(json.loads((scratch / "runs.json").read_text())):
        framework, *words = setup.split()
        run = Run(Path(folders[RANK]), scratch / str(number), way, words)
        print(f"rank {RANK}: {setup}, planned by {way}", flush=True)
        with contextlib.suppress(Done):
            globals()[f"with_{framework}"](run)
        reports.append({"passes": run.passes, "plans": plans.copy(), "next_random": torch.rand(1).item()})
        plans.clear()
    (scratch / f"{RANK}.json").write_text(json.dumps(reports))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
