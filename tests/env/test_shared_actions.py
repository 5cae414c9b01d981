"""Actions that several types share, that are global, that an actor can sit out, and that depend on a choice."""

import numpy as np
import pytest

import entityspec as es
from tests.encoding.rts import SPEC, raw

GOOD = {"order": [0, 0, 1], "target": [0, 0, 1], "buy": 1, "thrust": [[9, -9], [0, 0]]}


class Game(es.EntityEnv):
    def __init__(self, spec=SPEC, shown=None, **options):
        super().__init__(spec, **options)
        self.shown = raw() if shown is None else shown

    def begin(self, options):
        return es.restart(self.shown)

    def act(self, actions):
        self.got = {
            name: [(who, np.asarray(value, object).tolist()) for who, value in actions[name]] for name in actions
        }
        self.actions = actions
        return es.transition(0, self.shown)


def played(actions, *arguments, **options):
    game = Game(*arguments, **options)
    game.reset()
    return game.step(actions)[4].get("illegal_actions"), game.got


def test_what_reaches_the_game():
    assert played(GOOD, on_illegal="raise") == (
        None,
        {
            "order": [(("unit", 7), "move"), (("tower", 0), "attack")],
            "target": [(("tower", 0), ["unit", 8])],
            "buy": [(None, ["item", "axe"])],
            "thrust": [(7, [1, 0])],
        },
    )


def test_the_entries_of_the_others_are_ignored():
    junk = {"order": [0, -1, 1], "target": [None, 99, 1], "thrust": [[9, -9], [np.nan, 0]]}
    assert played(GOOD | junk) == played(GOOD)
    for name, values in {"order": [-1, 0, 1], "target": [0, 0, 99], "thrust": [[np.nan, 0], [0, 0]]}.items():
        with pytest.raises(es.ActionError, match=name):
            played(GOOD | {name: values})


def test_an_illegal_choice_meets_no_condition():
    illegal, got = played(GOOD | {"order": [1, 1, 0], "target": [0, 0, 0]})
    assert illegal == {"order": [("tower", 0)], "target": [("unit", 7)]}
    assert (got["order"], got["target"], got["thrust"]) == ([(("unit", 7), "attack")], [], [])


def test_an_actor_that_must_pick_a_target_and_has_none_is_named():
    with pytest.raises(es.ActionError, match=r"tower\[0\] has no legal target for 'target'.*can_idle"):
        played(GOOD, SPEC, raw(target_mask=np.zeros((3, 2), bool)))


def test_global_actions_with_a_condition():
    actions = {"mode": es.Choice(3), "push": es.Continuous(1, when={"mode": [1, 2]})}
    actions |= {"buy": es.Select(targets="item", can_idle=True), "go": es.Choice(2, actors="item", when={"mode": 1})}
    game = Game(es.Spec({"item": es.Entity(max_count=2)}, actions=actions), {"item": []}, on_illegal="raise")
    game.reset()
    game.step({"mode": 0, "push": [0.5], "buy": 0, "go": []})
    assert (game.actions["push"].values, len(game.actions["push"]), game.actions["buy"].target) == (None, 0, None)
    game.shown = {"item": [(), ()]}
    game.step({"mode": 2, "push": [0.5], "buy": 0, "go": []})
    assert game.actions["push"].values.tolist() == [0.5]
    game.step({"mode": 1, "push": [0.5], "buy": 1, "go": [0, 1]})
    assert (game.actions["buy"].target, game.got["go"]) == (("item", 1), [(0, 0), (1, 1)])


@pytest.mark.parametrize("wrap", [lambda env: env, es.PadEntities, es.FlattenEntities])
def test_samples_are_legal(wrap):
    env = wrap(Game(on_illegal="raise"))
    observation, _ = env.reset()
    env.action_space.seed(0)
    for seed in range(30):
        for action in (env.action_space.sample(), es.sample_actions(SPEC, observation, seed)):
            assert action in env.action_space
            env.step(action)


def test_padded_slots_run_type_by_type():
    env = es.PadEntities(Game())
    env.reset()
    env.step({"order": [0, 1, 1, 1, 1, 0], "target": [0, 0, 0, 0, 1, 0], "buy": 1, "thrust": [[9, -9]] * 4})
    assert env.unwrapped.got == played(GOOD)[1]
    assert env.action_masks()[24:36].reshape(6, 2).tolist() == [[1, 1], [1, 0], [1, 0], [1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("padded", [False, True])
def test_a_vector_env_agrees_with_single_envs(padded):
    other = raw(unit=[(0, 2, 0, (), None)], tower=[(1,), (2,)], order_mask=[[1, 1]] * 3, target_mask=[[1]] * 3)
    makers = [lambda shown=shown: Game(SPEC, shown, on_illegal="raise") for shown in (raw(), other, raw())]
    envs = es.EntityVectorEnv(makers, padded=padded)
    envs.reset()
    envs.action_space.seed(0)
    for _ in range(20):
        envs.step(actions := envs.action_space.sample())
        for number, make in enumerate(makers):
            single = es.PadEntities(make()) if padded else make()
            single.reset()
            single.step({name: values[number] for name, values in actions.items()})
            assert single.unwrapped.got == envs.get_attr("got")[number]


def test_a_filter_keeps_what_a_reference_points_at():
    spec = es.Spec({"unit": SPEC.entities["unit"], "item": SPEC.entities["item"]})
    game = Game(spec, {name: raw()[name] for name in spec.entities})
    observation, _ = es.FilterEntities(game, {"unit": ["cooldown", "holding"], "item": []}).reset()
    assert (observation["unit"].tolist(), observation["unit_holding"].tolist()) == ([[0, 0], [4, 1]], [1, -1])
    with pytest.raises(es.SpecError, match=r"unit\.holding refers to the rows of 'item'"):
        es.FilterEntities(game, ["unit"])
