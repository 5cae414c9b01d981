"""The checks of values that wait for the end of a frame, and the check of infos against a declared space."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium import spaces

from entityspec.errors import EncodeError, RecordingError, show, suggest
from entityspec.recording.batches import map_leaves
from entityspec.recording.columns import Integer, Slip
from entityspec.recording.description import Schema
from entityspec.recording.spaces import inspect_snapshots, walk
from entityspec.recording.values import Misfit


class ValueCheck:
    """Refuses what does not fit the spec or the spaces, and warns once for each field that only slips."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._encoder = None if schema.spec is None else schema.spec.compile()
        # A Discrete was checked at its step, and a padded action's unused slots may hold anything.
        self._checks_actions = not isinstance(schema.actions, Integer) and schema.form in (None, "ragged")
        self._warned: set[str] = set()

    def __call__(self, observations: Any, actions: Any, steps: int) -> list[Slip]:
        """Takes the stored forms of one piece."""
        slips = self.observations(observations, steps + 1)
        if self._checks_actions:
            slips += [slip for slip in self._schema.actions.check(actions, steps) if not slip.only_dtype]
        return slips

    def observations(self, stored: Any, count: int) -> list[Slip]:
        if self._encoder is None:
            return list(self._schema.observations.check(stored, count))
        batch = self._schema.observations.unpack([stored], count)
        if count == 1:  # so that the message has no position in a batch
            batch = map_leaves(lambda leaf: leaf[0], batch)
        try:
            if self._schema.form != "ragged":
                batch = (self._encoder.unpad if self._schema.form == "padded" else self._encoder.unflatten)(batch)
            self._encoder.validate(batch)
        except EncodeError as error:
            raise Misfit(str(error)) from None
        return []

    def warn(self, slips: list[Slip], episode_id: object) -> None:
        if new := [slip for slip in dict.fromkeys(slips) if slip.field not in self._warned]:
            self._warned.update(slip.field for slip in new)
            problems = "; ".join(f"{slip.field} {slip.problem}" for slip in new[:8])
            warnings.warn(
                f"episode {show(episode_id)}: {problems}. Such values are stored exactly as they are, "
                "with no further warning.",
                stacklevel=2,
            )


class InfoCheck:
    """Holds each info to a declared space. Python numbers have no dtype, so only values and shapes count."""

    def __init__(self, space: Mapping[Any, spaces.Space[Any]], optional: Iterable[Any]) -> None:
        if not isinstance(space, Mapping):
            raise RecordingError(f"info_space = {show(space)}: expected a dict, or a Dict, of spaces")
        self._columns = {key: walk(child, f"info[{show(key)}]", "never")[0] for key, child in space.items()}
        optional = {optional} if isinstance(optional, str) else set(optional)
        for key in optional - self._columns.keys():
            raise RecordingError(f"optional_infos has the undeclared key {show(key)} ({self._remedy(key)})")
        self._required = self._columns.keys() - optional

    def _remedy(self, key: Any) -> str:
        return suggest(key, map(str, self._columns))

    def __call__(self, info: Mapping[Any, Any]) -> None:
        for key in self._required - info.keys():
            raise Misfit(f"info[{show(key)}] is missing (give it, or name it in optional_infos)")
        for key, value in info.items():
            if key not in self._columns:
                raise Misfit(f"info[{show(key)}] is not in info_space (declare it; {self._remedy(key)})")
            column = self._columns[key]
            for slip in inspect_snapshots(column, [column.snapshot(value)]):
                if not slip.only_dtype:
                    raise Misfit(f"{slip.field} {slip.problem} (mend the value or info_space)")
