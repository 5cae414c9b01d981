"""Small datasets whose every value is known, for the tests of the viewer."""

import gymnasium as gym
import numpy as np

import entityspec as es

X, Y = es.Scalar("x", 0, 5, integer=True), es.Scalar("y", 0, 3, integer=True)
FORT = es.Spec(
    {
        "unit": es.Entity(
            X,
            Y,
            es.Scalar("cooldown", 0, 9, optional=True),
            es.Tags("status", ["stunned", "burning"]),
            es.Ref("holding", "item", optional=True),
            max_count=3,
        ),
        "tower": es.Entity(X, Y, max_count=1),
        "item": es.Entity(X, Y, max_count=2),
    },
    globals=[es.Grid("terrain", (4, 6), categories=["grass", "wall"])],
    actions={
        "order": es.Choice(["wait", "move", "attack"], actors=["unit", "tower"], masked=True),
        "target": es.Select(actors=["unit", "tower"], targets=["item"], masked=True, when={"order": "attack"}),
    },
)
WALL = (4, 2)  # its x and y


def _fort_observation(units):
    terrain = np.zeros((4, 6), int)
    terrain[WALL[::-1]] = 1
    count = len(units) + 1
    raw = {
        "unit": es.Rows(list(units.values()), ids=list(units)),
        "tower": es.Rows([(0, 3)], ids=["T"]),
        "item": es.Rows([(5, 0), (5, 3)], ids=["axe", "key"]),
        "global": [es.Codes(terrain)],
        "order_mask": [[1, 1, 1]] * (count - 1) + [[1, 0, 1]],
        "target_mask": [[1, 0]] * count,
    }
    return FORT.compile().encode(raw), {"unit": list(units), "tower": ["T"], "item": ["axe", "key"]}


def fort(folder):
    """Unit "b" moves from row 1 to row 0 at step 1, and shares a cell with "c" at step 2.

    At step 0, "a" attacks the axe, "b" waits, and the tower attacks the key, which is illegal.
    """
    states = [
        {"a": (0, 0, 0.99999, {"stunned", "burning"}, None), "b": (1, 1, None, set(), "key")},
        {"b": (2, 1, 2, {"burning"}, None)},
        {"b": (3, 1, 1, set(), None), "c": (3, 1, 0, set(), None)},
    ]
    observations, ids = map(list, zip(*map(_fort_observation, states), strict=True))
    actions = [{"order": [2, 0, 2], "target": [0, 1, 1]}, {"order": [1, 0], "target": [0, 0]}]
    chances = np.float32([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25], [0.4, 0, 0.6]])
    padded = np.float32([[0.1, 0.8, 0.1], [1, 0, 0], [1, 0, 0], [0.9, 0, 0.1]])
    extras = [
        {"probabilities": {"order": chances}, "value": np.float32(0.1), "note": "hello"},
        {"probabilities": {"order": padded}},
    ]
    with es.Writer(folder, entity_spec=FORT) as writer:
        actions = [{name: np.array(values) for name, values in each.items()} for each in actions]
        writer.add_episode(observations, actions, [1.0, 0.0], terminated=True, ids=ids, extras=extras)


def returning(folder, *returns):
    """One step for each return. None gives an unfinished episode."""
    with es.Writer(folder, gym.spaces.Discrete(2), gym.spaces.Discrete(2)) as writer:
        for total in returns:
            writer.begin(0).step(0, 0, 50.0 if total is None else float(total), total is not None)


def observing(folder, **arrays):
    """One episode, whose observation has an item of each array at each step."""
    space = gym.spaces.Dict({name: _box_for(array) for name, array in arrays.items()})
    observations = es.tree.unbatch(arrays)
    with es.Writer(folder, space, gym.spaces.Discrete(2)) as writer:
        steps = len(observations) - 1
        writer.add_episode(observations, [0] * steps, [0.0] * steps, truncated=True)


def _box_for(array):
    low, high = (-np.inf, np.inf) if array.dtype.kind == "f" else (0, np.iinfo(array.dtype).max)
    return gym.spaces.Box(low, high, array.shape[1:], array.dtype)


class Round(es.MultiPlayerEnv):
    """Players move one at a time, in the given `order`. Each sees the number of moves so far, as "move"."""

    def __init__(self, order):
        spec = es.Spec({}, globals=["move"], actions={"say": es.Choice(2)})
        super().__init__(spec, sorted(set(order)))
        self.order = order

    def acting_players(self):
        return [self.order[self.move % len(self.order)]]

    def begin(self, options):
        self.move = 0
        return es.restart(self.views(), shape=len(self.players))

    def act(self, actions):
        self.move += 1
        result = es.termination if self.move == len(self.order) else es.transition
        return result([0] * len(self.players), self.views(), shape=len(self.players))

    def views(self):
        return {player: {"global": [self.move]} for player in self.players}


def untimed_round(folder, order, metadata):
    """A game of `Round` as the first release recorded it, which did not say when each turn came."""
    spec = Round(order).entity_spec
    with es.Writer(folder, entity_spec=spec, metadata=metadata) as writer:
        for player in sorted(set(order)):
            moves = [move for move, each in enumerate(order) if each == player]
            writer.add_episode(
                [spec.compile().encode({"global": [move]}) for move in [*moves, len(order)]],
                [{"say": 0}] * len(moves),
                [0.0] * len(moves),
                terminated=True,
                metadata={"agent": player, "game": 0, "first_step": moves[0]},
            )


def duels(folder, games):
    """Red sees its own unit, and blue, who joins at step 2, sees both. Unit "r" has the game's step as its x."""
    spec = es.Spec({"unit": es.Entity("x", "y", es.Flag("mine"))}, actions={"wait": es.Choice(1)})
    with es.Writer(folder, entity_spec=spec) as writer:
        for agent, first_step in (("red", 0), ("blue", 2)):
            for game in range(games):
                views = [[(9, 9, True)] * (agent == "blue") + [(x, game, agent == "red")] for x in range(first_step, 6)]
                steps = len(views) - 1
                writer.add_episode(
                    [spec.compile().encode({"unit": rows}) for rows in views],
                    [{"wait": 0}] * steps,
                    [float(game * (agent == "red"))] * steps,
                    terminated=True,
                    infos=[{"sits_out": step == 0} for step in range(steps + 1)],
                    ids=[{"unit": ["b", "r"][-len(rows) :]} for rows in views],
                    metadata={"agent": agent, "game": f"game-{game}", "first_step": first_step},
                )
