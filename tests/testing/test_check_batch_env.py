"""`check_env` finds the usual faults of a `BatchEnv`, and blames nothing on the generator that its games share."""

import numpy as np
import pytest
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec.testing import CheckFailure, check_env


class Race(es.BatchEnv):
    """A runner starts anywhere, and stumbles by chance. It ends at 12, or when a timer that nobody sees runs out."""

    def __init__(self, num_envs, **options):
        spec = es.Spec({"runner": es.Entity(es.Scalar("x", -9, 15))}, actions={"run": es.Choice(3, actors="runner")})
        super().__init__(spec, num_envs, **options)
        self.x, self.timer = np.zeros((2, num_envs), int)

    def begin(self, games, options):
        self.x[games], self.timer[games] = self.np_random.integers(3, size=len(games)), 0

    def act(self, actions):
        self.x += actions["run"].values
        self.timer += 1
        self.stumble(np.flatnonzero(self.x == 5))
        return es.BatchStep(self.reward(), self.x >= 12, self.timer >= 6)

    def stumble(self, games):
        self.x[games] -= self.np_random.integers(2, size=len(games))

    def reward(self):
        return self.x

    def observe(self, games):
        return {"runner": es.Rows({"x": self.x[games]}, lengths=np.ones(len(games), int))}


class ResetsTheFirstGames(Race):
    def begin(self, games, options):
        super().begin(np.arange(len(games)), options)


class ResetsEveryTimer(Race):
    def begin(self, games, options):
        super().begin(games, options)
        self.timer[:] = 0

    def stumble(self, games):
        pass


class ResetsACopy(Race):
    def begin(self, games, options):
        self.x[games] = 0
        self.timer[games][:] = 0


class ForgetsAnAxis(Race):
    def reward(self):
        return self.x - self.x.max()


class BumpsIntoOtherGames(Race):
    def stumble(self, games):
        self.x -= (self.x == np.roll(self.x, 1)) & (self.x > 3)


class ObservesTheFirstGames(Race):
    def observe(self, games):
        return super().observe(np.arange(len(games)))


class IgnoresGames(Race):
    def observe(self, games):
        return super().observe(np.arange(self.num_envs))


class DrawsWhileObserving(Race):
    def observe(self, games):
        self.np_random.random()
        return super().observe(games)


class DrawsElsewhere(Race):
    def begin(self, games, options):
        self.x[games], self.timer[games] = np.random.default_rng().integers(-9, 3, size=len(games)), 0


class LeavesTheTrack(Race):
    def stumble(self, games):
        self.x[games] = 99


@pytest.mark.parametrize(
    ("broken", "checks"),
    [
        (ResetsTheFirstGames, {"reset"}),
        (ResetsEveryTimer, {"isolation"}),
        (ResetsACopy, {"reset"}),
        (ForgetsAnAxis, {"isolation"}),
        (BumpsIntoOtherGames, {"isolation"}),
        (ObservesTheFirstGames, {"observe"}),
        (IgnoresGames, {"observe"}),
        (DrawsWhileObserving, {"observe"}),
        (DrawsElsewhere, {"replay", "isolation"}),
        (LeavesTheTrack, {"step"}),
    ],
)
def test_a_fault_is_found_and_its_reproduction_fails_too(broken, checks):
    with pytest.raises(CheckFailure) as caught:
        check_env(broken, seed=0)
    assert caught.value.check in checks
    with pytest.raises(CheckFailure) as again:
        exec(caught.value.reproduction)
    assert again.value.check in checks


@pytest.mark.parametrize("sound", [Race, lambda num_envs: Race(num_envs), Race(3), "MultiSnakeBatch-v0"])
def test_a_sound_env_passes(sound):
    check_env(sound, max_examples=28, seed=0)


def test_a_policy_an_invariant_and_skip():
    def is_short(game, batch):
        return batch["body"].lengths < 4

    with pytest.raises(CheckFailure, match="invariant returned False"):
        check_env(
            "entityspec_envs:MultiSnakeBatch-v0", policy="scripted", invariant=is_short, skip=["isolation"], seed=0
        )
    check_env(ForgetsAnAxis, skip=["isolation"], max_examples=7, seed=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"make_env": lambda: Race(2)}, "num_envs"),
        ({"make_env": "MultiSnakeBatch-v0", "env_options": {"padded": True}}, "padded"),
    ],
)
def test_what_it_cannot_check_is_refused(arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        check_env(**arguments)
