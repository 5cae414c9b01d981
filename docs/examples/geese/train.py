"""`python train.py [STEPS]` trains a goose by self-play, and exports it into the folder `bot` beside this file."""

import random
import sys
from pathlib import Path

import torch
from kaggle_environments import make
from kaggle_environments.utils import Struct
from main import DIRECTIONS, SPEC, TURNS, view

import entityspec as es
from entityspec.nn import EntityPolicy, PPOSettings, train_ppo

KAGGLE = make("hungry_geese")
PLAYERS = ["white", "blue", "green", "red"]


class HungryGeese(es.MultiPlayerEnv):
    """Kaggle's own rules move the geese. Its runner is left out, because it copies and checks the state at each step.

    A goose gains a little for each food, and when it dies, or the time is up, from -1 to 1 for its place.
    """

    def __init__(self):
        super().__init__(SPEC, PLAYERS)

    def begin(self, options):
        self.headings = [0] * 4
        self.state = [Struct(status="ACTIVE", reward=0, observation=Struct(index=index)) for index in range(4)]
        self.game = Struct(configuration=KAGGLE.configuration, done=True, steps=[self.state], debug_print=str)
        KAGGLE.interpreter(self.state, self.game)
        self.game.done = False
        return es.restart(self.views(), shape=4)

    def acting_players(self):
        return [player for player, goose in zip(PLAYERS, self.state, strict=True) if goose.status == "ACTIVE"]

    def act(self, actions):
        board, moving = self.state[0].observation, [PLAYERS.index(player) for player in actions]
        for index in moving:
            self.headings[index] = (self.headings[index] + TURNS[actions[PLAYERS[index]].choice("turn").label]) % 4
            self.state[index].action = DIRECTIONS[self.headings[index]]
        lengths = [len(goose) for goose in board["geese"]]
        KAGGLE.interpreter(self.state, self.game)
        self.game.steps.append(self.state)
        is_over = not self.acting_players() or len(self.game.steps) == KAGGLE.configuration.episodeSteps
        rewards = [0.0] * 4
        for index in moving:
            rewards[index] = 0.1 * (len(board["geese"][index]) > lengths[index])
            if is_over or self.state[index].status != "ACTIVE":
                score = self.state[index].reward
                rewards[index] += sum((score > other.reward) - (score < other.reward) for other in self.state) / 3
        return (es.termination if is_over else es.transition)(rewards, self.views(), shape=4)

    def views(self):
        board, step = self.state[0].observation, len(self.game.steps) - 1
        return {
            player: view(board["geese"], board["food"], index, self.headings[index], step)
            for index, player in enumerate(PLAYERS)
        }


if __name__ == "__main__":
    random.seed(0)  # Kaggle's rules draw from Python's own generator
    torch.manual_seed(0)
    torch.set_num_threads(1)
    policy, steps = EntityPolicy(SPEC), int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    settings = PPOSettings(minibatch_size=512, novelty_weight=0)  # a goose is always at the center of its own view
    train_ppo(policy, es.EntityVectorEnv([HungryGeese] * 64), steps, settings=settings, seed=0)
    policy.export(Path(__file__).with_name("bot"))
