"""Registering an env with Gymnasium, for `make` and `make_vec` alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from entityspec.env.entity_env import EntityEnv
from entityspec.env.vector.vector_env import EntityVectorEnv

_VECTOR_OPTIONS = ("padded", "autoreset_mode", "max_episode_steps", "workers")


def register(id: str, entry_point: Callable[..., EntityEnv] | str, **options: Any) -> None:
    """Register an env class, or its "module:Class". `options` go to `gymnasium.register`.

    `gymnasium.make(id)` then gives the env, and `gymnasium.make_vec(id, n)` an `EntityVectorEnv`, which takes
    the keywords `padded`, `autoreset_mode`, `max_episode_steps` and `workers` beside the env's own.
    """
    # An EntityEnv checks all that these two wrappers would, at every step.
    options = {"disable_env_checker": True, "order_enforce": False} | options
    gymnasium.register(id, entry_point, vector_entry_point=partial(_make_vector, entry_point), **options)


def _make_vector(entry_point: Callable[..., EntityEnv] | str, /, num_envs: int, **options: Any) -> EntityVectorEnv:
    vector_options = {name: options.pop(name) for name in _VECTOR_OPTIONS if name in options}
    make = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return EntityVectorEnv(partial(make, **options), num_envs, **vector_options)  # type: ignore[arg-type]
