"""A writer for each group of agents, since a dataset has one pair of spaces."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

from entityspec.env.turns import GAME_STEPS
from entityspec.errors import RecordingError, show
from entityspec.recording import Writer
from entityspec.recording.format.description import Schema
from entityspec.recording.paths import local_path
from entityspec.recording.writing.options import RecordOptions


class AgentWriters:
    """Opens each group's writer when its first agent comes. `paths` has the groups' folders so far."""

    def __init__(
        self, env: Any, path: str | os.PathLike[str], group: Callable[[Any], str] | None, options: RecordOptions
    ) -> None:
        self.env, self.path, self.closed = env, local_path(path), False
        self.paths: dict[str, Path] = {}
        env_id = options.get("env_id") or getattr(env, "metadata", {}).get("name")
        metadata = {GAME_STEPS: True, **(options.get("metadata") or {})}
        self._options: dict[str, Any] = {**options, "env_id": env_id, "metadata": metadata}
        self._writers: dict[str, Writer] = {}
        self._descriptions: dict[tuple[int, int], tuple[bytes, Any]] = {}
        self._group_descriptions: dict[str, bytes] = {}
        self._group = group or self._default_groups()

    def _default_groups(self) -> Callable[[Any], str]:
        """Agents whose names differ only by number share a group, unless their spaces are known to differ."""
        kinds: dict[str, set[bytes]] = {}
        for agent in getattr(self.env, "possible_agents", ()):
            kinds.setdefault(_stem(agent), set()).add(self._description(agent))
        return lambda agent: str(agent) if len(kinds.get(_stem(agent), ())) > 1 else _stem(agent)

    def _description(self, agent: Any) -> bytes:
        """An agent's spaces as bytes, to compare exactly: Gymnasium's own equality of spaces is approximate."""
        pair = self.env.observation_space(agent), self.env.action_space(agent)
        if (key := (id(pair[0]), id(pair[1]))) not in self._descriptions:
            self._descriptions[key] = Schema(*pair, None, None).packed, pair  # keeping them keeps their ids unique
        return self._descriptions[key][0]

    def writer_of(self, agent: Any) -> Writer:
        group, description = str(self._group(agent)), self._description(agent)
        if self._group_descriptions.setdefault(group, description) != description:
            raise RecordingError(
                f"the spaces of {show(agent)} differ from those of others in its group {group!r} (part them by group=)"
            )
        if group not in self._writers:
            folder = self.path / (quote(group, safe="").replace(".", "%2E") or "%")  # always one name, inside path
            spaces = {"observation_space": self.env.observation_space, "action_space": self.env.action_space}
            own = {name: space(agent) for name, space in spaces.items() if self._options.get(name) is None}
            self._writers[group], self.paths[group] = Writer(folder, **self._options | own), folder
        return self._writers[group]

    def require_open(self) -> None:
        if self.closed:
            raise RecordingError(f"the recording into {self.path} is closed (open a new one to add to it)")

    def close(self) -> None:
        self.closed = True
        with ExitStack() as stack:  # which closes them all, whatever fails
            for writer in self._writers.values():
                stack.callback(writer.close)


def _stem(agent: Any) -> str:
    return re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent"
