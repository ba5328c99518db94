"""One rank of cases_frameworks.py. For each line of input, FRAMEWORK PLANNED SEED, it times an epoch."""

import logging
import sys
import time
import warnings
from pathlib import Path

import accelerate
import pytorch_lightning
import torch
from torch import distributed
from torch.utils import data

import tierfs

BATCH = 16
STEP_S = 0.06  # A sleep stands in for the GPU, and leaves the cores to the mount and the server.


class Files(data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return len(self.paths[index].read_bytes())


class Model(pytorch_lightning.LightningModule):
    """An epoch lasts from the making of its loader to the end of its last step."""

    def __init__(self, files, planned):
        super().__init__()
        self.files, self.planned, self.samples = files, planned, 0
        self.weight = torch.nn.Parameter(torch.ones(1))

    def train_dataloader(self, sampler=None):
        self.started = time.monotonic()
        loader = data.DataLoader(self.files, BATCH, shuffle=sampler is None, sampler=sampler, num_workers=1)
        return tierfs.plan_loader(loader, self.files.paths) if self.planned else loader

    def forward(self, batch):
        time.sleep(STEP_S)
        self.samples += len(batch)
        self.seconds = time.monotonic() - self.started
        return self.weight.sum()

    def training_step(self, batch):
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loop(model, optimizer, loader):
    for batch in loader:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()


def with_plain(model, seed):
    loop(torch.nn.parallel.DistributedDataParallel(model), model.configure_optimizers(),
         model.train_dataloader(data.DistributedSampler(model.files, seed=seed)))


def with_lightning(model, _seed):
    trainer = pytorch_lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True)
    trainer.fit(model)


def with_accelerate(model, _seed):
    accelerator = accelerate.Accelerator(cpu=True)
    prepared = accelerator.prepare(model, model.configure_optimizers())
    loop(*prepared, accelerator.prepare(model.train_dataloader()))


def main(folder):
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", category=RuntimeWarning, module="tierfs")
    first = accelerate.PartialState(cpu=True, backend="gloo").is_main_process
    paths = sorted(folder.glob("*/*"))
    while True:
        line = [sys.stdin.readline() if first else None]
        distributed.broadcast_object_list(line)
        if not line[0]:
            break
        framework, planned, seed = line[0].split()
        pytorch_lightning.seed_everything(int(seed))
        model = Model(Files(paths), planned == "1")
        globals()[f"with_{framework}"](model, int(seed))
        assert model.samples * distributed.get_world_size() == len(paths)
        distributed.barrier()
        if first:
            print("seconds", model.seconds, flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
