"""Small games for the tests. They are importable, so that spawned workers can make them."""

import os
import time

import numpy as np

import entityspec as es

SPEC = es.Spec(
    {
        "rock": es.Entity("x", max_count=2),
        "unit": es.Entity(es.Scalar("x", 1, 9), es.Categorical("item", 1000, encoding="index"), max_count=3),
    },
    globals=[es.Scalar("step", 0, None, integer=True), es.Categorical("map", 3, encoding="index")],
    actions={
        "move": es.Choice(["stay", "left", "right"], actors="unit", masked=True),
        "attack": es.Select(actors="unit", targets=["rock", "unit"], optional=True, masked=True),
        "vote": es.Choice(2),
    },
)


class Arena(es.EntityEnv):
    """Units may not go left or attack themselves. The numbers of rocks and units change at each step."""

    def __init__(self, length=3, units=None, **options):
        super().__init__(SPEC, **options)
        self.length, self.units = length, units
        self.heard = []
        self.rows = []  # reused, as games do

    def begin(self, options):
        self.steps = 0
        return es.restart(self.observe(), {"options": dict(options)} if options else {})

    def act(self, actions):
        self.heard.append(actions)
        self.steps += 1
        reward = sum(actions["move"].indices) / 4
        finish = es.termination if self.steps >= self.length else es.transition
        return finish(reward, self.observe(), info={"steps": self.steps})

    def observe(self):
        rocks, units = self.np_random.integers(3), self.np_random.integers(4)
        if self.units is not None:
            rocks, units = 1, self.units
        self.rows[:] = [(1 + self.steps % 9, self.np_random.integers(1000)) for _ in range(units)]
        return {
            "rock": np.ones((rocks, 1)),
            "unit": es.Rows(self.rows, ids=[f"u{number}" for number in range(units)]),
            "global": [self.steps, 2],
            "move_mask": [[True, False, True]] * units,
            "attack_mask": np.hstack([np.ones((units, rocks)), 1 - np.eye(units)]),
        }


class Scripted(es.EntityEnv):
    """Returns whatever its functions make of a raw observation."""

    def __init__(self, actions, step=None, first=es.restart, raw=None):
        entities = {"unit": es.Entity("x", max_count=2), "rock": es.Entity(max_count=2)}
        super().__init__(es.Spec(entities, actions=actions))
        self.make_step, self.first = step, first
        self.raw = {"unit": [(0,), (1,)]} if raw is None else raw

    def begin(self, options):
        return self.first(self.raw)

    def act(self, actions):
        self.heard = actions
        return es.transition(0, self.raw) if self.make_step is None else self.make_step(self.raw)

    def die(self):
        os._exit(3)

    def hang(self):
        print("hanging", flush=True)
        time.sleep(600)
