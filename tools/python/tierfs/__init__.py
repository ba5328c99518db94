"""Tells a tierfs mount what a job is about to read, and waits for what it wrote. Elsewhere, it does nothing.

    loader = tierfs.plan_loader(DataLoader(dataset, shuffle=True), dataset.samples)
    with tierfs.hold("/data/imagenet@v2"):
        train(loader)
    tierfs.flush("/data/runs/model.pt")
"""

from ._commands import Where, flush, pin, promote, unpin, where
from ._control import Error
from ._hold import hold
from ._loader import plan_loader
from ._plan import Plan, Range, plan
from ._sampler import PlannedSampler

__all__ = ["Error", "Plan", "PlannedSampler", "Range", "Where", "flush", "hold", "pin", "plan",
           "plan_loader", "promote", "unpin", "where"]
