"""One sound game, and variants of it that are each broken in one way."""

import itertools
import random

import gymnasium
import numpy as np

import entityspec as es

MOVES = ["wait", "left", "right", "paint"]


class Painter(es.EntityEnv):
    """A painter walks along a wall of five cells, with a coin somewhere on it."""

    def __init__(self):
        row = es.Scalar("x", 0, 4, integer=True), es.Categorical("color", 3)
        entities = {"painter": es.Entity(*row, max_count=1), "coin": es.Entity(*row, max_count=2)}
        super().__init__(es.Spec(entities, actions={"move": es.Choice(MOVES, actors="painter", masked=True)}))

    def begin(self, options):
        self.x, self.color, self.moves = 2, 0, []
        self.coin = self.place_coin()
        return es.restart(self.observe())

    def act(self, actions):
        move = actions["move"].label
        self.moves.append(move)
        self.x += (move == "right") - (move == "left")
        if move == "paint":
            self.paint()
        event = es.truncation if len(self.moves) == 30 else es.transition
        return event(self.reward(), self.observe(), info=self.info())

    def place_coin(self):
        return int(self.np_random.integers(5))

    def paint(self):
        self.color = (self.color + 1) % 3

    def reward(self):
        return float(self.x == self.coin)

    def info(self):
        return {"moves": len(self.moves)}

    def observe(self):
        mask = [True, self.x > 0, self.x < 4, True]
        return {"painter": [(self.x, self.color)], "coin": [(self.coin, 0)], "move_mask": [mask]}


class ColorPastCap(Painter):
    def paint(self):
        super().paint()
        if self.moves[-4:] == ["right", "left", "left", "paint"]:
            self.color = 3


class GlobalRandom(Painter):
    def place_coin(self):
        return random.randrange(5)


class SeededGlobalRandom(Painter):
    """Alone, it replays perfectly. Two of it in one process do not."""

    def begin(self, options):
        np.random.seed(self.np_random.integers(1000))
        return super().begin(options)

    def reward(self):
        return np.random.random() if self.moves[-1] == "paint" else 0.0


class UnseededGenerator(Painter):
    def place_coin(self):
        return int(np.random.default_rng().integers(5))


class KeepsColor(Painter):
    color = 0

    def begin(self, options):
        color = self.color
        super().begin(options)
        self.color = color
        return es.restart(self.observe())


class KeepsFirstCoin(Painter):
    def place_coin(self):
        drawn = super().place_coin()
        return getattr(self, "coin", drawn)


class KeepsIdCounter(Painter):
    coins = 0

    def place_coin(self):
        self.coins += 1
        return super().place_coin()

    def observe(self):
        return super().observe() | {"coin": es.Rows([(self.coin, 0)], ids=[f"coin-{self.coins}"])}


class CrashesWhenReused(Painter):
    steps = 0

    def reward(self):
        self.steps += 1
        return 1 / (self.steps == len(self.moves))


class SharesIdCounter(Painter):
    numbers = itertools.count()

    def observe(self):
        return super().observe() | {"coin": es.Rows([(self.coin, 0)], ids=[next(self.numbers)])}


class ShowsResetsLate(Painter):
    resets = 0

    def place_coin(self):
        self.resets += 1
        return super().place_coin()

    def info(self):
        return {"resets": self.resets} if len(self.moves) >= 4 else {}


class SharesInfo(Painter):
    def info(self):
        return {"moves": self.moves}


class RepeatsIds(Painter):
    def observe(self):
        return super().observe() | {"coin": es.Rows([(self.coin, 0), (self.x, 1)], ids=[4, self.x])}


class Cornered(Painter):
    def observe(self):
        return super().observe() | ({"move_mask": [[False] * 4]} if self.x == 0 else {})


class NanReward(Painter):
    def reward(self):
        return np.nan if self.color == 2 else 0.0


class Crashes(Painter):
    def reward(self):
        return 1 / (4 - self.x)


class ObjectInInfo(Painter):
    def info(self):
        return {"brush": object()} if self.color else {}


class LateFault(Painter):
    """It never ends, and goes wrong long after the actions that are drawn one by one."""

    def act(self, actions):
        return es.transition(0, self.observe()) if super().act(actions) and len(self.moves) < 700 else None


class Counter(gymnasium.Env):
    """A sound env that knows nothing of entities."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Dict(count=gymnasium.spaces.Box(0, 3, (1,), np.float32))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.full(1, (options or {}).get("start", 0), np.float32)
        return self.observe(), {}

    def step(self, action):
        self.count += action
        return self.observe(), 1.0, bool(self.count[0] == 3), False, {}

    def observe(self):
        return {"count": self.count.copy()}


class SharesArray(Counter):
    def observe(self):
        return {"count": self.count}


class LeavesSpace(Counter):
    def observe(self):
        return {"count": self.count * 2}


class WrongDtype(Counter):
    def observe(self):
        return {"count": self.count.astype(np.float64)}


class InfiniteReward(Counter):
    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, -np.inf if terminated else 0.0, terminated, truncated, info


class OldStep(Counter):
    def step(self, action):
        return super().step(action)[:4]


def stays_off_the_left_wall(game, observation):
    return game.x > 0
