"""Plans what a PyTorch loader reads.

Frameworks replace a loader's sampler, wrap it, and build new loaders: to shard, and to skip on resuming. They
keep only the dataset. So the dataset is what is marked, and the order is taken from the one place that every
loader passes last, where its iterator takes the next indices to read.
"""

from __future__ import annotations

import collections
import functools
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ._follower import AHEAD, Follower, Paths, check_ahead

Loader = TypeVar("Loader")


@dataclass
class _Mark:
    dataset: object  # Keeps its id from being used again.
    paths: Paths
    ahead: int

    def __reduce__(self) -> tuple[Any, ...]:
        """A dataset is pickled for workers, which do not plan, and `paths` may be a lambda."""
        return tuple, ()


_marks: weakref.WeakValueDictionary[int, _Mark] = weakref.WeakValueDictionary()  # By the dataset's id.
# A dataset keeps its mark alive. A list cannot, and a framework may drop the loader that was marked.
_latest_list_marks: collections.deque[_Mark] = collections.deque(maxlen=4)


@functools.cache
def _watch_loaders() -> None:
    try:
        from torch.utils.data.dataloader import _BaseDataLoaderIter

        next_index = _BaseDataLoaderIter._next_index
    except (ImportError, AttributeError):
        warnings.warn("tierfs cannot follow the loaders of this PyTorch, so reading goes on without a plan. "
                      "Upgrade the tierfs package, or use PlannedSampler.", RuntimeWarning)
        return

    @functools.wraps(next_index)
    def watched(self: Any) -> Any:
        index = next_index(self)
        mark = _marks.get(id(self._dataset))
        if mark is not None:
            follower = vars(self).get("_tierfs")
            # With persistent workers, one iterator serves every epoch.
            if follower is None or follower.items is not self._sampler_iter:
                follower = Follower(self._sampler_iter, mark.paths, mark.ahead, self._auto_collation)
                self._tierfs = follower
            follower.drew(index)
        return index

    _BaseDataLoaderIter._next_index = watched


def _paths_for(dataset: Any, paths: Paths) -> Paths:
    """A Subset, as from random_split(), numbers its samples afresh, but `paths` may list the whole."""
    from torch.utils.data import Subset

    if not isinstance(dataset, Subset) or callable(paths) or isinstance(paths, Mapping):
        return paths
    if len(paths) <= len(dataset):
        return paths
    whole, indices = _paths_for(dataset.dataset, paths), dataset.indices
    return lambda index: whole(indices[index]) if callable(whole) else whole[indices[index]]


def plan_loader(loader: Loader, paths: Paths, *, ahead: int = AHEAD) -> Loader:
    """Tells tierfs which files this rank's `loader` will read, `ahead` samples early. Returns `loader`.

    `paths[index]`, or `paths(index)`, is a sample's path, or a tuple or list that holds its paths among other
    things: `ImageFolder.samples` will do. For part of a file, give a Range in place of its path. The call
    holds for every loader over the same dataset object, so it may come before or after a framework prepares
    the loader. The samples and their order stay as they were.
    """
    check_ahead(ahead)
    dataset = getattr(loader, "dataset", None)
    if dataset is None:
        raise TypeError(f"plan_loader() takes a PyTorch DataLoader, not a {type(loader).__name__}; "
                        "for a sampler, use PlannedSampler")
    from torch.utils.data import IterableDataset

    if isinstance(dataset, IterableDataset):
        raise TypeError(f"{type(dataset).__name__} is an IterableDataset, which has no sampler to follow; "
                        "call tierfs.plan() with its files instead")
    _watch_loaders()
    mark = _marks[id(dataset)] = _Mark(dataset, _paths_for(dataset, paths), ahead)
    if hasattr(dataset, "__dict__"):
        vars(dataset)["_tierfs"] = mark
    else:
        vars(loader)["_tierfs"] = mark
        _latest_list_marks.append(mark)
    return loader
