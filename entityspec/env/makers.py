"""The one way to name an env, for `check_env`, `collect` and the command line."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec

from entityspec.errors import SpecError, show

Env: TypeAlias = gymnasium.Env[Any, Any]


def maker_of(env: str | Callable[..., Env], options: Mapping[str, Any] | None = None) -> Callable[[], Env]:
    """`env` is a function that makes one, or an id for `gymnasium.make`; a sample env's needs no module."""
    if not isinstance(env, str):
        if not callable(env):
            raise SpecError(f"env = {show(env)}: expected a Gymnasium id, or a function that makes the env")
        return partial(env, **(options or {}))
    if ":" not in env and env not in gymnasium.registry:
        import_module("entityspec_envs")
    # Other processes have registries of their own, so they get the registration itself.
    return partial(_make, gymnasium.registry.get(env, env), dict(options or {}))


def _make(env: str | EnvSpec, options: dict[str, Any]) -> Env:
    try:
        return gymnasium.make(env, **options)
    except gymnasium.error.UnregisteredEnv as error:
        if not isinstance(env, str):  # it is another env, which this one makes
            raise
        named = f"module:{env.rpartition(':')[2]}"
        raise SpecError(f"{str(error).strip()} (name the module that registers it, as in {named})") from None
