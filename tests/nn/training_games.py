"""Tiny games whose right results are known, and what else the tests of the trainers share."""

import os
import socket
import sys

import numpy as np

import entityspec as es

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


class Countdown(es.EntityEnv):
    """Pays 1 for each of three steps, the second of which has the discount 0.5. Then it ends as it is told."""

    def __init__(self, ending):
        entities = {"unit": es.Entity(max_count=3)}
        super().__init__(es.Spec(entities, globals=["step"], actions={"go": es.Choice(2, actors="unit")}))
        self.ending = ending

    def begin(self, options):
        self.steps = 0
        return es.restart(self.observe(0))

    def act(self, actions):
        self.steps += 1
        if self.steps == 3:
            return self.ending(1, self.observe(3), info={"score": 7})
        return es.transition(1, self.observe(self.steps), discount=1 / self.steps, info={"score": 1})

    def observe(self, step):
        return {"unit": [()] * step, "global": [step]}


class Turns(es.MultiPlayerEnv):
    """Two players take turns for four steps, and see the step. In step `n` the second pays the first 10**n."""

    def __init__(self):
        super().__init__(es.Spec({}, globals=["step"], actions={"say": es.Choice(2)}), ["first", "second"])
        self.said = []

    def acting_players(self):
        return [self.players[self.steps % 2]]

    def views(self):
        return {player: {"global": [self.steps]} for player in self.players}

    def begin(self, options):
        self.steps = 0
        return es.restart(self.views(), shape=2)

    def act(self, actions):
        self.said += [(player, each["say"].index) for player, each in actions.items()]
        self.steps, paid = self.steps + 1, 10**self.steps
        return (es.transition if self.steps < 4 else es.termination)([paid, -paid], self.views(), shape=2)


class Hands(es.MultiPlayerEnv):
    """One round of rock, paper and scissors. Both players see the same."""

    def __init__(self, label="", rounds=1):
        spec = es.Spec({}, globals=["one"], actions={"hand": es.Choice(["rock", "paper", "scissors"])})
        super().__init__(spec, ["left", "right"])
        self.views = {player: {"global": [1]} for player in self.players}

    def begin(self, options):
        return es.restart(self.views, shape=2)

    def act(self, actions):
        gain = (actions["left"]["hand"].index - actions["right"]["hand"].index + 1) % 3 - 1
        return es.termination([gain, -gain], self.views, shape=2)

    def scripted_policy(self, view):
        return {"hand": 0}


class Aim(es.EntityEnv):
    """Shows a mark from -1 to 1, and costs the distance of a shot from it. Each of the three has a unit of its own.

    `feature` and `action` are a scale and a shift. `slack` and `reach` widen the bounds of each.
    """

    def __init__(self, reward=1.0, feature=(1.0, 0.0), action=(1.0, 0.0), slack=1.0, reach=1.0):
        mark = es.Scalar("mark", *(feature[1] + side * feature[0] * slack for side in (-1.01, 1.01)))
        shot = es.Continuous(1, action[1] - action[0] * reach, action[1] + action[0] * reach)
        super().__init__(es.Spec({}, globals=[mark], actions={"shot": shot}))
        self.reward, self.feature, self.action = reward, feature, action

    def begin(self, options):
        self.mark = self.np_random.uniform(-1, 1)
        return es.restart({"global": [self.mark * self.feature[0] + self.feature[1]]})

    def act(self, actions):
        shot = (float(np.ravel(actions["shot"].values)[0]) - self.action[1]) / self.action[0]
        return es.termination(-abs(shot - self.mark) * self.reward, {"global": [self.feature[1]]})


class Cue(es.EntityEnv):
    """Shows one of four cues at the start, and pays 1 for naming it when asked, up to `longest` steps later."""

    def __init__(self, longest=20, shortest=1):
        features = [es.Categorical("cue", 5), es.Flag("asked")]
        super().__init__(es.Spec({}, globals=features, actions={"name": es.Choice(4)}))
        self.delays = shortest, longest + 1

    def begin(self, options):
        self.cue, self.left = int(self.np_random.integers(4)), int(self.np_random.integers(*self.delays))
        return es.restart({"global": [self.cue, False]})

    def act(self, actions):
        if not self.left:
            return es.termination(float(actions["name"].index == self.cue), {"global": [4, False]})
        self.left -= 1
        return es.transition(0, {"global": [4, not self.left]})

    def scripted_policy(self, observation):
        return {"name": 0 if self.left else self.cue}
