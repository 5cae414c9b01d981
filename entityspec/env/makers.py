"""The one way to name an env, for `check_env`, `collect` and the command line."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from entityspec.env.batch.batch_env import BatchEnv
from entityspec.errors import SpecError, show
from entityspec.spec.spec import Spec

Env: TypeAlias = gymnasium.Env[Any, Any]
_Made = TypeVar("_Made")


def maker_of(env: str | Callable[..., Any], options: Mapping[str, Any] | None = None) -> Callable[[], Env]:
    """`env` is a function that makes one, or an id for `gymnasium.make`; a sample env's needs no module."""
    if not isinstance(env, str):
        if not callable(env):
            raise SpecError(f"env = {show(env)}: expected a Gymnasium id, or a function that makes the env")
        return partial(env, **(options or {}))
    _register_samples(env)
    # Other processes have registries of their own, so they get the registration itself.
    return partial(_make, gymnasium.make, gymnasium.registry.get(env, env), dict(options or {}))


def vector_env_of(env_id: str, num_envs: int, options: Mapping[str, Any]) -> VectorEnv[Any, Any, Any]:
    """What `gymnasium.make_vec` gives for an id, which for a sample env needs no module."""
    _register_samples(env_id)
    return _make(gymnasium.make_vec, env_id, {"num_envs": num_envs, **options})


def entity_spec_of(env: Env | BatchEnv, remedy: str) -> Spec:
    """The outermost one, as a wrapper may have given the env its spec, or changed it."""
    if isinstance(env, BatchEnv):
        return env.entity_spec
    if not env.has_wrapper_attr("entity_spec"):
        raise SpecError(f"{env.unwrapped} has no spec ({remedy})")
    return env.get_wrapper_attr("entity_spec")  # type: ignore[no-any-return]


def _register_samples(env: str) -> None:
    if ":" not in env and env not in gymnasium.registry:
        import_module("entityspec_envs")


def makes_batch_env(make: object) -> bool:
    """Whether it is a subclass of `BatchEnv`, a `partial` of one, or a function that needs `num_envs`."""
    inner = make.func if isinstance(make, partial) else make
    if isinstance(inner, type):
        return issubclass(inner, BatchEnv)
    if not (inspect.isfunction(inner) and callable(make)):
        return False
    parameter = inspect.signature(make).parameters.get("num_envs")
    return parameter is not None and parameter.default is parameter.empty


def batch_maker_of(env: object, options: Mapping[str, Any] | None, num_envs: int) -> "partial[BatchEnv] | None":
    """Like `maker_of` for a `BatchEnv`, which has `num_envs` games unless the options say. None for other envs."""
    keywords = {"num_envs": num_envs, **getattr(env, "keywords", {}), **(options or {})}
    if not isinstance(env, str):
        return partial(env, **keywords) if callable(env) and makes_batch_env(env) else None
    _register_samples(env)
    module, _, name = env.rpartition(":")
    with suppress(ImportError, AttributeError, ValueError):  # making it says what is wrong, where that is done
        if module:
            import_module(module)
        spec = gymnasium.registry.get(name)
        make = spec.entry_point if spec and spec.vector_entry_point else None
        if makes_batch_env(load_env_creator(make) if isinstance(make, str) else make):
            return partial(gymnasium.make_vec, spec, **keywords)  # type: ignore[arg-type, return-value]
    return None


def _make(make: Callable[..., _Made], env: str | EnvSpec, options: dict[str, Any]) -> _Made:
    try:
        return make(env, **options)
    except gymnasium.error.UnregisteredEnv as error:
        if not isinstance(env, str):  # it is another env, which this one makes
            raise
        named = f"module:{env.rpartition(':')[2]}"
        raise SpecError(f"{str(error).strip()} (name the module that registers it, as in {named})") from None
