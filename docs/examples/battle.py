"""MAgent2's battle as a `MultiPlayerEnv`, in which each player leads a team. It needs `magent2`."""

from magent2.environments import battle_v4

import entityspec as es

SIZE = 16  # of the map, which then has six units a side
ATTACKS = [(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dx or dy]  # in MAgent2's order, after its 13 moves
FEATURES = [*(es.Scalar(axis, 0, SIZE - 1, integer=True) for axis in "xy"), es.Scalar("health", 0, 1)]
SPEC = es.Spec(
    {"unit": es.Entity(*FEATURES, max_count=6), "enemy": es.Entity(*FEATURES, max_count=6)},
    actions={"order": es.Choice(21, actors="unit", masked=True)},
    rewarded=["unit"],
)


def view(units, enemies):
    held = {(x, y) for x, y, _ in enemies.values()}
    return {
        "unit": es.Rows([*units.values()], ids=[*units]),
        "enemy": [*enemies.values()],
        "order_mask": [[True] * 13 + [(x + dx, y + dy) in held for dx, dy in ATTACKS] for x, y, _ in units.values()],
    }


class Battle(es.MultiPlayerEnv):
    """Six units fight six. Five hits kill a unit, and it heals slowly.

    Observation: the position and health of each living `unit` and `enemy`.
    Action: an `order` for each unit: one of MAgent2's 13 moves and 8 attacks. Attacks that would miss are masked.
    Reward: MAgent2's, for each unit: 5 for a kill and 0.2 for a hit, less 0.1 for any attack and for dying.
    Ending: terminated when a team is wiped out, which gives the other the `outcome` 1; a draw after 100 steps.
    """

    def __init__(self):
        super().__init__(SPEC, players=["red", "blue"])
        self.game = battle_v4.parallel_env(map_size=SIZE, max_cycles=100)

    def begin(self, options):
        sights, _ = self.game.reset(seed=int(self.np_random.integers(2**31)))
        return es.restart(self.views(sights), shape=2)

    def act(self, actions):
        orders = {team: dict(own["order"]) for team, own in actions.items()}
        sights, earned, *_ = self.game.step(orders["red"] | orders["blue"])
        views = self.views(sights)
        rewards = {team: {"unit": {unit: earned[unit] for unit in units}} for team, units in orders.items()}
        if self.game.agents:
            return es.transition([0, 0], views, shape=2, entity_rewards=rewards)
        info = {team: {"outcome": int(not own["enemy"])} for team, own in views.items()}
        ending = es.termination if any(each["outcome"] for each in info.values()) else es.truncation
        return ending([0, 0], views, info=info, shape=2, entity_rewards=rewards)

    def views(self, sights):
        world, teams = self.game.env, []
        for handle in self.game.handles:
            units = [self.game.possible_agents[number] for number in world.get_agent_id(handle)]
            places = zip(units, world.get_pos(handle).tolist(), strict=True)
            teams.append({unit: (x, y, sights[unit][6, 6, 2].item()) for unit, (x, y) in places})
        return {"red": view(*teams), "blue": view(*reversed(teams))}


es.register("Battle-v0", Battle)
