"""Small games for several players, whose right results are easy to work out."""

import entityspec as es


class Tokens(es.MultiPlayerEnv):
    """Each player sees only its own tokens, and scores the value of the one that it picks. All share one buffer."""

    buffers = ([], [], [])

    def __init__(self, on_illegal="ignore", players=("north", "east", "south")):
        spec = es.Spec(
            {"token": es.Entity("value", "seat", max_count=4), "spare": es.Entity("x", max_count=1)},
            actions={"pick": es.Select(targets="token", masked=True)},
        )
        super().__init__(spec, players, on_illegal=on_illegal)
        self.moves = 0

    def begin(self, options):
        self.left = int(self.np_random.integers(1, 5))
        return es.restart(self.views(), {"north": {"left": self.left}}, shape=len(self.players))

    def act(self, actions):
        self.moves, self.left = self.moves + 1, self.left - 1
        picks = [actions[player]["pick"].target for player in self.players]
        rewards = [self.values[pick[1]] if pick else -1 for pick in picks]
        info = {player: {"picked": pick and pick[1]} for player, pick in zip(self.players, picks, strict=True)}
        if self.left:
            return es.transition(rewards, self.views(), [1, 0.5, 0.25][: len(picks)], info=info, shape=len(picks))
        return es.termination(rewards, self.views(), info=info, shape=len(picks))

    def views(self):
        self.values, views = {}, {}
        for seat, player in enumerate(self.players):
            own = {f"{player}{number}": int(self.np_random.integers(100)) for number in range(seat + 2)}
            self.values |= own
            self.buffers[seat][:] = [(value, seat) for value in own.values()]
            views[player] = {
                "token": es.Rows(self.buffers[seat], own),
                "spare": es.Rows([(seat,)], ["spare"]),
                "pick_mask": [number != 1 for number in range(len(own))],
            }
        return views


class Nim(es.MultiPlayerEnv):
    """Turn by turn, take 1 or 2 of 5 sticks; the last one wins. A move costs the rival 0.125, and discounts by 0.5."""

    def __init__(self):
        spec = es.Spec({}, globals=["sticks"], actions={"take": es.Choice([1, 2], masked=True)})
        super().__init__(spec, ["first", "second"], on_illegal="raise")

    def acting_players(self):
        return [self.players[self.turn]]

    def begin(self, options):
        self.sticks, self.turn = options.get("sticks", 5), 0
        return es.restart(self.views(), shape=2)

    def act(self, actions):
        ((player, action),) = actions.items()
        assert player == self.players[self.turn]
        self.sticks -= action["take"].label
        rewards = [-0.125, -0.125] if self.sticks else [-1, -1]
        rewards[self.turn] = 0 if self.sticks else 1
        self.turn = 1 - self.turn
        if self.sticks:
            return es.transition(rewards, self.views(), 0.5, shape=2)
        return es.termination(rewards, self.views(), shape=2)

    def views(self):
        return {
            player: {"global": [self.sticks], "take_mask": [seat == self.turn and self.sticks > n for n in (0, 1)]}
            for seat, player in enumerate(self.players)
        }
