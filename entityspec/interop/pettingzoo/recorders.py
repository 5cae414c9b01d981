"""Recording any PettingZoo env, parallel or turn-based (AEC)."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Unpack

from entityspec import tree
from entityspec.env.adapters.single import EnvAdapter
from entityspec.env.record import StepRecord
from entityspec.errors import RecordingError, needs_extra, show
from entityspec.interop.pettingzoo.parallel_env import ParallelEntityEnv
from entityspec.interop.pettingzoo.row_agents import ByAgent, StepResult
from entityspec.interop.pettingzoo.writers import AgentWriters
from entityspec.recording.recorders.opening import check_arguments
from entityspec.recording.recorders.seats import Extras, Seat
from entityspec.recording.recorders.session import Recording, Session
from entityspec.recording.writing.options import RecordOptions

with needs_extra("pettingzoo"):
    from pettingzoo import AECEnv, ParallelEnv
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper


class _AgentRecording(Recording):
    """What the two recorders share."""

    def __init__(
        self,
        env: ParallelEnv | AECEnv,
        path: str | os.PathLike[str],
        *,
        group: Callable[[Any], str] | None = None,
        **options: Unpack[RecordOptions],
    ) -> None:
        check_arguments("AECRecorder" if isinstance(self, AECRecorder) else "ParallelRecorder", env, options)
        super().__init__(env)  # type: ignore[call-arg]
        writers, inner = AgentWriters(env, path, group, options), env.unwrapped
        self.path, self.paths = writers.path, writers.paths
        self._adapter = EnvAdapter(inner.env if isinstance(inner, ParallelEntityEnv) else None, False)
        self._session = Session(writers, writers.writer_of, self._adapter)
        self._keeps_infos = options.get("infos", True)
        self._steps = 0  # of the game

    def _sitting_out(self) -> set[Any]:
        """The players of one of our games who have no turn, which PettingZoo has no word for."""
        record = (players := self._adapter.players or ()) and self._adapter.game.last_record
        return set(players).difference(record.acting) if record else set()


class ParallelRecorder(_AgentRecording, BaseParallelWrapper):  # type: ignore[misc]
    """What `record` gives for a parallel env. Each agent's part in a game, from joining to leaving, is an episode.

    A dataset has one pair of spaces, so each group of agents has its own, in a folder under `path`; `paths`
    has those written so far. By default "adversary_0" is in the group "adversary", and `group(agent)` can name
    another. An episode's metadata has its "agent", its "game" and that game's "first_step" with the agent in it.
    Entries under a key that is no agent's go in the extras, and at the start in the metadata, as "shared".
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, *, game_id: str | int | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """`game_id` is random by default. Readers leave out a game that repeats another's id and steps."""
        with self._session.new_game(game_id, seed, options):
            self._agents, self._steps = set(getattr(self.env, "possible_agents", ())), 0
            self._just_ended: set[Any] = set()  # the agents that ended in the latest step and stayed in `agents`
            observations, infos = self.env.reset(seed=seed, options=options)
            self._add({}, {}, (observations, None, {}, {}, infos))
        return observations, infos

    def step(self, actions: Mapping[Any, Any], extras: Mapping[Any, Extras] | None = None) -> StepResult:
        """Step the env. `extras` has, by agent, plain data to keep beside its action."""
        session, idle = self._session.call(), self._sitting_out()
        for agent in self._just_ended.difference(actions):  # it was only listed late, and has not come back
            self._leave(agent)
        acting = {agent: seat for agent, seat in session.seats.items() if agent not in idle}
        for agent, seat in acting.items():
            if agent not in actions and seat.episode and not seat.episode.closed:
                raise RecordingError(f"the agent {show(agent)} has no action to record (give one for each agent)")
        kept = tree.copy(({agent: actions.get(agent) for agent in acting}, extras or {}))  # envs clip in place
        with session:
            result: StepResult = self.env.step(actions)
            self._add(*kept, result)
        return result

    def _add(self, actions: ByAgent, extras: Mapping[Any, Extras], result: tuple[Any, ...]) -> None:
        """Add a step, or a reset with no rewards, for each agent that was there before it or is there now."""
        observations, rewards, terminations, truncations, infos = result
        session, present, idle = self._session, dict.fromkeys(self.env.agents), self._sitting_out()
        self._agents.update(present)
        given = {"observations": observations, "infos": infos if self._keeps_infos else {}}
        parts = {name: {key: each[key] for key in each if key not in self._agents} for name, each in given.items()}
        shared = {"shared": {name: part for name, part in parts.items() if part}} if any(parts.values()) else {}
        self._just_ended = {agent for agent in present if terminations.get(agent) or truncations.get(agent)}
        self._steps += rewards is not None
        for agent in {**session.seats, **present}:
            is_joining = agent not in session.seats
            seat = session.seat_of(agent, self._steps)
            seat.start = seat.start._replace(metadata=shared)
            own = {**shared, **(extras.get(agent) or {})}
            session.attempt(self._add_for, seat, agent, actions, own, result, is_joining, agent not in idle)
            if agent not in present:
                self._leave(agent)

    def _add_for(
        self, seat: Seat, agent: Any, actions: ByAgent, extras: Extras, result: Any, is_joining: bool, has_turn: bool
    ) -> None:
        observations, rewards, terminations, truncations, infos = result
        moved = rewards is not None and not is_joining
        for what, by_agent in ("observation", observations), ("reward", rewards if moved else observations):
            if agent not in by_agent and (is_joining or (seat.episode and not seat.episode.closed)):
                seat.end(False)
                raise RecordingError(f"the env gave no {what} for its agent {show(agent)} (it must, up to its end)")
        if agent not in observations or (moved and agent not in rewards):
            return
        if is_joining and seat.is_new and rewards and agent in rewards:
            seat.bring(rewards[agent])
        outcome = rewards[agent] if moved else None, None, terminations.get(agent, False), truncations.get(agent, False)
        turns = moved, agent in actions, has_turn
        seat.add(StepRecord(observations[agent], infos.get(agent), None, *outcome, *turns), actions.get(agent), extras)

    def _leave(self, agent: Any) -> None:
        if (seat := self._session.seats.pop(agent, None)) is not None:
            self._session.attempt(seat.end, True)


class AECRecorder(_AgentRecording, BaseWrapper):  # type: ignore[misc]
    """What `record` gives for a turn-based env. Each agent's part in a game is an episode of its own turns.

    A step has an agent's action, the rewards that it got until its next turn or its end, and what `last()` gave then.
    Folders, `paths` and metadata are as for `ParallelRecorder`.
    """

    _observations: ByAgent  # since the latest move

    def observe(self, agent: Hashable) -> tree.Tree:
        """What the agent observes. The env is asked once a move, so a noisy observation is recorded as it was seen."""
        if self._session.start is None:
            return self.env.observe(agent)
        if agent not in self._observations:
            self._observations[agent] = tree.copy(self.env.observe(agent))
        return tree.copy(self._observations[agent])

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, *, game_id: str | int | None = None
    ) -> None:
        """Reset the env. `game_id` is random by default."""
        self._show_the_rest()
        with self._session.new_game(game_id, seed, options):
            self._observations, self._steps = {}, 0
            self.env.reset(seed=seed, options=options)
            self._show_selected()

    def step(self, action: object, extras: Extras = None) -> None:
        """Step for the selected agent. `extras` is plain data to keep beside its action."""
        session, kept = self._session, tree.copy((action, extras))  # envs clip in place
        with session.call():
            agent, self._observations = self.env.agent_selection, {}
            is_move = agent in self.env.agents and not self._has_ended(agent)  # or else the agent only leaves
            counts = is_move and agent not in self._sitting_out()
            self.env.step(action)
            if counts:
                session.attempt(session.seat_of(agent, self._steps).act, *kept)
            for each in self.env.agents if is_move else ():
                session.attempt(session.seat_of(each, self._steps).earn, self.env.rewards.get(each, 0))
            self._steps += is_move
            self._show_selected()

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _show_selected(self) -> None:
        agent = self.env.agent_selection
        if agent in self.env.agents and (agent not in self._sitting_out() or self._has_ended(agent)):
            self._session.attempt(self._show, agent)

    def _show(self, agent: Any) -> None:
        state = self.observe(agent), self.env.infos.get(agent), None
        ending = self.env.terminations[agent], self.env.truncations[agent]
        self._session.seat_of(agent, self._steps).show(StepRecord(*state, None, None, *ending))

    def _show_the_rest(self) -> None:
        """The agents whose next turn, or whose turn to leave, will not come."""
        session = self._session
        for agent, seat in () if session.is_behind or session.files.closed else session.seats.items():
            if agent in self.env.agents and (seat.move or (seat.is_new and self._has_ended(agent))):
                session.attempt(self._show, agent)

    def finish(self) -> None:
        """Store the episodes in progress as incomplete and seal the files, but leave the env open."""
        self._show_the_rest()
        super().finish()
