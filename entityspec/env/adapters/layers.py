"""What can be learnt from an env of ours that lies under some wrappers, and how far those can be trusted."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.error import ResetNeeded

from entityspec.encoding.forms import unpadded
from entityspec.encoding.ragged import Ragged
from entityspec.env.entity_env import EntityEnv
from entityspec.env.multi_player import MultiPlayerEnv
from entityspec.env.record import row_keys
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.env.wrappers import EncodeEntities, FilterEntities, FlattenEntities, PadEntities
from entityspec.errors import ActionError
from entityspec.spec.arrays import as_array
from entityspec.spec.spec import Spec

# These hand on observations, actions and endings untouched, as does a wrapper that inherits one of them, or they
# encode and check. They are known by identity, as a name or a `__module__` can be copied.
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
        EntityEnv,
        MultiPlayerEnv,
        BaseVectorEnv,
    )
    for method in (wrapper.step, wrapper.reset)
)
# A subclass of one of these can change observations through other methods than `step` and `reset`.
_OUR_WRAPPERS = EncodeEntities, FilterEntities, FlattenEntities, PadEntities
_PUBLISHERS = EntityEnv, BaseVectorEnv, EncodeEntities


def is_known(layer: Any) -> bool:
    """Whether its `step` and `reset` are passive, or are this library's, which check what they take and give."""
    if type(layer) in _OUR_WRAPPERS:
        return not any(callable(getattr(type(layer), name, None)) for name in vars(layer))  # no method is replaced
    return all(getattr(method, "__func__", None) in _KNOWN_METHODS for method in (layer.step, layer.reset))


class Adapter:
    """The base of the adapters. `layers` are the wrappers from the outside in, and then the env.

    `ids` says whether the record has entity ids; None means for as long as no wrapper changes the rows.
    """

    def __init__(self, env: Any, ids: bool | None) -> None:
        self.env, self.layers = env, [env]
        while isinstance(self.layers[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
            self.layers.append(self.layers[-1].env)
        self.spec: Spec | None = next((each.entity_spec for each in self.layers if hasattr(each, "entity_spec")), None)
        ours = [layer for layer in self.layers if isinstance(layer, _PUBLISHERS)]
        self.game: Any = ours[-1] if ours else None  # whose record has the discount, and who acted
        self.is_plain = bool(ours) and all(map(is_known, self.layers))  # so endings are its own, or time limits
        self._encoder: Any = ours[0] if ours and ids is not False else None  # whose record has the ids
        outside = self.layers[: self.layers.index(ours[0])] if ours and ids is None else []
        self.is_rewarded = bool(self.spec and self.spec.rewarded)
        self._doubted = next((layer for layer in reversed(outside) if not is_known(layer)), None)

    def position(self) -> object:
        """What `refused` needs from before a call."""
        return self.game and self.game.last_record

    def refused(self, error: BaseException, position: object) -> bool:
        """Whether an env of ours raised `error` before anything moved."""
        return position is not None and position is self.position() and isinstance(error, ActionError | ResetNeeded)

    def _rows_shown(self, observation: Any) -> list[bytes] | None:
        """`row_bytes` of what the outermost wrapper shows, or None if that is no observation of the spec."""
        assert self.spec is not None
        try:
            ragged, layout = unpadded(self.spec, observation)[0], self.spec.layout
            parts = [(ragged[key], layout.fields[key].dtype) for key in row_keys(layout)]
            return [
                np.asarray(as_array(part.values if type(part) is Ragged else part), dtype).tobytes()
                for part, dtype in parts
            ]
        except (LookupError, TypeError, ValueError):
            return None

    @property
    def keeps_rows(self) -> bool:
        """Whether the rows that are shown are the game's, as far as is known, so that their own rewards hold."""
        return self.is_plain or self._encoder is not None

    def leave_out_ids(self) -> None:
        self._encoder = None

    def _drop_ids(self) -> None:
        """Ids follow rows, which a wrapper may have moved."""
        self.leave_out_ids()
        lost = "entity ids and rewards" if self.is_rewarded else "entity ids"
        warnings.warn(
            f"{lost} are no longer recorded: rows changed on their way through {type(self._doubted).__name__}, "
            "so they may have moved (give ids=True if they keep their order, or else ids=False)",
            stacklevel=4,
        )
