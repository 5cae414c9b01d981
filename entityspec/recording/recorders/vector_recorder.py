"""Recording a Gymnasium vector env."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, Generic, Unpack

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from entityspec import tree
from entityspec.env import EntityVectorEnv
from entityspec.env.adapters.vector import VectorAdapter
from entityspec.env.entity_rewards import unstacked
from entityspec.env.record import BatchRecord, States, StepRecord
from entityspec.errors import RecordingError, SpecError
from entityspec.recording.format.spaces import walk
from entityspec.recording.recorders.column_episodes import ColumnEpisodes, Starts, items_of, split_extras
from entityspec.recording.recorders.opening import check_arguments, open_writer
from entityspec.recording.recorders.recorder import Shown
from entityspec.recording.recorders.seats import NO_START, Seat, Start
from entityspec.recording.recorders.session import Recording, Session, new_game_id
from entityspec.recording.writing.options import RecordOptions
from entityspec.spec.arrays import Array


class VectorRecorder(Recording, VectorWrapper, Generic[Shown]):
    """What `record` gives for a vector env, in any autoreset mode. `autoreset_mode` is for one that states none.

    Games for several players give the episodes that each would give alone.
    """

    def __init__(
        self,
        env: VectorEnv[Shown, Any, Any],
        path: str | os.PathLike[str],
        *,
        autoreset_mode: AutoresetMode | str | None = None,
        **options: Unpack[RecordOptions],
    ) -> None:
        check_arguments("VectorRecorder", env, options)
        super().__init__(env)
        reads_infos = options.get("infos", True) or options.get("info_space") or options.get("transform")
        try:
            self._adapter = adapter = VectorAdapter(env, options.get("ids"), autoreset_mode, bool(reads_infos))
        except SpecError as error:
            raise RecordingError(f"{error} (give autoreset_mode=, if the env does not state its own)") from None
        spaces = env.single_observation_space, env.single_action_space
        self.writer = writer = open_writer(adapter, path, spaces, adapter.players, options)
        self._session = Session(writer, lambda player: writer, adapter)
        self._players: Sequence[Any] = adapter.players or [None]
        self._columns = None
        self._games: dict[int, Start | None] = {}  # for columns of players, the start of each slot's game
        self._game_steps = np.zeros(env.num_envs, np.int64)
        has_turns = adapter.players and (not adapter.game or adapter.game.can_sit_out)
        if has_turns or writer.transform is not None:  # those go slot by slot
            self._observations = walk(spaces[0], "observation", "never")[0]
            self._actions = walk(spaces[1], "action", "never")[0]
        else:
            self._columns = ColumnEpisodes(writer, env.num_envs, self._session.errors, bool(adapter.game))
        self._session.followers = [adapter, self._columns] if self._columns else [adapter]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Shown, dict[str, Any]]:
        """Reset the envs, or those in `options["reset_mask"]`, and begin their episodes."""
        kept, seeds = tree.copy(options), self._seeds(seed)
        asked = kept.pop("reset_mask", None) if kept else None
        kept = kept if asked is None else kept or None
        with self._session.call(NO_START):
            result, record = self._adapter.reset(seed, options)
            slots = (record.began if asked is None else record.began & np.asarray(asked, bool)).nonzero()[0].tolist()
            known = {slot: Start(None, seeds and seeds[slot], kept) for slot in slots if seeds or kept is not None}
            self._add(record, None, None, self._starts(record, known), True)
        return result  # type: ignore[no-any-return]

    def _seeds(self, seed: Any) -> list[Any] | None:
        """The seed of each slot, where its env has one of its own."""
        if np.iterable(seed):
            seeds = list(seed)
        elif seed is not None and isinstance(self.unwrapped, EntityVectorEnv | SyncVectorEnv | AsyncVectorEnv):
            seeds = list(range(int(seed), int(seed) + self.num_envs // len(self._players)))
        else:  # other vector envs may draw every sub-env from one generator
            return None
        return seeds if len(seeds) == self.num_envs else [each for each in seeds for _ in self._players]

    def step(
        self, actions: object, extras: Mapping[Any, object] | Sequence[object] | None = None
    ) -> tuple[Shown, Array, Array, Array, dict[str, Any]]:
        """Step the envs. `extras` is kept beside the actions: a dict of batches, or a dict for each env."""
        kept_actions = tree.copy(actions)
        kept_extras = self._columns.copy_extras(extras) if self._columns else split_extras(extras, self.num_envs)
        with self._session.call():
            result, record = self._adapter.step(actions)
            self._add(record, kept_actions, kept_extras, self._starts(record, {}), False)
        return result  # type: ignore[no-any-return]

    def _starts(self, record: BatchRecord, known: Starts) -> Starts:
        """What to store of the starts of the episodes that have just begun."""
        return known

    def _add(self, record: BatchRecord, actions: Any, extras: Any, starts: Starts, is_reset: bool) -> None:
        if self._adapter.players:
            starts = self._with_game_ids(record, starts)
        if self._columns is None:
            self._add_to_seats(record, actions, extras, starts, is_reset)
            return
        if self._adapter.players:
            starts = self._of_players(record, starts, self._columns.unseen)
        self._columns.add(record, actions, extras, starts, is_reset)

    def _with_game_ids(self, record: BatchRecord, starts: Starts) -> Starts:
        named, ids = dict(starts), defaultdict[int, str](new_game_id)
        for slot in record.began.nonzero()[0].tolist():
            if (start := starts.get(slot, NO_START)) is not None and start.id is None:
                named[slot] = start._replace(id=ids[slot // len(self._players)])
        return named

    def _of_players(self, record: BatchRecord, starts: Starts, unseen: Array) -> Starts:
        """Each player's own start, where its game begins or goes on after a gap."""
        self._game_steps = steps = np.where(record.began, 0, self._game_steps + record.moved)
        own = {}
        for slot in (record.began | unseen).nonzero()[0].tolist():
            game = self._games[slot] = starts[slot] if record.began[slot] else self._games.get(slot)
            player, step = self._players[slot % len(self._players)], steps.item(slot)
            own[slot] = game and game.of_player(player, step, step)
        return own

    def _add_to_seats(self, record: BatchRecord, actions: Any, extras: Any, starts: Starts, is_reset: bool) -> None:
        session, size = self._session, self.num_envs
        states = self._each_state(record.states)
        finals = self._each_state(record.finals) if record.finals else {}
        actions = [None] * size if is_reset else items_of(self._actions, actions, size)
        discounts = record.discounts if self._adapter.game else repeat(None)
        flags = record.terminated, record.truncated, record.moved, record.acted, record.acting
        outcomes = zip(record.rewards, discounts, *(each.tolist() for each in flags), strict=False)
        parts = record.entity_rewards and unstacked(record.entity_rewards)
        for slot, outcome in enumerate(outcomes):
            if (seat := session.seats.get(slot)) is not None and record.moved[slot]:
                step = StepRecord._make((*finals.get(slot, states[slot]), *outcome, None, parts and parts[slot]))
                session.attempt(seat.add, step, actions[slot], extras[slot])
            if record.began[slot]:
                self._begin(slot, starts.get(slot, NO_START), StepRecord(*states[slot], acting=outcome[-1]))

    def _begin(self, slot: int, start: Start | None, first: StepRecord) -> None:
        session = self._session
        if (seat := session.seats.get(slot)) is not None:
            session.attempt(seat.end, True)
        if start is None:
            session.seats.pop(slot, None)
        else:
            session.seats[slot] = seat = Seat(session.writer_of, start, self._players[slot % len(self._players)])
            session.attempt(seat.add, first)

    def _each_state(self, states: States) -> dict[int, tuple[Any, Any, Any]]:
        observations = items_of(self._observations, states.batch, len(states.numbers))
        each = zip(observations, states.each_info, states.each_ids, strict=True)
        return dict(zip(states.numbers.tolist(), each, strict=True))
