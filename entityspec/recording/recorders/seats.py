"""From the records of one env, or of one player, to its episodes. A step of those is one real decision."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.env.context import ActionContext
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.env.record import Parts, StepRecord
from entityspec.env.turns import GAME_STEPS, SITS_OUT, Tally
from entityspec.errors import RecordingError
from entityspec.recording.format.description import Schema
from entityspec.recording.writing.episode_writer import EpisodeWriter
from entityspec.recording.writing.writer import Writer
from entityspec.spec.layout import GLOBAL

Extras = Mapping[Any, object] | None


class Start(NamedTuple):
    """What is known of an episode as it begins. For a player, `id` is that of the game."""

    id: str | int | None = None
    seed: object = None
    options: object = None
    metadata: Mapping[Any, object] | None = None

    def of_player(self, player: Any, step: int, joined: int, inherited: Mapping[Any, object] | None = None) -> "Start":
        """From a game's start to that of a player's episode which begins at `step`. Its id has the step `joined`."""
        name = player if type(player) in (str, int, tuple) else str(player)
        own = {**(inherited or {}), "agent": name, "game": self.id, "first_step": step, **(self.metadata or {})}
        return Start(player_episode_id(self.id, joined, player), self.seed, self.options, own)


NO_START = Start()


def player_episode_id(game_id: object, first_step: int, player: object) -> str:
    return f"{game_id}/{first_step}/{player}"


class Seat:
    """Give it each record with `add`; or else `act` with each action, `earn` with each reward, and `show` at each turn.

    `player` is None unless the game has several, and `steps` is how many steps of the game lie before it.
    """

    def __init__(self, writer_of: Callable[[Any], Writer], start: Start, player: Any = None, steps: int = 0) -> None:
        self._writer_of, self.start, self._player, self._steps, self._joined = writer_of, start, player, steps, steps
        self.episode: EpisodeWriter | None = None  # one that was refused stays, closed, until it would have ended
        self.move: tuple[object, Extras, int] | None = None  # an action whose decision is not over, and its step
        self.is_new = True  # it has been followed from its start, and has not acted
        self._tally = Tally()
        self._idle: StepRecord | None = None  # the latest while it sits out, in case it gets no further turn
        self._is_lost = True  # whether the next state that it is shown must begin an episode
        self._was_cut = False  # whether only the transform has ended the episode

    def add(self, record: StepRecord, action: object = None, extras: Extras = None) -> None:
        """Nothing may change the action or the extras any more."""
        is_alone = self._player is None
        if record.moved:
            if record.acted or is_alone:
                self.act(action, extras if record.acted else {**(extras or {}), SITS_OUT: True})
            self.earn(record.reward, record.discount, record.entity_rewards)
        if is_alone or record.acting or _has_ended(record):
            self.show(record)
        elif self.move is not None:
            self._idle = tree.copy(record)

    def act(self, action: object, extras: Extras) -> None:
        self.move, self.is_new = (action, extras, self._steps), False
        if not self._is_lost and (ended := self.episode) and ended.last is not None:  # play goes on past an ending
            episode, start = self._next_episode(ended.where.metadata_of_the_rest() if self._was_cut else None)
            with self._writer_of(self._player).lock:
                episode.begin_at(ended.last, *start[1:])
            if ended.where is not None:
                episode.where.old_rows = ended.where.old_rows

    def earn(self, reward: object, discount: object = None, parts: Parts | None = None) -> None:
        """Call this once for each step of the game."""
        self._steps += 1
        if self.move is None:  # what comes before the first decision is no row's
            discount, parts = None, parts and {GLOBAL: sum(map(np.sum, parts.values()))}
        self._tally.add(reward, discount, parts)

    def bring(self, reward: object) -> None:
        """A reward that comes with joining the game."""
        self._tally.add(reward)

    def show(self, record: StepRecord) -> None:
        """End the decision under way with this state, or begin an episode with it."""
        move, has_ended, self.move, self._idle = self.move, _has_ended(record), None, None
        try:
            if move is None and has_ended and not self.is_new:
                return
            if move is None or self._is_lost:
                self._begin(record, move is not None)
                if not (has_ended and self.is_new):
                    return
                # Its game is over before its first turn, and still counts.
                filler = _any_action(self._writer_of(self._player).schema, record.observation)
                move, self.is_new = (filler, {SITS_OUT: True}, self._steps), False
            self._step(record, *move)
        except Exception as error:
            self._is_lost = has_ended or not isinstance(error, RecordingError)
            raise

    def _begin(self, record: StepRecord, follows_gap: bool) -> None:
        if follows_gap:
            self._tally.take()
        episode, start = self._next_episode(None)
        episode.begin(record.observation, record.info, record.ids or None, start.seed, start.options, start.metadata)

    def _step(self, record: StepRecord, action: object, extras: Extras, since: int) -> None:
        assert self.episode is not None
        reward, discount, parts = self._tally.take()
        if self.episode.closed:
            self._is_lost = _has_ended(record)
            return
        if self._player is not None and self._steps - since != 1:
            extras = {**(extras or {}), GAME_STEPS: self._steps - since}
        if parts is not None:
            extras = {**(extras or {}), ENTITY_REWARDS: parts}
        result = record.observation, reward, record.terminated, record.truncated, record.info
        self.episode.step(action, *result, discount, record.ids or None, extras)
        self._was_cut = self.episode.last is not None and not _has_ended(record)

    def _next_episode(self, inherited: Mapping[Any, object] | None) -> tuple[EpisodeWriter, Start]:
        start, player, earlier = self.start, self._player, self.episode
        if earlier is not None and not earlier.closed:
            earlier.close()
        if player is None:  # only its first episode is the one that the reset began
            start, self.start = start if inherited is None else Start(metadata=inherited), NO_START
        else:
            start = start.of_player(player, self._steps, self._steps if earlier else self._joined, inherited)
        self.episode, self._is_lost = self._writer_of(player).new_episode(start.id), False
        return self.episode, start

    def end(self, is_current: bool) -> None:
        """Store the episode as it is. Unless the env may have moved unseen, that includes a decision under way."""
        try:
            if is_current and self._idle is not None:
                self.show(self._idle)
        finally:
            self.move, self._idle, self.is_new, self._is_lost = None, None, False, True
            self.start = NO_START if self._player is None else self.start
            self._tally.take()
            if self.episode is not None and not self.episode.closed:
                self.episode.close()


def _has_ended(record: StepRecord) -> bool:
    if type(record.terminated) is type(record.truncated) is bool:
        return record.terminated or record.truncated
    return bool(np.any(record.terminated) or np.any(record.truncated))  # the writer refuses what is not one bool


def _any_action(schema: Schema, observation: object) -> object:
    """An action that can be stored beside this observation, and is the same every time."""
    if schema.spec is None or not schema.has_declared_actions:
        space = copy.deepcopy(schema.action_space)
        space.seed(0)
        return space.sample()
    context, actions = ActionContext.of_any_form(schema.spec, observation)[0], {}
    for name, each in schema.spec.layout.actions.items():
        fillers = np.full((context.actor_count(each), *each.shape), each.filler(), each.dtype)
        actions[name] = context.as_given(each, fillers)
    return schema.fixed_actions.pad(actions, context) if schema.fixed_actions else actions
