"""What a recorder can learn from the env that it wraps, and from the wrappers in between."""

import os
import traceback
import warnings
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, wrappers
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.error import ResetNeeded

from entityspec import env as entity_env
from entityspec.env.multi_player import players_of
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.errors import ActionError, RecordingError, show
from entityspec.recording.format.description import form_of
from entityspec.recording.format.env_specs import PADDING
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.writer import Writer
from entityspec.spec import Spec

# These hand on observations and actions untouched, as does a wrapper that inherits one of them, or they encode
# and check. They are known by identity, as a name or a `__module__` can be copied.
_KNOWN_METHODS = frozenset(
    method
    for wrapper in (
        gymnasium.Wrapper,
        gymnasium.RewardWrapper,
        wrappers.Autoreset,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        wrappers.RecordEpisodeStatistics,
        wrappers.TimeLimit,
        gymnasium.vector.VectorWrapper,
        gymnasium.vector.VectorRewardWrapper,
        wrappers.vector.RecordEpisodeStatistics,
        entity_env.EntityEnv,
        BaseVectorEnv,
    )
    for method in (wrapper.step, wrapper.reset)
)
# A subclass of one of these can change observations through other methods than `step` and `reset`.
_OUR_WRAPPERS = (
    entity_env.EncodeEntities,
    entity_env.FilterEntities,
    entity_env.FlattenEntities,
    entity_env.PadEntities,
)
_VECTOR_KEYWORDS = {
    "num_envs",
    "vectorization_mode",
    "vector_kwargs",
    "wrappers",
    "autoreset_mode",
    "workers",
    "padded",
}


def wrong_kind_of_env(env: object, expected: str) -> RecordingError:
    """The error for a recorder that was given another kind of env, with the way to record that kind."""
    bases = {base.__name__ for base in type(env).__mro__}  # by name, as those packages may not be installed
    if isinstance(env, gymnasium.vector.VectorEnv):
        remedy = "a vector env takes a VectorRecorder"
    elif players_of(env):
        remedy = "a game for several players takes a MultiPlayerRecorder"
    elif isinstance(env, gymnasium.Env):
        remedy = "a single env takes a Recorder"
    elif "VecEnv" in bases:
        remedy = (
            "for a Stable-Baselines3 VecEnv, record each of its envs into the one folder: "
            "make_vec_env(env_id, n_envs, wrapper_class=lambda env: es.Recorder(env, path))"
        )
    elif "AECEnv" in bases:
        remedy = "a turn-based PettingZoo env takes entityspec.interop.pettingzoo.AECRecorder"
    elif "ParallelEnv" in bases:
        remedy = "a PettingZoo env takes entityspec.interop.pettingzoo.ParallelRecorder"
    else:
        remedy = "a Writer stores episodes from anywhere else"
    return RecordingError(f"{show(env)} is no {expected} ({remedy})")


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def _spec_of(layers: list[Any]) -> EnvSpec | None:
    """The spec of a single env like this one, with its wrappers."""
    inner = layers[-1]
    if not isinstance(inner, gymnasium.vector.VectorEnv):
        return layers[0].spec  # type: ignore[no-any-return]
    if isinstance(inner, gymnasium.vector.SyncVectorEnv):
        spec = inner.envs[0].spec
    elif (spec := inner.spec) is not None:  # `make_vec` adds its own keywords to those of the env
        keywords = {name: value for name, value in spec.kwargs.items() if name not in _VECTOR_KEYWORDS}
        unknown = (WrapperSpec("wrappers", "", None),) if spec.kwargs.get("wrappers") else ()
        limit = keywords.pop("max_episode_steps", spec.max_episode_steps)
        padding = (PADDING,) if getattr(inner, "padded", False) else ()
        added = (*spec.additional_wrappers, *unknown, *padding)
        spec = replace(spec, kwargs=keywords, max_episode_steps=limit, additional_wrappers=added)
    # A vector wrapper has no single counterpart that Gymnasium knows of, so only its name is kept.
    outer = [WrapperSpec(type(layer).__name__, "", None) for layer in reversed(layers[:-1]) if not _is_known(layer)]
    return spec and replace(spec, additional_wrappers=(*spec.additional_wrappers, *outer))


def _is_known(layer: Any) -> bool:
    """Whether its `step` and `reset` are passive, or are this library's, which check what they take and give."""
    if type(layer) in _OUR_WRAPPERS:
        return not any(callable(getattr(type(layer), name, None)) for name in vars(layer))  # no method is replaced
    return all(getattr(method, "__func__", None) in _KNOWN_METHODS for method in (layer.step, layer.reset))


def has_only_known_wrappers(env: Any) -> bool:
    return all(map(_is_known, layers_of(env)[:-1]))


class Refusals:
    """Tells a call that an entity env refused, before anything moved, from any other error."""

    def __init__(self, env: Any) -> None:
        kinds = entity_env.EntityEnv, BaseVectorEnv, entity_env.EncodeEntities
        self._game = next((layer for layer in reversed(layers_of(env)) if isinstance(layer, kinds)), None)
        self._name = "_untouched" if isinstance(self._game, BaseVectorEnv) else "_context"

    def position(self) -> object:
        """An object that the entity env lets go of when it moves, or None."""
        return getattr(self._game, self._name, None)

    def moved_nothing(self, error: BaseException, position: object) -> bool:
        """`position` is from before the call that raised `error`."""
        if position is None or position is not self.position() or not isinstance(error, ActionError | ResetNeeded):
            return False
        if isinstance(self._game, entity_env.EncodeEntities):  # it keeps its context while the env inside it moves
            calls = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
            return entity_env.EncodeEntities._step.__code__ not in calls
        return True


class RecordedEnv:
    """Opens the writer for an env. `entities` is the entity env underneath, if there is one."""

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        observation_space: Space[Any] | None,
        action_space: Space[Any] | None,
        entity_spec: Spec | None,
        options: Options,
    ) -> None:
        layers, prefix = layers_of(env), "single_" if isinstance(env, gymnasium.vector.VectorEnv) else ""
        spaces = getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")
        as_given = [
            own if given is None else given
            for own, given in zip(spaces, (observation_space, action_space), strict=True)
        ]
        spec = next((layer.entity_spec for layer in layers if hasattr(layer, "entity_spec")), None)
        if entity_spec is None and spec is not None and form_of(spec, as_given[0]):
            entity_spec = spec
        if options.env_spec is True:
            options = options._replace(env_spec=_spec_of(layers) or False)
        keywords = options._replace(env_id=options.env_id or getattr(layers[-1].spec, "id", None))._asdict()
        self.writer = writer = Writer(path, *as_given, entity_spec=entity_spec, **keywords)

        is_entity_env = isinstance(layers[-1], entity_env.EntityEnv | BaseVectorEnv)
        self.entities: Any = layers[-1] if is_entity_env else None
        self.refusals = Refusals(env)
        self.is_plain = all(map(_is_known, layers))  # so every ending is the env's own, or a time limit
        self._with_ids: Any = None
        self._doubted: Any = None
        self._origin: Any = None  # of the ids
        if writer.schema.spec is not None and (options.ids is None or options.ids):
            self._find_ids(layers, vouched=options.ids is not None)

    def _find_ids(self, layers: list[Any], vouched: bool) -> None:
        """Ids follow rows, which a wrapper around their source may move, even in place."""
        for layer in layers:
            if hasattr(layer, "last_ids"):
                self._with_ids = self._with_ids or layer
                if not isinstance(layer, entity_env.FilterEntities):  # which only hands them on
                    self._origin = layer
                    if self._doubted is not None and hasattr(layer, "_keeps_untouched"):
                        layer._keeps_untouched = True
                    return
            if not (vouched or _is_known(layer)):
                self._doubted = layer

    @property
    def trusts_ids(self) -> bool:
        return self._with_ids is not None

    def ids(self, observation: Any) -> Any:
        """The ids in the latest observation: a dict, a list of them for a vector env, or None."""
        if self._with_ids is None:
            return None
        ids = self._with_ids.last_ids
        if not any(ids):  # a dict gives its keys, and a list each env's dict
            return None
        if self._doubted is None or self._is_untouched(observation):
            return ids
        self._with_ids = None
        warnings.warn(
            f"entity ids are no longer recorded: rows changed on their way through {type(self._doubted).__name__}, "
            "so they may have moved (give ids=True if they keep their order, or else ids=False)",
            stacklevel=3,
        )
        return None

    def _is_untouched(self, observation: Any) -> bool:
        schema, untouched = self.writer.schema, getattr(self._origin, "_untouched", None)
        if untouched is None or schema.spec is None:
            return False
        try:
            ragged = schema.ragged(observation)
            keys = (key for key, field in schema.spec.layout.fields.items() if field.entities)
            return all(
                bool(np.all(ragged[key] == untouched[key])) and len(ragged[key]) == len(untouched[key]) for key in keys
            )
        except (LookupError, TypeError, ValueError):  # the writer refuses such an observation, in words
            return False
