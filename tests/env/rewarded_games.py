"""One world with a reward for each unit, as each kind of env.

Unit `i` earns `i` times its choice, and the team 0.5. The oldest unit dies in every step, and two are born in the
second. The rows are shown in a new order at each step. The game ends after `length` steps.
"""

import gymnasium as gym
import numpy as np

import entityspec as es

SPEC = es.Spec(
    {"unit": es.Entity("number", max_count=6), "rock": es.Entity("x", max_count=1)},
    actions={"work": es.Choice(3, actors="unit")},
    rewarded=["unit"],
)
UNITS = [[1, 2, 3], [3, 2], [5, 3, 4], [4, 5], [5], []]  # at each step


def view(time):
    return {"unit": es.Rows([(id,) for id in UNITS[time]], ids=UNITS[time])}


class Crew(es.EntityEnv):
    def __init__(self, length=3, by_id=False, spec=SPEC):
        super().__init__(spec)
        self.length, self.by_id = length, by_id

    def begin(self, options):
        self.time = 0
        return es.restart(view(0))

    def act(self, actions):
        self.time += 1
        earned = {id: id * choice for id, choice in sorted(actions["work"])}
        earned = earned if self.by_id else [earned[id] for id in actions["work"].actors]
        result = es.termination if self.time == self.length else es.transition
        return result(0.5, view(self.time), entity_rewards={"unit": earned})


class Crews(es.BatchEnv):
    """Unit `i` lives in slot `i`, so its rows are always in rising order."""

    def __init__(self, num_envs, length=3, **options):
        super().__init__(SPEC, num_envs, **options)
        self.times, self.length = np.zeros(num_envs, int), length
        self.alive = np.array([np.isin(range(6), units) for units in UNITS])

    def begin(self, games, options):
        self.times[games] = 0

    def act(self, actions):
        work, earned = actions["work"], np.full((self.num_envs, 6), np.nan)  # absent slots may hold anything
        earned[work.games, work.actors] = work.actors * work.values
        self.times += 1
        return es.BatchStep(0.5, self.times == self.length, entity_rewards={"unit": earned})

    def observe(self, games):
        numbers = np.tile(np.arange(6), (len(games), 1))
        return {"unit": es.Rows({"number": numbers}, present=self.alive[self.times[games]])}


class Shifts(es.MultiPlayerEnv):
    """Day and night take turns. In the other's turn, each unit that a player last moved earns 100 more."""

    def __init__(self, length=4):
        super().__init__(SPEC, ["day", "night"])
        self.length = length

    def acting_players(self):
        return [self.players[self.time % 2]]

    def begin(self, options):
        self.time, self.moved = 0, {}
        return es.restart(dict.fromkeys(self.players, view(0)), shape=2)

    def act(self, actions):
        self.time += 1
        earned = {player: {"unit": dict.fromkeys(self.moved.get(player, [1]), 100)} for player in self.players}
        for player, own in actions.items():
            self.moved[player] = own["work"].actors
            earned[player] = {"unit": [id * choice for id, choice in own["work"]]}
        result = es.termination if self.time == self.length else es.transition
        return result(0.5, dict.fromkeys(self.players, view(self.time)), entity_rewards=earned, shape=2)


# Each decision's parts if every unit chooses 2. Night's first has the 100.5 from before its first turn.
CREW = [{"unit": [2 * id for id in units], "global": 0.5} for units in UNITS]
SHIFTS = {
    "day": [{"unit": [102, 104, 106], "global": 1}, {"unit": [110, 106, 108], "global": 1}],
    "night": [{"unit": [106, 104], "global": 101.5}, {"unit": [8, 10], "global": 0.5}],
}


def work_hard(observation):
    units = observation["unit"]
    is_batch = isinstance(units, es.Ragged)
    return {"work": es.Ragged(np.full(len(units.values), 2), units.offsets) if is_batch else np.full(len(units), 2)}


def listed(parts, index=...):
    return {name: np.asarray(part[index] if index is not ... else part).tolist() for name, part in parts.items()}


def total(parts):
    return sum(parts["unit"]) + parts["global"]


def play(env, steps):
    """Let every unit choose 2, whatever the kind and form of the env. Yields None, and then each action."""
    observation, _ = env.reset(seed=0)
    yield None
    for _ in range(steps):
        if isinstance(env.action_space, gym.spaces.MultiDiscrete | gym.spaces.Box):
            action = np.full(env.action_space.shape, 2)
        elif isinstance(env.unwrapped, es.MultiPlayerEnv):
            action = {player: work_hard(own) for player, own in observation.items()}
        else:
            action = work_hard(observation)
        observation, *_ = env.step(action)
        yield action


def recorded(env, path, steps, **options):
    with es.record(env, path, **options) as recorder:
        list(play(recorder, steps))
    return es.open_dataset(path)
