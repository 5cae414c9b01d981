"""What happened to each sub-env in one call of a vector env, where the call's result does not tell."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from entityspec import tree
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.recording.recorders.vector_infos import is_identical, split_infos, without_finals
from entityspec.spec.arrays import Array

_RESETS_THAT_FOLLOW_MASKS = {SyncVectorEnv.reset, AsyncVectorEnv.reset, BaseVectorEnv.reset}


class SubEnvs:
    """Watches the vector env under all wrappers, for the mask that reaches its `reset` and for each env's own info.

    Gymnasium's vector envs cast every info to the types of the first, so that 0 and 0.75 become 0 and 0. Each
    passes through `_add_info` before that, in this process, even where the envs are in others.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], mode: AutoresetMode) -> None:
        self._inner: Any = env.unwrapped
        self._same_step = mode == AutoresetMode.SAME_STEP
        self.shows_resets = getattr(self._inner.reset, "__func__", None) in _RESETS_THAT_FOLLOW_MASKS
        self._listeners: dict[str, Callable[..., Any]] = {}
        if self.shows_resets:
            self._listeners["reset"] = self._reset
        if hasattr(self._inner, "_add_info") and not isinstance(self._inner, BaseVectorEnv):
            self._listeners["_add_info"] = self._add_info
        self._forget()

    def _forget(self) -> None:
        self._masks: list[Any] = []
        self._infos: dict[int, dict[Any, Any]] = {}
        self._finals: dict[int, dict[Any, Any]] = {}
        self._final_observations: dict[int, tuple[Any, Any]] = {}  # the env's own object, and a copy of it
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
        own = tree.copy(env_info)
        if self._same_step and "final_obs" in own:
            self._final_observations[env_num] = env_info["final_obs"], own["final_obs"]
            self._finals[env_num] = {"final_info": own.get("final_info")}
        self._infos[env_num] = self._infos.get(env_num, {}) | (without_finals(own) if self._same_step else own)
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

    @property
    def has_own_infos(self) -> bool:
        """Whether some env's info was stacked in the latest call, which may have changed its types."""
        return any(self._infos.values())

    def exact_infos(self, given: list[Any]) -> list[Any]:
        """Each env's part of the latest infos, with its own values wherever no wrapper has changed them."""
        return self._restore(given, self._infos)

    def exact_finals(self, given: list[Any]) -> list[Any]:
        """The same for "final_info", and for a "final_obs" in a buffer that the env's reset then wrote over."""
        restored = self._restore(given, self._finals)
        for number, (observation, copy) in self._final_observations.items():
            if restored[number].get("final_obs") is observation:
                restored[number]["final_obs"] = copy
        return restored

    def _restore(self, given: list[Any], own: dict[int, dict[Any, Any]]) -> list[Any]:
        if not any(own.values()):
            return given
        stacked: dict[Any, Any] = {}
        for number, info in own.items():  # what the env returned, which a wrapper may have edited in place since
            stacked = self._inner._add_info(stacked, info, number)
        cast = split_infos(stacked, len(given))
        return [_uncast(info, cast[number], own.get(number, {})) for number, info in enumerate(given)]


def _uncast(given: Any, cast: Any, own: Any) -> Any:
    if isinstance(given, dict) and isinstance(cast, dict) and isinstance(own, dict):
        restored = {key: _uncast(given[key], cast[key], own[key]) for key in own if key in given and key in cast}
        return restored | {key: value for key, value in given.items() if key not in restored}
    return own if is_identical(given, cast) else given
