"""Saving a policy, and carrying it over to another spec."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import entityspec as es
from tests.encoding import rts

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402
from tests.nn.games import assert_close, batch_of, battles, numbers, stirred  # noqa: E402


def unit_spec(*features, choices=("left", "right"), **entities):
    return es.Spec({"unit": es.Entity(*features), **entities}, actions={"go": es.Choice(choices, actors="unit")})


def test_a_grown_spec_keeps_the_old_weights_by_name(tmp_path):
    old = unit_spec(
        es.Scalar("hp", 0, 5, normalize=True),
        es.Categorical("kind", ["a", "b"]),
        es.Categorical("item", ["axe", "key"], encoding="index"),
        es.Grid("view", (2, 2), categories=["wall", "grass"]),
    )
    new = unit_spec(
        es.Grid("view", (2, 2), categories=["lava", "grass", "wall"], encoding="index"),
        es.Scalar("armor", default=3),
        es.Categorical("item", ["key", "gem", "axe"], encoding="index"),
        es.Categorical("hat", 9, encoding="index", default=2),
        es.Categorical("kind", ["c", "b", "a"]),
        es.Scalar("hp", 0, 50, optional=True),
        choices=["right", "wait", "left"],
        tower=es.Entity("x"),
    )
    policy = EntityPolicy(old, layers=2)
    policy.rescale_value(7)
    policy.save(tmp_path)
    view = [["wall", "grass"], ["wall", "wall"]]
    batch = batch_of(old, {"unit": [(4, "a", "key", view), (1, "b", "axe", view[::-1])]})
    before, after = policy(batch), EntityPolicy.load(tmp_path, new)(es.Conversion(old, new).observations(batch))
    torch.testing.assert_close(after.value, before.value)
    old_odds, new_odds = (
        torch.tensor(out.by_actor["go"].distribution.probabilities()).log() for out in (before, after)
    )
    torch.testing.assert_close(new_odds[:, [2, 0]].log_softmax(1), old_odds)


@pytest.mark.parametrize(("old", "new"), [((), (0, 100)), ((0, 100), (0, None))])
def test_a_number_keeps_its_scale_when_it_gains_or_loses_a_bound(tmp_path, old, new):
    old, new = (unit_spec(es.Scalar("hp", *bounds)) for bounds in (old, new))
    policy, batch = EntityPolicy(old), batch_of(old, {"unit": [(99,)]})
    policy.update_statistics(batch_of(old, {"unit": [(1,), (5,)]}))
    (carried := policy.for_spec(new)).save(tmp_path)
    for each in (carried, EntityPolicy.load(tmp_path)):
        torch.testing.assert_close(each.value(batch), policy.value(batch))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (unit_spec("hp"), r"lacks unit\.armor.*drop="),
        (unit_spec("hp", "armor", choices=["left"]), r"heads\[go\].*'right' is gone"),
        (es.Spec({"other": es.Entity("hp")}), "lacks unit, go.*renamed="),
    ],
)
def test_weights_are_never_dropped_silently(tmp_path, spec, message):
    EntityPolicy(unit_spec("hp", "armor")).save(tmp_path)
    with pytest.raises(es.SpecError, match=message):
        EntityPolicy.load(tmp_path, spec)


def test_what_is_no_checkpoint_is_refused(tmp_path):
    with pytest.raises(es.SpecError, match=r"has no weights\.safetensors"):
        EntityPolicy.load(tmp_path)
    policy = EntityPolicy(rts.SPEC)
    policy.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["spec.json", "weights.safetensors"]
    torch.save(policy.state_dict(), tmp_path / "weights.safetensors")
    with pytest.raises(es.SpecError, match="cannot be read as a policy"):
        EntityPolicy.load(tmp_path)


@pytest.mark.parametrize("first", ["new", "golden"])
@pytest.mark.parametrize("files_done", [0, 1])
def test_a_save_that_stops_halfway_leaves_the_old_policy_or_the_new(tmp_path, monkeypatch, files_done, first):
    if first == "golden":
        shutil.copytree(Path(__file__).parent / "golden/1/int16", tmp_path, dirs_exist_ok=True)
    else:
        EntityPolicy(unit_spec("hp", "ammo")).save(tmp_path)
    old, new, replace, done = EntityPolicy.load(tmp_path), EntityPolicy(unit_spec("ammo", "hp")), os.replace, []

    def stopping(*paths):
        if len(done) == files_done:
            raise KeyboardInterrupt
        done.append(replace(*paths))

    monkeypatch.setattr(os, "replace", stopping)
    with pytest.raises(KeyboardInterrupt):
        new.save(tmp_path)
    loaded, expected = EntityPolicy.load(tmp_path), new if files_done else old
    assert loaded.spec == expected.spec
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_wider_bounds_give_the_same_actions_until_training_goes_on(tmp_path):
    old, new = (
        es.Spec({"u": es.Entity("hp")}, actions={"go": es.Continuous(1, 0, high, actors="u")}) for high in (1, 100)
    )
    policy, batch = stirred(EntityPolicy(old)), batch_of(old, {"u": np.linspace(-3, 3, 200)[:, None]})
    policy.heads["go"].mean.bias.data += 1.5
    policy.for_spec(new).save(tmp_path)
    grown = EntityPolicy.load(tmp_path)

    def sample(policy):
        return policy(batch, rng=np.random.default_rng(0)).actions["go"].values

    assert np.array_equal(sample(grown), sample(policy))
    assert sample(grown).max() == 1
    grown.update_statistics(batch_of(old, {}))
    np.testing.assert_allclose(sample(grown).clip(max=1), sample(policy), atol=1e-6)
    assert sample(grown).max() > 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (es.Ref("f", "gem"), es.Ref("f", "unit")),
        (es.Scalar("f"), es.Scalar("f", scale="log")),
        (es.Vector("f", 2), es.Angle("f")),
        (es.Scalar("f", optional=True), es.Scalar("f")),
        (es.Categorical("f", 3), es.Categorical("f", 3, encoding="index")),
    ],
)
def test_a_feature_whose_weights_would_mean_something_else_is_refused(old, new):
    policy = EntityPolicy(unit_spec(old, "spare", gem=es.Entity("hp")))
    with pytest.raises(es.SpecError, match="has become"):
        policy.for_spec(unit_spec(new, gem=es.Entity("hp")), drop=["unit.spare"])


@pytest.mark.parametrize("neighbours", [0, 32])
def test_weights_and_options_follow_renamed(neighbours):
    def spec(unit, east, team, labels, owner, hidden, go, **renamed):
        features = east, "north", es.Categorical(team, labels), es.Ref(owner, unit), es.Flag(hidden)
        actions = {
            go: es.Choice(labels, actors=unit),
            "aim": es.Select(actors=unit, targets=unit, when={go: [*labels]}),
        }
        return es.Spec({unit: es.Entity(*features, max_count=4)}, actions=actions, **renamed)

    old = spec("mob", "e", "side", ["a", "b"], "boss", "fog", "move")
    renamed = {"mob": "unit", "mob.e": "east", "mob.side": "team", "mob.boss": "owner", "mob.fog": "hidden"}
    renamed |= {"move": "go", "mob.side=a": "z", "move=a": "z"}
    new = spec("unit", "east", "team", ["b", "z"], "owner", "hidden", "go", renamed=renamed)
    policy = stirred(EntityPolicy(old, position=["e", "north"], center="mob", hide="fog", neighbours=neighbours))
    policy.update_statistics(batch := battles(6, spec=old))
    out, convert = policy(batch), es.Conversion(old, new)
    carried = policy.for_spec(new)(convert.observations(batch), convert.actions(out.actions, batch))
    assert_close(numbers(carried), numbers(out))


def test_choices_that_become_one_add_up_their_odds():
    old, new = unit_spec("hp", choices=["walk", "run", "wait"]), unit_spec("hp", choices=["wait", "move"])
    policy = EntityPolicy(old)
    policy.heads["go"].weight.data.zero_()
    merged = policy.for_spec(new.replace(renamed={"go=walk": "move", "go=run": "move"}))
    odds = merged(batch_of(new, {"unit": [(1,)]})).by_actor["go"].distribution.probabilities()
    np.testing.assert_allclose(odds, [[1 / 3, 2 / 3]], rtol=1e-5)


def test_drop_leaves_out_what_it_names_and_keeps_the_rest(tmp_path):
    old, new = unit_spec("x", "y", es.Flag("mood"), gem=es.Entity("x", "y")), unit_spec("x", "y")
    policy = stirred(EntityPolicy(old.replace(actions={**old.actions, "say": es.Choice(2)})))
    policy.save(tmp_path)
    smaller = EntityPolicy.load(tmp_path, new, drop=["gem", "unit.mood", "say"])
    before = policy(batch_of(old, {"unit": [(0, 1, False), (2, 2, False)]}))
    after = smaller(batch_of(new, {"unit": [(0, 1), (2, 2)]}), {"go": before.actions["go"]})
    assert_close((after.value, after.log_prob[0]), (before.value, before.by_actor["go"].log_prob.sum()))
    with pytest.raises(es.SpecError, match="positions had 2 axes"):
        smaller.for_spec(unit_spec("x"), drop=["unit.y"])


def test_new_maps_links_heights_and_conditions_start_with_no_effect():
    old = unit_spec("x", "y")
    unit = es.Entity(
        "x", "y", es.Scalar("z", default=4), es.Ref("pal", "unit", optional=True), es.Categorical("team", 2, default=0)
    )
    actions = {"mode": es.Choice(1), "go": es.Choice(["left", "right"], actors="unit", when={"mode": 0})}
    new = es.Spec({"unit": unit}, globals=[es.Grid("map", (4, 4))], actions=actions)
    policy = stirred(EntityPolicy(old))
    before = policy(batch_of(old, {"unit": [(0, 1), (2, 2)]}))
    batch = batch_of(new, {"unit": [(0, 1, 5, 1, 0), (2, 2, 0, None, 0)], "global": [np.ones((4, 4))]})
    assert_close(numbers(policy.for_spec(new)(batch, before.actions | {"mode": [0]})), numbers(before))
