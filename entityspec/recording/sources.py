"""What a recorder can learn from the env that it wraps, and from the wrappers in between."""

import os
from operator import is_
from typing import Any

import gymnasium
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
    functions = (getattr(method, "__func__", None) for method in (layer.step, layer.reset))
    return all(each in _PASSIVE or getattr(each, "__module__", "").startswith("entityspec.") for each in functions)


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
        foreign = [layer for layer in layers if not _is_known(layer)]
        # Ids follow rows, which an observation wrapper may have moved.
        moves_rows = gymnasium.ObservationWrapper | gymnasium.vector.VectorObservationWrapper
        knows_rows = writer.schema.spec and not any(isinstance(layer, moves_rows) for layer in foreign)
        self._with_ids = next((layer for layer in layers if knows_rows and hasattr(layer, "last_ids")), None)
        as_given = (writer.schema.observation_space, writer.schema.action_space)
        unchanged = writer.transform is None and writer.schema.spec == spec and all(map(is_, spaces, as_given))
        if is_entity_env and unchanged and not foreign:  # it has checked them, and again would cost as much
            writer.check = None

    def ids(self) -> Any:
        """The ids in the latest observation: a dict, a list of them for a vector env, or None."""
        return None if self._with_ids is None else self._with_ids.last_ids
