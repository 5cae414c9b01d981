import entityspec as es

MOVES = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
spec = es.Spec(
    {"miner": es.Entity("x", "y", max_count=1), "gem": es.Entity("x", "y", max_count=8)},
    actions={"move": es.Choice(list(MOVES))},
)


class Gems(es.EntityEnv):
    def __init__(self):
        super().__init__(spec)

    def begin(self, options):
        self.x, self.y = 0, 0
        self.gems = {(x, y) for x, y in self.np_random.integers(-4, 5, (8, 2)) if x or y}
        return es.restart({"miner": [(self.x, self.y)], "gem": self.gems})

    def act(self, actions):
        dx, dy = MOVES[actions["move"].label]
        self.x, self.y = self.x + dx, self.y + dy
        reward = int((self.x, self.y) in self.gems)
        self.gems.discard((self.x, self.y))
        return es.transition(reward, {"miner": [(self.x, self.y)], "gem": self.gems})


es.register("Gems-v0", Gems, max_episode_steps=30)
