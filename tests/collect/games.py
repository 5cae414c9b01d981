"""Games and policies whose scores are easy to work out."""

import numpy as np

import entityspec as es
from entityspec.env.slot_policies import WithExtras

SPEC = es.Spec({"spark": es.Entity(max_count=1)}, globals=["left"], actions={"say": es.Choice(10)})


def saying(number):
    return lambda observation: {"say": number}


class Fuse(es.EntityEnv):
    """Lasts one step or nine, and pays the number that is said."""

    def __init__(self):
        super().__init__(SPEC)

    def begin(self, options):
        self.left = int(self.np_random.choice([1, 9]))
        return es.restart({"global": [self.left]})

    def act(self, actions):
        self.left -= 1
        return (es.transition if self.left else es.termination)(actions["say"].label, {"global": [self.left]})


class Highest(es.MultiPlayerEnv):
    """Each player says one number, and is paid it. With `lowest_wins`, the outcome goes against the rewards."""

    def __init__(self, lowest_wins=False, players=("red", "blue")):
        super().__init__(SPEC, players)
        self.lowest_wins, self.views = lowest_wins, {player: {"global": [0]} for player in players}

    def begin(self, options):
        return es.restart(self.views, shape=len(self.players))

    def act(self, actions):
        said = {player: actions[player]["say"].label for player in self.players}
        info = {player: {"outcome": -number} for player, number in said.items() if self.lowest_wins}
        return es.termination([*said.values()], self.views, info=info, shape=len(said))


class Batched:
    """Says how many decisions it has made in the episode, with a random extra. `sizes` has those of its batches."""

    def __init__(self):
        self.sizes = []

    def for_episode(self, rng):
        counts = iter(range(10))
        return lambda observation: WithExtras({"say": next(counts)}, {"noise": rng.random()})

    def for_slots(self, spec, size, rng, extras):
        self.counts, self.rng, self.extras = np.zeros(size, np.int64), rng, extras
        return self

    def act(self, observations, slots):
        self.sizes.append(len(slots))
        self.counts[slots] += 1
        extras = {"noise": self.rng.random(len(slots))} if self.extras else None
        return WithExtras({"say": self.counts[slots] - 1}, extras)

    def forget(self, slots):
        self.counts[slots] = 0
