"""Registering an env with Gymnasium, for `make` and `make_vec` alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from entityspec.env.makers import makes_batch_env
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.env.vector.vector_env import EntityVectorEnv
from entityspec.errors import SpecError, show

_VECTOR_OPTIONS = ("padded", "autoreset_mode", "max_episode_steps", "workers")


def register(id: str, entry_point: Callable[..., Any] | str, **options: object) -> None:
    """Register an env class, or its "module:Class". `options` go to `gymnasium.register`.

    `gymnasium.make(id)` then gives the env, and `gymnasium.make_vec(id, n)` an `EntityVectorEnv`, which takes
    the keywords `padded`, `autoreset_mode`, `max_episode_steps` and `workers` beside the env's own.
    A `BatchEnv` is a vector env already: only `make_vec` gives it, and it gets `num_envs` and all the keywords.
    """
    if not (callable(entry_point) or isinstance(entry_point, str)):
        raise SpecError(f"entry_point = {show(entry_point)}: expected a class or its name (give the class, not an env)")
    # An EntityEnv checks its observations, and that it was reset, at every step: it needs neither wrapper.
    keywords: dict[str, Any] = {"disable_env_checker": True, "order_enforce": False} | options
    vector_entry_point: Any = partial(_make_vector, entry_point)
    if isinstance(entry_point, str):  # an EnvSpec goes to JSON only if both are text
        vector_entry_point = f"{__name__}:{entry_point.replace(':', '/')}"
    gymnasium.register(id, entry_point, vector_entry_point=vector_entry_point, **keywords)


def __getattr__(name: str) -> Callable[..., BaseVectorEnv]:
    """The attribute "module/Class" is the vector entry point of "module:Class"."""
    if "/" not in name:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return partial(_make_vector, name.replace("/", ":"))


def _make_vector(entry_point: Callable[..., object] | str, /, num_envs: int, **options: Any) -> BaseVectorEnv:
    make = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if makes_batch_env(make):
        return make(num_envs=num_envs, **options)  # type: ignore[return-value]
    vector_options = {name: options.pop(name) for name in _VECTOR_OPTIONS if name in options}
    return EntityVectorEnv(partial(make, **options), num_envs, **vector_options)  # type: ignore[arg-type]
