"""The recorders under steps, resets, errors and interrupts in any order.

The game's observations prove each transition: they hold its number, its step, and the action that led there.
"""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import entityspec as es


class Game(gym.Env):
    """Reuses its observation and info, writes over the action, and raises when it is told to."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (3,)), gym.spaces.Box(0, 9, (1,))

    def __init__(self, numbers, length):
        self.numbers, self.length, self.failure = numbers, length, None
        self.observation, self.info = np.zeros(3, np.float32), {}

    def fail(self, moment):
        if self.failure and self.failure[0] == moment:
            raise self.failure[1]

    def reset(self, *, seed=None, options=None):
        self.fail("before")
        self.observation[:], self.info["step"] = (next(self.numbers), 0, 0), 0
        self.fail("after")
        return self.observation, self.info

    def step(self, action):
        self.fail("before")
        self.observation[1:] = self.observation[1] + 1, action[0]
        action[0], self.info["step"] = 0, int(self.observation[1])
        self.fail("after")
        return self.observation, float(self.observation[1]), self.info["step"] == self.length, False, self.info


class Single:
    def __init__(self, path, numbers, autoreset, **options):
        self.games = [Game(numbers, 3)]
        self.env = es.Recorder(gym.wrappers.Autoreset(self.games[0]) if autoreset else self.games[0], path, **options)

    def reset(self, mask):
        self.env.reset()

    def step(self, value):
        action = np.float32([value])
        self.env.step(action, extras={"action": action})


class Vector:
    def __init__(self, path, numbers, mode, **options):
        self.games = [Game(numbers, 2), Game(numbers, 3)]
        envs = gym.vector.SyncVectorEnv([lambda game=game: game for game in self.games], False, autoreset_mode=mode)
        self.env = es.VectorRecorder(envs, path, **options)

    def reset(self, mask):
        self.env.reset(options=mask and {"reset_mask": np.array(mask)})

    def step(self, value):
        actions, envs = np.full((2, 1), value, np.float32), self.env.unwrapped
        if envs.autoreset_mode == AutoresetMode.DISABLED and envs._autoreset_envs.any():
            self.reset(envs._autoreset_envs.tolist())
        self.env.step(actions, extras={"action": actions})


class Parallel:
    def __init__(self, path, numbers, _, **options):
        pettingzoo = pytest.importorskip("pettingzoo")
        from entityspec.interop.pettingzoo import ParallelRecorder

        self.games = games = [Game(numbers, 2), Game(numbers, 3)]

        class Pair(pettingzoo.ParallelEnv):
            """An agent that ends stays in the game."""

            agents = possible_agents = (0, 1)

            def observation_space(self, agent):
                return Game.observation_space

            def action_space(self, agent):
                return Game.action_space

            def reset(self, seed=None, options=None):
                return tuple(dict(enumerate(part)) for part in zip(*[game.reset() for game in games], strict=True))

            def step(self, actions):
                results = [game.step(actions[agent]) for agent, game in enumerate(games)]
                return tuple(dict(enumerate(part)) for part in zip(*results, strict=True))

        self.env = ParallelRecorder(Pair(), path, **options)

    def reset(self, mask):
        self.env.reset()

    def step(self, value):
        try:
            self.env.step({agent: np.float32([value]) for agent in (0, 1)})
        except es.RecordingError as error:  # after a reset that failed, it asks for another
            assert "before reset" in str(error)  # noqa: PT017
            self.reset(None)


@contextlib.contextmanager
def interrupt_at(moment):
    """Python delivers a signal as a function starts or a built-in one returns. This picks one such moment."""
    events = itertools.count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        yield
    finally:
        sys.setprofile(None)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self, kind, variant):
        super().__init__()
        self.kind, self.variant, self.folder = kind, variant, tempfile.TemporaryDirectory()
        self.player = None
        self.calls_without_trouble = 0
        self.expected = set()  # (game, step) for each step that must be stored
        self.finished = set()  # the games whose ending must be stored

    @initialize(transform=st.sampled_from([None, lambda step: None]))
    def start(self, transform):
        self.player = self.kind(self.folder.name, itertools.count(1), self.variant, transform=transform)
        self.player.reset(None)
        self.calls_without_trouble = 1

    def call(self, move):
        """`move` is an action, or a reset's mask."""
        return self.player.step(move) if isinstance(move, int) else self.player.reset(move)

    moves = st.integers(1, 9) | st.sampled_from([None, [True, False], [False, True]])

    @rule(actions=st.lists(st.integers(1, 9), min_size=1, max_size=5))
    def play(self, actions):
        for action in actions:
            before = [game.observation.tolist() for game in self.player.games]
            self.player.step(action)
            for game, (number, step, _) in zip(self.player.games, before, strict=True):
                moved = game.observation[:2].tolist() == [number, step + 1]
                ended_and_reset = self.variant == AutoresetMode.SAME_STEP and step + 1 == game.length
                if self.calls_without_trouble and (moved or ended_and_reset):
                    self.expected.add((number, step + 1))
                    self.finished |= {number} if step + 1 == game.length else set()
            self.calls_without_trouble += 1

    @rule(mask=st.sampled_from([None, [True, False], [False, True]]))
    def reset(self, mask):
        self.player.reset(mask)
        self.calls_without_trouble += mask is None

    @rule(
        move=moves,
        game=st.sampled_from([0, -1]),
        moment=st.sampled_from(["before", "after"]),
        error=st.sampled_from([TimeoutError, es.ActionError, KeyboardInterrupt]),
    )
    def fail(self, move, game, moment, error):
        self.player.games[game].failure = moment, error
        with contextlib.suppress(error):
            self.call(move)
        self.player.games[game].failure, self.calls_without_trouble = None, 0

    @rule(move=moves, moment=st.integers(0, 40) | st.integers(0, 600))
    def interrupt(self, move, moment):
        with contextlib.suppress(KeyboardInterrupt), interrupt_at(moment):
            self.call(move)
        self.calls_without_trouble = 0

    def teardown(self):
        with self.folder:
            if self.player is not None:
                self.player.env.close()
                (folder,) = {file.parent for file in Path(self.folder.name).rglob("*.esrec")}
                self.check(es.open_dataset(folder))

    def check(self, data):
        stored, finished = [], set()
        for episode in data:
            numbers, steps, actions = episode.observations.T.tolist()
            assert (set(numbers), set(np.diff(steps))) == ({numbers[0]}, {1})
            assert episode.actions[:, 0].tolist() == actions[1:]
            assert episode.rewards.tolist() == steps[1:]
            assert episode.infos.column("step").tolist() == steps
            if self.kind is not Parallel:
                assert episode.extras.column("action")[:, 0].tolist() == actions[1:]
            assert not episode.terminated or steps[-1] in (2, 3)
            stored += [(numbers[0], step) for step in steps[1:]]
            finished |= {numbers[0]} if episode.terminated else set()
        assert len(stored) == len(set(stored))
        assert self.expected <= set(stored)
        assert self.finished <= finished


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # an interrupt in a finalizer
@pytest.mark.parametrize(
    ("kind", "variant"),
    [(Single, False), (Single, True), *((Vector, mode) for mode in AutoresetMode), (Parallel, None)],
)
def test_every_stored_transition_is_true_and_every_finished_episode_is_there(kind, variant):
    run_state_machine_as_test(lambda: AnyOrder(kind, variant), settings=settings(stateful_step_count=20))
