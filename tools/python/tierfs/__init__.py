"""Tells a tierfs mount which files a job is about to read. Anywhere else, it does nothing.

    loader = DataLoader(dataset, sampler=tierfs.PlannedSampler(sampler, dataset.samples))
"""

from ._plan import Plan, plan
from ._sampler import PlannedSampler

__all__ = ["Plan", "PlannedSampler", "plan"]
