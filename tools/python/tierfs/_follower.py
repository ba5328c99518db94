"""Keeps a plan ahead of one pass over a sampler."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Union

from . import _forecast
from ._plan import Entry, Plan, Range, path_of

Paths = Union[Sequence[Any], Mapping[Any, Any], Callable[[Any], Any]]

AHEAD = 4096
_UNFORESEEN = ("tierfs cannot foresee this sampler's order, so reading goes on without a plan. Give the "
               "sampler a random generator of its own, or have it settle its order as the epoch starts.")


class Draw(NamedTuple):
    """A sample or a batch."""

    paths: list[Entry]
    samples: int


def check_ahead(ahead: int) -> None:
    if ahead < 1:
        raise ValueError(f"ahead must be at least 1, not {ahead}")


def _paths_in(value: object) -> list[Entry]:
    """A plain tuple is never a range: it may hold a path and two labels."""
    if isinstance(value, (str, bytes, os.PathLike, Range)):
        return [value]
    return [path for part in value for path in _paths_in(part)] if isinstance(value, (tuple, list)) else []


def _indices_in(item: Any, batched: bool) -> list[Any]:
    if isinstance(item, Iterator):  # Looking into it would use it up.
        return []
    if hasattr(item, "tolist"):  # A tensor or an array.
        item = item.tolist()
    return list(item) if batched or isinstance(item, list) else [item]


def _draw_of(indices: list[Any], paths: Paths) -> Draw:
    return Draw(_paths_in([paths(i) if callable(paths) else paths[i] for i in indices]), len(indices))


def _coming(items: Iterator[Any], paths: Paths, batched: bool, known: Sized) -> Generator[Draw, None, None]:
    """The draws that follow the `known` ones, which lie between `items` and this generator at every step.

    `paths` is asked in the job's own process, where its files and connections work.
    """
    progress = True
    while progress:
        progress = False
        # Not every sampler's iterator has __iter__, and that of some starts them again.
        rest = filter(None, (_indices_in(item, batched) for item in map(next, itertools.repeat(items))))
        unknown = itertools.chain(itertools.islice(rest, len(known), None), [None])
        with contextlib.closing(_forecast.forecast(unknown)) as batches:
            for indices in batches:
                if indices is None:
                    return
                progress = True
                yield _draw_of(indices, paths)


class _Pass:
    """A plan, and the draws that it expects. Dropping it before its end cancels the plan."""

    def __init__(self, plan: Plan, items: Iterator[Any], paths: Paths, batched: bool, ahead: int) -> None:
        self.foreseen = 0  # Samples that were drawn as forecast.
        self._plan, self._ahead = plan, ahead
        self._expected: collections.deque[Draw] = collections.deque()
        self._places: collections.deque[int] = collections.deque()  # Where each begins in the plan.
        self._lead = 0  # Samples in `_expected`.
        self._coming = _coming(items, paths, batched, self._expected)
        weakref.finalize(self, self._coming.close)
        weakref.finalize(self, plan.cancel)
        self._top_up()

    def _top_up(self) -> None:
        for draw in self._coming:
            self._places.append(self._plan.tell())
            for path in draw.paths:
                self._plan.add(path)
            self._expected.append(draw)
            self._lead += draw.samples
            if self._lead >= self._ahead:
                break
        if self._places:
            self._plan.reached(self._places[0])
        else:
            self._plan.close()  # A loader's workers may still be reading the last batches.

    def advance(self, draw: Draw) -> bool:
        """False if this is not what was forecast."""
        if not self._expected or self._expected.popleft() != draw:
            return False
        self._places.popleft()
        self.foreseen += draw.samples
        self._lead -= draw.samples
        if 4 * self._lead <= 3 * self._ahead:
            self._top_up()
        return True


class Follower:
    """Is told each item that the job draws from `items`, and never draws one itself.

    A list is always taken for a batch, and so is any other item if `batched`.
    """

    def __init__(self, items: Iterator[Any], paths: Paths, ahead: int, batched: bool = False) -> None:
        self.items = items
        self._paths, self._ahead, self._batched = paths, ahead, batched
        self._pass: _Pass | None = None
        self._stopped = False

    def drew(self, item: object) -> None:
        if self._stopped or _forecast.in_forecast:
            return
        indices = _indices_in(item, self._batched)
        if not indices:
            return
        draw = _draw_of(indices, self._paths)
        if self._pass is None:
            self._begin(item, draw)
        elif not self._pass.advance(draw):
            # An endless sampler may shuffle again from a generator that the model also draws from.
            worth_another = self._pass.foreseen >= self._ahead
            self._pass = None
            if worth_another:
                self._begin(item, draw)
            else:
                self._stopped = True
                warnings.warn(_UNFORESEEN, RuntimeWarning)

    def _begin(self, item: object, draw: Draw) -> None:
        if not draw.paths:
            raise TypeError(f"`paths` gives no path for {item!r}; pass a list or a function that does")
        plan = Plan(path_of(draw.paths[0]))
        if not plan:
            self._stopped = True
            return
        for path in draw.paths:
            plan.add(path)
        self._pass = _Pass(plan, self.items, self._paths, self._batched, self._ahead)
