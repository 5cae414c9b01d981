"""What happened to each sub-env in one call of Gymnasium's vector envs, where the call's result does not tell."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from entityspec import tree
from entityspec.env.infos import is_batch, split_infos
from entityspec.env.time_step import Info
from entityspec.spec.arrays import Array


class SubEnvs:
    """Watches the vector env under all wrappers, for the mask that reaches its `reset` and for each env's own info.

    Gymnasium's vector envs cast every info to the types of the first, so that 0 and 0.75 become 0 and 0. Each
    passes through `_add_info` before that, in this process, even where the envs are in others.
    """

    def __init__(self, inner: Any, has_finals: bool, keeps_infos: bool) -> None:
        self._inner, self._has_finals, self._keeps_infos = inner, has_finals, keeps_infos
        self.shows_resets = getattr(inner.reset, "__func__", None) in (SyncVectorEnv.reset, AsyncVectorEnv.reset)
        self._listeners: dict[str, Callable[..., Any]] = {}
        if self.shows_resets:
            self._listeners["reset"] = self._reset
        if hasattr(inner, "_add_info"):
            self._listeners["_add_info"] = self._add_info
        self._forget()

    def _forget(self) -> None:
        self.infos: dict[int, Info] = {}  # by env, as are the next two
        self.final_infos: dict[int, Info] = {}
        self._final_observations: dict[int, tuple[Any, Any]] = {}  # the env's own object, and a copy of it
        self._masks: list[Any] = []
        self._is_adding = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around one call. The env is left as it was, so that it can still be copied and pickled."""
        self._forget()
        attributes = vars(self._inner)
        shadowed = {name: attributes[name] for name in self._listeners if name in attributes}
        try:
            for name, listener in self._listeners.items():
                attributes[name] = partial(listener, getattr(self._inner, name))
            yield
        finally:
            for name in self._listeners:
                attributes.pop(name, None)
            attributes.update(shadowed)

    def _reset(self, reset: Callable[..., Any], **keywords: Any) -> Any:
        self._masks.append(tree.copy((keywords.get("options") or {}).get("reset_mask")))
        return reset(**keywords)

    def _add_info(self, add_info: Callable[..., Any], vector_infos: Any, env_info: Any, env_num: int) -> Any:
        if self._is_adding or not env_info:  # it calls itself for each dict in an info
            return add_info(vector_infos, env_info, env_num)
        own = dict(env_info)
        if self._has_finals and "final_obs" in own:
            self._final_observations[env_num] = own["final_obs"], tree.copy(own.pop("final_obs"))
            self.final_infos[env_num] = tree.copy(own.pop("final_info", {})) if self._keeps_infos else {}
        if self._keeps_infos:
            self.infos[env_num] = self.infos.get(env_num, {}) | tree.copy(own)
        self._is_adding = True
        try:
            return add_info(vector_infos, env_info, env_num)
        finally:
            self._is_adding = False

    def spared(self) -> Array | None:
        """For each env, whether the latest call did not reset it; or None if that cannot be seen."""
        if not self.shows_resets:
            return None
        spared = np.ones(self._inner.num_envs, bool)
        for mask in self._masks:
            spared &= False if mask is None else ~np.asarray(mask, bool)
        return spared

    def unspoilt(self, number: int, final_observation: Any) -> Any:
        """An env's "final_obs" as it was, if it lies in a buffer that the env's reset then wrote over."""
        own, copy = self._final_observations.get(number, (None, None))
        return copy if final_observation is own else final_observation

    def stacked(self, infos: dict[int, Info]) -> list[Info]:
        """What the vector env makes of each of these infos."""
        merged: Info = {}
        for number, info in infos.items():
            merged = self._inner._add_info(merged, info, number)
        return split_infos(merged, self._inner.num_envs)


def restored(given: Any, stacked: Any, own: Any) -> Any:
    """An env's info as wrappers have `given` it, with its `own` values wherever they are still as `stacked`."""
    if isinstance(given, dict) and isinstance(stacked, dict):
        keys = [key for key in own or () if key in given and key in stacked]
        kept = {key: restored(given[key], stacked[key], own[key]) for key in keys}
        return kept | {key: value for key, value in given.items() if key not in kept}
    return own if is_identical(given, stacked) else given


def is_identical(first: Any, second: Any) -> bool:
    """Whether two values have the same types and bits, all the way down."""
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray | np.generic) and first.dtype != object:
        return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(is_identical(first[key], second[key]) for key in first)
    if is_batch(first):
        return len(first) == len(second) and all(map(is_identical, first, second))
    return first is second or bool(first == second)
