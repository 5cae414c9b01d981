"""`viewer_data.Round` as a turn-based PettingZoo env."""

import gymnasium as gym
from pettingzoo import AECEnv


class TurnBasedRound(AECEnv):
    metadata = {"name": "round"}  # noqa: RUF012

    def __init__(self, order):
        self.order, self.possible_agents = order, sorted(set(order))
        self.spaces = gym.spaces.Dict({"move": gym.spaces.Discrete(len(order) + 1)}), gym.spaces.Discrete(2)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents, self.move = list(self.possible_agents), -1
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.truncations, self.infos = dict.fromkeys(self.agents, False), {agent: {} for agent in self.agents}
        self.step(None)

    def step(self, action):
        self.move += 1
        self.agent_selection = self.order[self.move % len(self.order)]
        self.terminations = dict.fromkeys(self.agents, self.move == len(self.order))

    def observe(self, agent):
        return {"move": self.move}
