from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

from ._plan import Path, Plan

T = TypeVar("T")


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, (str, bytes, os.PathLike)):
        return [value]
    return [path for part in value for path in _paths_in(part)] if isinstance(value, (tuple, list)) else []


class PlannedSampler(Generic[T]):
    """Yields what `sampler` does, and tells tierfs each sample's files some way ahead.

    `sampler` is any sampler or batch sampler. `paths[index]`, or `paths(index)`, is a sample's path, or a
    tuple or list that holds its paths among other things: `ImageFolder.samples` will do. On a tierfs mount,
    `sampler` is drawn from `ahead` samples early. Its attributes, such as `set_epoch`, show through.
    """

    def __init__(self, sampler: Iterable[T], paths: Sequence[Any] | Mapping[Any, Any] | Callable[[Any], Any],
                 *, ahead: int = 4096) -> None:
        if ahead < 1:
            raise ValueError(f"ahead must be at least 1, not {ahead}")
        self._sampler = sampler
        self._paths = paths
        self._ahead = ahead

    def __len__(self) -> int:
        return len(cast(Sized, self._sampler))

    def __getattr__(self, name: str) -> Any:
        # A saved state would count the samples drawn early as seen.
        if name.startswith("_") or name in ("state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self._sampler, name)

    def _paths_of(self, item: T) -> list[Path]:
        paths = self._paths
        indices: list[Any] = item if isinstance(item, list) else [item]
        return _paths_in([paths(index) if callable(paths) else paths[index] for index in indices])

    def __iter__(self) -> Iterator[T]:
        items = iter(self._sampler)
        for first in items:
            paths = self._paths_of(first)
            if not paths:
                raise TypeError(f"`paths` gives no path for {first!r}; pass a list or a function that does")
            with Plan(paths[0]) as plan:
                whole = itertools.chain([first], items)
                yield from self._lead(plan, whole) if plan else whole
            return

    def _lead(self, plan: Plan, items: Iterator[T]) -> Iterator[T]:
        drawn: collections.deque[tuple[T, int]] = collections.deque()
        waiting = unsent = 0
        for item in items:
            for path in self._paths_of(item):
                plan.add(path)
            samples = len(item) if isinstance(item, list) else 1
            drawn.append((item, samples))
            waiting += samples
            unsent += samples
            if 4 * unsent >= self._ahead:
                plan.flush()
                unsent = 0
            while waiting > self._ahead:
                item, samples = drawn.popleft()
                waiting -= samples
                yield item
        plan.flush()
        yield from (item for item, _ in drawn)
