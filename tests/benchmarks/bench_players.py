"""Self-play: the cost of a slot beside that of a single-player env, and 64 games beside PettingZoo with SuperSuit."""

import tempfile
from contextlib import ExitStack
from functools import partial

import numpy as np
import supersuit

import entityspec as es
from entityspec.interop.pettingzoo import ParallelEntityEnv
from entityspec_envs.outposts import Outposts
from tests.benchmarks.timing import Result, race

GAMES = 64
SMALL = es.Spec({"unit": es.Entity("x", "y", max_count=4)}, actions={"go": es.Choice(5, actors="unit")})


class Alone(es.EntityEnv):
    """It shows one view again and again, so all of its step is the library's."""

    def __init__(self, spec, view):
        super().__init__(spec)
        self.view = view

    def begin(self, options):
        return es.restart(self.view)

    def act(self, actions):
        return es.transition(0.5, self.view)


class Together(es.MultiPlayerEnv):
    def __init__(self, spec, view, players=("red", "blue")):
        super().__init__(spec, players)
        self.views, self.rewards = dict.fromkeys(players, view), [0.5] * len(players)

    def begin(self, options):
        return es.restart(self.views, shape=len(self.players))

    def act(self, actions):
        return es.transition(self.rewards, self.views, shape=len(self.players))


def stepper(envs, actions=None):
    envs.reset(seed=0)
    return partial(envs.step, envs.action_space.sample() if actions is None else actions)


def self_play(title, make):
    """Both sides give padded observations, and get the same actions: every unit waits."""
    ours = es.EntityVectorEnv(make, GAMES, padded=True, autoreset_mode="SameStep")
    one_game = supersuit.pettingzoo_env_to_vec_env_v1(ParallelEntityEnv(make(), flat=True))
    theirs = supersuit.concat_vec_envs_v1(one_game, GAMES)
    waits = np.zeros(ours.action_space.shape, np.int64)
    costs = race(stepper(ours, waits), stepper(theirs, waits))
    return Result(f"Self-play, {GAMES} games of {title}", "ParallelEntityEnv in SuperSuit's vector env", *costs, 3)


def crowds(view):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        games = [partial(Together, SMALL, view, [f"p{seat}" for seat in range(size)]) for size in (5000, 500)]
        recorders = [stack.enter_context(es.record(es.EntityVectorEnv(game, 1), folder)) for game in games]
        many, few = race(*map(stepper, recorders))
    return Result("A recorded step of one of 5,000 players", "one of 500", many / 5000, few / 500, 1 / 1.5)


def results():
    game = Outposts()
    game.reset(seed=0)
    views = {"4 rows": (SMALL, {"unit": [(1.0, 2.0)] * 4}), "an Outposts view": (game.entity_spec, game.view("red"))}
    for title, given in views.items():
        slots = es.EntityVectorEnv(partial(Together, *given), GAMES)
        singles = es.EntityVectorEnv(partial(Alone, *given), 2 * GAMES)
        costs = (cost / (2 * GAMES) for cost in race(stepper(slots), stepper(singles)))
        yield Result(f"The library's cost for a slot with {title}", "a single-player env", *costs, 1 / 1.2)
    yield crowds(views["4 rows"][1])
    yield self_play("Outposts", Outposts)
    yield self_play("no rules, with an Outposts view", partial(Together, *views["an Outposts view"]))
