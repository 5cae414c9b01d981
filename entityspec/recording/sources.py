"""What a recorder can learn from the env that it wraps, and from the wrappers in between."""

import os
import warnings
from operator import is_
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, wrappers

from entityspec import env as entity_env
from entityspec.recording.description import form_of
from entityspec.recording.writer import Writer

# These hand on observations and actions untouched, as does a wrapper that inherits one of them.
_PASSIVE = frozenset(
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
    )
    for method in (wrapper.step, wrapper.reset)
)


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def _is_known(layer: Any) -> bool:
    """Whether its `step` and `reset` are passive, or are this library's, which check what they take and give."""
    # A subclass of one of our wrappers can change observations through other methods than these two.
    is_open = isinstance(layer, gymnasium.Wrapper) and not _is_ours(type(layer))
    functions = (getattr(method, "__func__", None) for method in (layer.step, layer.reset))
    return all(each in _PASSIVE or (_is_ours(each) and not is_open) for each in functions)


def _is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("entityspec.")


class Source:
    """Opens the writer for an env. `entities` is the entity env underneath, if there is one."""

    def __init__(
        self,
        env: Any,
        spaces: tuple[Space[Any], Space[Any]],
        path: str | os.PathLike[str],
        options: dict[str, Any],
    ) -> None:
        layers = layers_of(env)
        options = {
            "observation_space": spaces[0],
            "action_space": spaces[1],
            "env_id": getattr(layers[-1].spec, "id", None),
        } | options
        spec = next((layer.entity_spec for layer in layers if hasattr(layer, "entity_spec")), None)
        if spec is not None and form_of(spec, options["observation_space"]):
            options.setdefault("entity_spec", spec)
        self.writer = writer = Writer(path, **options)

        is_entity_env = isinstance(layers[-1], entity_env.EntityEnv | entity_env.EntityVectorEnv)
        self.entities: Any = layers[-1] if is_entity_env else None
        self.is_plain = all(map(_is_known, layers))  # so every ending is the env's own, or a time limit
        self._with_ids: Any = None
        self._doubted: Any = None
        self._origin: Any = None  # of the ids
        if writer.schema.spec is not None and options.get("ids", True):
            self._find_ids(layers, vouched="ids" in options)
        as_given = (writer.schema.observation_space, writer.schema.action_space)
        unchanged = writer.transform is None and writer.schema.spec == spec and all(map(is_, spaces, as_given))
        if is_entity_env and unchanged and self.is_plain:  # it has checked them, and again would cost as much
            writer.check = None

    def _find_ids(self, layers: list[Any], vouched: bool) -> None:
        """Ids follow rows, which a wrapper around their source may move, even in place."""
        for layer in layers:
            if hasattr(layer, "last_ids"):
                self._with_ids = self._with_ids or layer
                if not isinstance(layer, entity_env.FilterEntities):  # which only hands them on
                    self._origin = layer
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
            keys = (key for key, field in schema.spec.layout.fields.items() if field.entity)
            return all(
                bool(np.all(ragged[key] == untouched[key])) and len(ragged[key]) == len(untouched[key]) for key in keys
            )
        except (LookupError, TypeError, ValueError):  # the writer refuses such an observation, in words
            return False
