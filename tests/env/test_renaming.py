"""`renamed` carries observations, actions and recordings over to new names."""

import enum
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree
from entityspec.env.filtering import Filter
from entityspec.spec.renaming import Renaming, lost_paths
from tests.laws import half_the_examples
from tests.laws.growth import with_rotated_names

Buff = enum.Enum("Buff", "SPEED SHIELD")

OLD = es.Spec(
    {
        "mob": es.Entity("health", es.Tags("marks", ["wet", "damp", "hot"]), max_count=2),
        "buff": es.Entity(es.Categorical("kind", ["SHIELD", "HASTE", "RUSH"]), es.Ref("on", "mob"), max_count=2),
    },
    globals=["t"],
    actions={
        "do": es.Choice(["walk", "hit", "run"], actors="mob", masked=True),
        "aim": es.Select(actors="mob", targets=["buff", "mob"], when={"do": ["walk", "run"]}),
    },
)
NEW = es.Spec(
    {
        "buff": es.Entity(es.Categorical("kind", Buff), es.Ref("owner", "unit"), max_count=3),
        "unit": es.Entity(es.Tags("marks", ["hot", "wet"]), "hp", max_count=3),
    },
    globals=["tick"],
    actions={
        "order": es.Choice(["hit", "move"], actors="unit", masked=True),
        "aim": es.Select(actors="unit", targets=["buff", "unit"], when={"order": "move"}),
    },
    renamed={
        "mob": "unit",
        "mob.health": "hp",
        "unit.marks=damp": "wet",
        "buff.on": "owner",
        "buff.kind=HASTE": "SPEED",
        "buff.kind=RUSH": Buff.SPEED,
        "global.t": "tick",
        "do": "order",
        "do=walk": "move",
        "order=run": "move",
    },
)
BEFORE = OLD.compile().encode(
    {
        "mob": [(5, {"wet"}), (7, {"damp", "hot"})],
        "buff": [("RUSH", 1), ("SHIELD", 0)],
        "global": [3],
        "do_mask": [[1, 1, 0], [0, 0, 1]],
    }
)
AFTER = NEW.compile().encode(
    {
        "unit": [({"wet"}, 5), ({"wet", "hot"}, 7)],
        "buff": [(Buff.SPEED, 1), (Buff.SHIELD, 0)],
        "global": [3],
        "order_mask": [[1, 1], [0, 1]],
    }
)
ACTIONS = {"do": [1, 2], "aim": [0, 3]}


def listed(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize("copy", [lambda spec: spec, lambda spec: es.Spec.from_json(spec.to_json())])
def test_everything_follows_its_new_name(copy):
    convert = pickle.loads(pickle.dumps(es.Conversion(OLD, copy(NEW))))
    assert tree.difference(convert.observations(BEFORE), AFTER) is None
    assert listed(convert.actions(ACTIONS, BEFORE)) == {"order": [0, 1], "aim": [0, 4]}


def test_what_a_checkpoint_asks():
    names = Renaming(OLD, NEW)
    assert (names.entities["mob"], names.features["mob"]["health"], names.actions["do"]) == ("unit", "hp", "order")
    assert (names.labels("buff", "kind").tolist(), names.choices("do").tolist()) == ([1, 0, 0], [1, 0, 1])


def test_a_dataset_follows_with_its_ids_and_probabilities(tmp_path):
    extras = {"probabilities": {"do": [[0.5, 0.25, 0.25], [0, 0, 1]], "aim": np.eye(4)[[0, 3]]}, "value": 2}
    with es.Writer(tmp_path / "old", entity_spec=OLD) as writer:
        ids = [{"mob": ["a", "b"]}] * 2
        writer.add_episode([BEFORE] * 2, [ACTIONS], [1], terminated=True, ids=ids, extras=[extras])
    data = es.open_dataset(tmp_path / "old", spec=NEW)
    for episode in (data[0], data.save(tmp_path / "new")[0], es.open_dataset(tmp_path / "new", spec=NEW)[0]):
        assert tree.difference(tree.take(episode.observations, 0), AFTER) is None
        assert list(episode.ids) == [{"unit": ["a", "b"]}] * 2
        assert episode.extras[0]["value"] == 2
        expected = {"order": [[0.25, 0.75], [0, 1]], "aim": np.eye(6)[[0, 4]].tolist()}
        assert listed(episode.extras[0]["probabilities"]) == expected
    for sampler in (data, data.load()):
        assert listed(sampler.sample(1).extras[0]["probabilities"]) == expected


@pytest.mark.parametrize("rows", [[[1, 0], [0, 1]], [[1, 0], [9, 9], [0, 1], [9, 9]]], ids=["actors", "slots"])
def test_probabilities_follow_their_actors_and_leave_with_their_action(rows):
    entities = {"a": es.Entity(max_count=2), "b": es.Entity(max_count=2)}
    old = es.Spec(entities, actions={"go": es.Choice(2, actors=["a", "b"]), "gone": es.Choice(2)})
    new = es.Spec(entities, actions={"go": es.Choice(3, actors=["b", "a"])})
    convert = es.Conversion(old, new, drop=["gone"])
    tables = {"go": np.array(rows), "gone": np.ones(2), "own": np.ones(1)}
    assert listed(convert.probabilities(tables, {"a": 1, "b": 1})) == {"own": [1], "go": [[0, 1, 0], [1, 0, 0]]}
    assert es.Conversion(old, old).keeps_probabilities


def one(*features, **options):
    return es.Spec({"e": es.Entity(*features)}, **options)


def converted(old, new, row, **options):
    return es.Conversion(old, new, **options).observations(old.compile().encode({"e": [row]}))["e"][0].tolist()


def test_data_that_was_made_under_the_new_names_is_not_renamed_again():
    swapped = one("a", "b", renamed={"e.a": "b", "e.b": "a"})
    assert converted(one("a", "b"), swapped, (1, 2)) == [2, 1]
    assert converted(swapped, swapped.replace(dtype=np.float64), (1, 2)) == [1, 2]


def test_an_old_name_can_be_used_again_and_a_displaced_feature_must_be_dropped():
    assert converted(one("hp"), one(es.Scalar("hp", default=9), "health", renamed={"e.hp": "health"}), (1,)) == [9, 1]
    old, new = one("a", "b"), one("b", renamed={"e.a": "b"})
    with pytest.raises(es.SpecError, match=r"lacks e\.b"):
        es.Conversion(old, new)
    assert converted(old, new, (1, 2), drop=lost_paths(old, new)) == [1]


def test_names_may_hold_dots_and_labels_may_be_numbers():
    old, new = one("pos.x", es.Categorical("a=b", 3)), one("x", es.Categorical("a=b", 2))
    assert converted(old, new.replace(renamed={"e.pos.x": "x", "e.a=b=2": 0}), (4, 2)) == [4, 1, 0]


def test_the_remedy_for_a_new_name_is_renamed():
    with pytest.raises(es.SpecError, match=re.escape("renamed={'e.health': 'hp'}")):
        es.Conversion(one("x", "health"), one("x", "hp"))
    with pytest.raises(es.SpecError, match="if it had another name, say so in renamed="):
        es.Conversion(one("x", "health"), one("x", "hp"), drop=["e.health"])


def test_choices_that_become_one_must_lead_to_the_same_actions():
    old = OLD.replace(actions={**OLD.actions, "aim": es.Select(actors="mob", targets="mob", when={"do": "walk"})})
    with pytest.raises(es.SpecError, match="other entries would count"):
        es.Conversion(old, NEW)


@pytest.mark.parametrize("renamed", [{"mob": "unti"}, {"mob.health": "hp"}, {"unit.health": "unit.hp"}, {"aim=a": "b"}])
def test_a_new_name_must_be_in_the_spec(renamed):
    with pytest.raises(es.SpecError, match="the spec has no such name there"):
        NEW.replace(renamed=renamed)


def test_a_filter_keeps_the_names_of_what_it_keeps():
    kept = Filter(NEW, {"unit": ["hp"], "buff": []}).spec.renamed
    assert list(kept) == ["do", "do=walk", "mob", "mob.health", "order=run"]


@pytest.mark.slow
@half_the_examples
@given(spec=testing.specs(max_features=3), data=st.data())
def test_renaming_changes_no_value(spec, data):
    counts = {name: (0, min(entity.max_count or 3, 3)) for name, entity in spec.entities.items()}
    batch = data.draw(testing.batches(spec, counts=counts, playable=True, max_size=2))
    actions, convert = data.draw(testing.actions(spec, batch)), es.Conversion(spec, with_rotated_names(spec))
    assert tree.difference(tuple(convert.observations(batch).values()), tuple(batch.values())) is None
    assert tree.difference(tuple(convert.actions(actions, batch).values()), tuple(actions.values())) is None
