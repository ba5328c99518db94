"""Tells a tierfs mount which files a job is about to read. Anywhere else, it does nothing.

    loader = tierfs.plan_loader(DataLoader(dataset, shuffle=True), dataset.samples)
"""

from ._loader import plan_loader
from ._plan import Plan, plan
from ._sampler import PlannedSampler

__all__ = ["Plan", "PlannedSampler", "plan", "plan_loader"]
