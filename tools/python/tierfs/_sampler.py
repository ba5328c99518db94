"""Plans the draws from one sampler."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, ClassVar, Generic, TypeVar, cast

from ._follower import AHEAD, Follower, Paths, check_ahead

T = TypeVar("T")


def _state_methods(inner: object) -> dict[str, Any]:
    """From Python 3.12 on, isinstance() with a protocol does not see what __getattr__ gives."""
    return {name: getattr(inner, name) for name in ("state_dict", "load_state_dict") if hasattr(inner, name)}


class _Followed(Generic[T]):
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        vars(self).update(_state_methods(follower.items))

    def __getattr__(self, name: str) -> Any:
        if name == "_follower" or name.endswith("__"):
            raise AttributeError(name)
        return getattr(self._follower.items, name)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        item: T = next(self._follower.items)
        self._follower.drew(item)
        return item


class PlannedSampler(Generic[T]):
    """Stands in for a sampler or batch sampler, and tells tierfs each sample's files some way ahead.

    It plans all that is drawn from it, so prefer plan_loader() where a framework shards or skips afterwards.
    The arguments are as there. It passes for the sampler in isinstance(), and shares its attributes.
    """

    _tierfs: ClassVar[tuple[Iterable[Any], Paths, int]]

    def __new__(cls, *_args: Any, **_options: Any) -> PlannedSampler[T]:
        return object.__new__(type(cls.__name__, (cls,), {}))  # A class of its own, for __init__ to change.

    def __init__(self, sampler: Iterable[T], paths: Paths, *, ahead: int = AHEAD) -> None:
        check_ahead(ahead)
        type(self)._tierfs = sampler, paths, ahead
        if type(getattr(sampler, "__dict__", None)) is dict:  # Lightning writes past __setattr__.
            object.__setattr__(self, "__dict__", vars(sampler))

        def rebuild(_cls: type, *args: Any, **options: Any) -> PlannedSampler[T]:
            """Lightning shards a batch sampler by calling its type() with another sampler."""
            return PlannedSampler(type(sampler)(*args, **options), paths, ahead=ahead)

        for name, function in {"__new__": rebuild, **_state_methods(sampler)}.items():
            setattr(type(self), name, staticmethod(function))

    def __iter__(self) -> Iterator[T]:
        sampler, paths, ahead = self._tierfs
        return _Followed(Follower(iter(sampler), paths, ahead))

    def __len__(self) -> int:
        return len(cast(Sized, self._tierfs[0]))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._tierfs[0].__class__

    def __getattr__(self, name: str) -> Any:
        if name == "_tierfs" or name.endswith("__"):
            raise AttributeError(name)
        return getattr(self._tierfs[0], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._tierfs[0], name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        sampler, paths, ahead = self._tierfs
        return functools.partial(PlannedSampler, ahead=ahead), (sampler, paths)
