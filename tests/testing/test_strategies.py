"""The strategies reach their edges, shrink to the least, obey their options and refuse the impossible."""

import enum
import itertools
import math
import subprocess
import sys
from random import Random

import hypothesis
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec import testing
from entityspec.testing.strategies.invalid import RULES
from tests.encoding import rts

Color = enum.Enum("Color", "RED GREEN BLUE")

FOOD = es.Entity(
    es.Scalar("x", -3, 9, integer=True), es.Scalar("y", 0.5, 2.5), es.Categorical("color", 4), max_count=2000
)
UNIT = es.Entity(es.Vector("velocity", 2, -1, 1), es.Flag("selected"), max_count=4)
SPEC = es.Spec(
    {"food": FOOD, "unit": UNIT},
    globals=["step"],
    actions={
        "move": es.Choice(["up", "down", "wait"], actors="unit", masked=True),
        "eat": es.Select(actors="unit", targets=["food"]),
        "thrust": es.Continuous(2, -1, 0.5, actors="unit"),
        "order": es.Choice(Color),
    },
)
ENCODER = SPEC.compile()
LEAST_FOOD, LEAST_UNIT = (0, 1.0, 0), ([0.0, 0.0], False)
CROWD = ENCODER.encode(
    {"food": [LEAST_FOOD] * 3, "unit": [LEAST_UNIT] * 2, "global": [0], "move_mask": [[0, 1, 1], [1, 0, 0]]}
)


def smallest(strategy, condition=lambda value: True, seed=0):
    options = settings(max_examples=500, phases=[Phase.generate, Phase.shrink])
    return hypothesis.find(strategy, condition, settings=options, random=Random(seed))


def reaches(strategy, condition, within=100):
    """By default, within the examples of one ordinary test."""
    options = settings(max_examples=within, phases=[Phase.generate])
    return condition(hypothesis.find(strategy, condition, settings=options, random=Random(0)))


@pytest.mark.parametrize(
    ("feature", "dtype", "edges"),
    [
        (es.Scalar("x", 0.1, 100), "float32", [0.1, 100]),
        (es.Scalar("x", -5, 70_000, integer=True), "float32", [-5, 70_000]),
        ("x", "float16", [-65504, 65504]),
        ("x", "float32", [float(np.finfo("f4").min), float(np.finfo("f4").max)]),
        ("x", "float64", [-sys.float_info.max, sys.float_info.max]),
        (es.Scalar("x", integer=True), "float32", [-(2**24), 2**24]),
        (es.Scalar("x", integer=True), "int8", [-128, 127]),
        (es.Scalar("x", integer=True), "uint64", [0, 2**64 - 1]),
        (es.Flag("on"), "float32", [False, True]),
        (es.Categorical("item", 50_000, encoding="index"), "float16", [0, 49_999]),
        (es.Categorical("kind", ["worker", None]), "float32", ["worker", None]),
        (es.Categorical("color", Color), "float32", [Color.RED, Color.BLUE]),
    ],
)
def test_values_reach_their_edges(feature, dtype, edges):
    for edge in edges:
        assert reaches(testing.values(feature, dtype=dtype), lambda value, edge=edge: value == edge, 300)


def test_only_a_clipped_feature_gets_values_past_its_bounds():
    clipped = testing.values(es.Scalar("x", 0, 1, clip=True))
    assert reaches(clipped, lambda value: value > 1)
    assert reaches(clipped, lambda value: value < 0)
    with pytest.raises(hypothesis.errors.NoSuchExample):
        reaches(testing.values(es.Scalar("x", 0, 1)), lambda value: not 0 <= value <= 1, 300)


def test_values_shrink_to_the_least():
    assert smallest(testing.values(es.Scalar("x", 0, 1000, integer=True)), lambda value: value > 700) == 701
    assert smallest(testing.values(es.Vector("grid", (2, 30)))) == [[0.0] * 30] * 2
    assert smallest(testing.values(es.Categorical("color", Color))) is Color.RED


@pytest.mark.parametrize(
    "edge",
    [
        lambda observation: not len(observation["food"]),
        lambda observation: len(observation["food"]) == 2000,
        lambda observation: len(observation["unit"]) == 4,
        lambda observation: 16 < len(observation["food"]) < 2000,
        lambda observation: (observation["food"][:, 0] == -3).any(),
        lambda observation: (observation["food"][:, 1] == 2.5).any(),
        lambda observation: observation["food"][:, -1].any(),
        lambda observation: not observation["move_mask"].any(1).all(),
        lambda observation: observation["move_mask"].all(1).any(),
    ],
)
def test_observations_reach_their_edges(edge):
    assert reaches(testing.observations(SPEC), edge)


def test_a_wide_mask_is_reached_with_nothing_legal():
    spec = es.Spec({}, globals=["step"], actions={"pick": es.Choice(500, masked=True)})
    assert reaches(testing.observations(spec), lambda observation: not observation["pick_mask"].any())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize(("types", "features"), [(1, 1000), (50, 30)])
def test_large_specs_pass_the_health_checks(types, features):
    entity = es.Entity(*(es.Scalar(f"f{number}", 1, 2 + number) for number in range(features)), max_count=5)
    spec = es.Spec({f"type{number}": entity for number in range(types)})
    space = es.observation_space(spec)

    @settings(max_examples=10)
    @given(testing.batches(spec, min_size=4, counts=dict.fromkeys(spec.entities, 2)))
    def check(batch):
        assert space.contains({key: rows[3] for key, rows in batch.items()})

    check()
    last = testing.entities(entity, min_count=1, features={"f0": st.just(2)})
    assert reaches(last, lambda rows: rows[0][0] == 2 and rows[0][-1] > 1)


def test_rows_shrink_to_one_minimal_row():
    assert smallest(testing.entities(FOOD)) == []
    assert smallest(testing.entities(FOOD), len) == [LEAST_FOOD]
    assert smallest(testing.entities(FOOD), lambda rows: any(x > 4 and c == 3 for x, _, c in rows)) == [(5, 1.0, 3)]
    assert smallest(testing.entities(FOOD), lambda rows: len(rows) >= 300) == [LEAST_FOOD] * 300


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_wide_rows_shrink_to_one_row_too(seed):
    wide = es.Entity(*(es.Scalar(f"f{number}", 0, 50, integer=True) for number in range(10)))
    rows = smallest(testing.entities(wide), lambda rows: any(row[3] > 40 and row[8] > 20 for row in rows), seed)
    assert rows == [(0, 0, 0, 41, 0, 0, 0, 0, 21, 0)]


def test_observations_shrink_to_one_minimal_row():
    raw = smallest(testing.raw_observations(SPEC), lambda raw: not raw["move_mask"][:, 1].all())
    assert raw.pop("move_mask").tolist() == [[True, False, True]]
    assert raw == {"food": [], "unit": [LEAST_UNIT], "global": (0.0,)}


def test_batches_shrink_to_one_minimal_row():
    assert len(smallest(testing.batches(SPEC))["food"]) == 0
    batch = smallest(testing.batches(SPEC, max_size=3), lambda batch: batch["food"].values[:, -1].any())
    assert [rows.tolist() for rows in batch["food"]] == [[[0, 1, 0, 0, 0, 1]]]


@given(
    testing.batches(
        SPEC,
        min_size=6,
        max_size=7,
        counts={"food": st.sampled_from([1, 40]), "unit": (2, 3)},
        features={"food": {"color": st.just(2)}, "global": {"step": st.integers(5, 6)}},
    )
)
def test_counts_and_features_can_be_overridden(batch):
    assert len(batch["food"]) in (6, 7)
    assert set(batch["food"].lengths) <= {1, 40}
    assert set(batch["unit"].lengths) <= {2, 3}
    assert (batch["food"].values[:, 4] == 1).all()
    assert set(batch["global"].ravel()) <= {5, 6}


@given(testing.observations(SPEC, counts={"unit": 3}, playable=True))
def test_playable_observations_leave_each_actor_a_choice(observation):
    assert len(observation["unit"]) == 3
    assert len(observation["food"])
    assert observation["move_mask"].any(1).all()


def test_actions_shrink_to_the_first_legal_choice():
    least = {name: value.tolist() for name, value in smallest(testing.actions(SPEC, CROWD)).items()}
    assert least == {"move": [1, 0], "eat": [0, 0], "thrust": [[0, 0], [0, 0]], "order": 0}


@pytest.mark.parametrize(
    "edge",
    [
        lambda action: action["move"][0] == 2,
        lambda action: action["eat"].tolist() == [2, 1],
        lambda action: action["thrust"].min() == -1,
        lambda action: action["thrust"].max() == 0.5,
        lambda action: action["order"] == 2,
    ],
)
def test_actions_reach_their_edges(edge):
    assert reaches(testing.actions(SPEC, CROWD), edge)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=15)
@given(data=st.data())
def test_each_rule_can_be_broken(rule, data):
    invalid = data.draw(testing.invalid_observations(rts.SPEC, rules=[rule]))
    assert invalid.rule == rule
    with pytest.raises(es.EncodeError) as refusal:
        rts.SPEC.compile().encode(invalid.raw)
    assert invalid.place in str(refusal.value)


def test_a_bad_cell_is_named():
    invalid = smallest(testing.invalid_observations(rts.SPEC, rules=["unknown category"]), lambda x: "1,2" in x.place)
    assert (invalid.place, invalid.raw["global"][0][1]) == ("global.terrain[1,2]", ["grass", "grass", 0])


def test_each_element_keeps_to_its_own_bounds():
    vector = es.Vector("v", 2, [0, 10], [5, 20], integer=True)
    assert smallest(testing.values(vector)) == [0, 10]
    assert reaches(testing.values(vector), lambda value: value == [5, 20], 300)
    invalid = testing.invalid_observations(es.Spec({}, globals=[vector]), rules=["out of bounds"])
    assert reaches(invalid, lambda each: each.place == "global.v[0]" and each.raw["global"][0][0] == 6)
    assert reaches(invalid, lambda each: each.place == "global.v[1]" and each.raw["global"][0][1] == 9)


@pytest.mark.parametrize(
    "edge",
    [
        lambda observation: (observation["unit_holding"] == -1).any(),
        lambda observation: (observation["unit_holding"] == 2).any(),
        lambda observation: set(observation["unit"][:, 2]) == {0, 1},
        lambda observation: observation["unit"][:, 4:6].all(1).any(),
        lambda observation: (observation["global_pixels"] == 255).any(),
        lambda observation: not observation["order_mask"].any(1).all(),
    ],
)
def test_playable_observations_reach_the_edges_of_the_richer_kinds(edge):
    assert reaches(testing.observations(rts.SPEC, playable=True), edge)


@given(testing.raw_observations(rts.SPEC, ids=True))
def test_with_ids_references_give_them(raw):
    rows = rts.SPEC.compile().encode(raw)["unit_holding"]
    assert [row[-1] for row in raw["unit"].rows] == [None if row < 0 else raw["item"].ids[row] for row in rows]


@given(testing.invalid_observations(SPEC, rules=RULES[:7]))
def test_one_row_alone_is_invalid(invalid):
    name, _, rest = invalid.place.partition("[" if not invalid.place.startswith("global") else ".")
    mended = dict(invalid.raw)
    if name == "global":
        mended[name] = (0,)
    else:
        mended[name] = list(mended[name])
        mended[name][int(rest.partition("]")[0])] = LEAST_FOOD if name == "food" else LEAST_UNIT
    assert es.observation_space(SPEC).contains(ENCODER.encode(mended))


def test_invalid_observations_shrink_to_the_nearest_misfit():
    invalid = smallest(testing.invalid_observations(SPEC))
    assert (invalid.rule, invalid.place, invalid.raw["food"]) == ("out of bounds", "food[0].x", [(10, 1.0, 0)])


@pytest.mark.parametrize("kind", [type(None), bool, int, float, str, bytes, list, tuple, dict, np.ndarray, np.generic])
def test_infos_hold_every_kind_of_plain_data(kind):
    assert reaches(testing.infos(), lambda info: any(isinstance(value, kind) for value in info.values()), 300)


@pytest.mark.slow
def test_infos_and_episodes_shrink_to_the_least():
    assert smallest(testing.infos()) == {}
    episode = smallest(testing.episodes(SPEC), lambda episode: "b" in episode.infos[-1])
    assert (len(episode), episode.seed, episode.rewards, episode.infos[-1]) == (1, 0, [0], {"b": None})
    assert [raw["food"] + raw["unit"] for raw in episode.raw_observations] == [[], []]


@settings(max_examples=15)
@given(testing.episodes(SPEC, min_steps=2, max_steps=20, counts={"food": (0, 3)}, infos=st.just({"a": 1})))
def test_an_episode_plays_back(episode):
    assert 2 <= len(episode) <= 20
    env = episode.make_env()
    assert env.reset()[0]["food"].tolist() == episode.observations[0]["food"].tolist()
    for step, action in enumerate(episode.actions, 1):
        observation, *rest = env.step(action)
        last = step == len(episode)
        assert observation["unit"].tolist() == episode.observations[step]["unit"].tolist()
        assert rest == [episode.rewards[step - 1], last and episode.terminated, last and episode.truncated, {"a": 1}]
    with pytest.raises(es.ActionError, match="call reset"):
        env.step(es.sample_actions(SPEC, observation))


def test_specs_shrink_to_one_scalar():
    assert smallest(testing.specs()) == es.Spec({"unit": es.Entity("x", max_count=3)})


FEATURE_OPTIONS = ("integer", "normalize", "clip", "optional")


@pytest.mark.slow
def test_specs_have_every_kind_of_part():
    seen = set()

    @settings(max_examples=300, derandomize=True)
    @given(testing.specs())
    def collect(spec):
        seen.update([spec.dtype.name, *map(type, spec.actions.values())], ["only globals"] * (not spec.entities))
        for entity in spec.entities.values():
            seen.update(["no cap"] * (entity.max_count is None), ["no features"] * (not entity.features))
            for feature in entity.features:
                seen.update([type(feature), getattr(feature, "encoding", None)])
                seen.update(option for option in FEATURE_OPTIONS if getattr(feature, option, False))
                seen.update(["default"] * ("default=" in repr(feature)))
                seen.update(["many bounds"] * isinstance(getattr(feature, "low", None), tuple))
        for action in spec.actions.values():
            seen.update((type(action), option) for option in ("when", "can_idle", "clip") if getattr(action, option, 0))
            seen.add((type(action), type(action.actors)))

    collect()
    assert seen >= {es.Scalar, es.Vector, es.Flag, es.Categorical, es.Choice, es.Select, es.Continuous}
    assert seen >= {"float16", "float64", "int8", "uint64", "index", "integer", "normalize", "clip"}
    assert seen >= {"only globals", "no cap", "no features"}
    assert seen >= {es.Grid, es.Tags, es.Ref, "optional", "default", "many bounds"}
    assert seen >= {(es.Choice, "can_idle"), (es.Select, "can_idle"), (es.Continuous, "clip")}
    assert seen >= set(itertools.product([es.Choice, es.Select, es.Continuous], ["when", str, tuple, type(None)]))


@given(testing.specs(dtypes=[np.int8], max_entities=9, max_features=1, max_actions=0, capped=True))
def test_specs_obey_their_options(spec):
    assert (spec.dtype, dict(spec.actions)) == (np.int8, {})
    assert all(entity.max_count and len(entity.features) <= 1 for entity in spec.entities.values())


def test_a_failing_spec_is_printed_as_its_declaration():
    @settings(phases=[Phase.generate])  # the first is the simplest; where shrinking ends is up to chance
    @given(testing.specs())
    def fails(spec):
        raise ValueError

    with pytest.raises(ValueError, match=r"spec=Spec\(\{'unit': Entity\(Scalar\('x'\), max_count=3\)\}"):
        fails()


STUCK = CROWD | {"move_mask": np.zeros((2, 3), bool)}
CARRIED = es.Spec({"item": es.Entity()}, globals=[es.Ref("held", "item")])
IMPOSSIBLE = [
    (lambda: testing.values(3), "feature = 3"),
    (lambda: testing.values(es.Scalar("x", 0, 70_000), dtype="float16"), "float16 holds"),
    (lambda: testing.entities(SPEC), "expected an Entity"),
    (lambda: testing.entities(UNIT, min_count=5), r"= 5: expected an integer in 0\.\.4"),
    (lambda: testing.entities(UNIT, min_count=3, max_count=2), r"= 2: expected an integer in 3\.\.4"),
    (lambda: testing.entities(UNIT, features={"selcted": st.just(1)}), "did you mean 'selected'"),
    (lambda: testing.entities(UNIT, features={"selected": True}), r"st\.just"),
    (lambda: testing.observations(ENCODER), "expected a Spec"),
    (lambda: testing.observations(SPEC, counts={"fod": 1}), "did you mean 'food'"),
    (lambda: testing.observations(SPEC, counts={"food": 1.5}), "expected an integer"),
    (lambda: testing.observations(SPEC, counts={"food": (1, 2, 3)}), "a count, a pair or a strategy"),
    (lambda: testing.observations(SPEC, counts={"unit": st.just(5)}), r"in 0\.\.4"),
    (lambda: testing.observations(SPEC, counts={"unit": 1, "food": 0}, playable=True), "leaves 'eat' no target"),
    (lambda: testing.observations(SPEC, features={"global": {"step": st.just(math.nan)}}), "global.step = nan"),
    (lambda: testing.observations(CARRIED, counts={"item": 0}), "leaves a Ref nothing to point at"),
    (lambda: testing.batches(SPEC, min_size=2, max_size=1), "max_size = 1"),
    (lambda: testing.actions(SPEC, STUCK), r"playable=True\): unit\[0\] has no legal choice for 'move'"),
    (lambda: testing.actions(SPEC, {"food": []}), "lacks the key"),
    (lambda: testing.invalid_observations(SPEC, rules=["not finit"]), "did you mean 'not finite'"),
    (lambda: testing.invalid_observations(es.Spec({"a": UNIT}), rules=["mask shape"]), "has none of them"),
    (lambda: testing.infos(max_depth=-1), "max_depth"),
    (lambda: testing.episodes(SPEC, min_steps=0), "min_steps = 0"),
    (lambda: testing.specs(dtypes=[]), "dtypes is empty"),
    (lambda: testing.specs(dtypes=[bool]), "expected float16"),
]


@pytest.mark.parametrize(("make", "message"), IMPOSSIBLE)
def test_the_impossible_is_an_invalid_argument(make, message):
    with pytest.raises(InvalidArgument, match=message):
        smallest(make())


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_without_hypothesis_names_the_extra():
    result = run("import sys; sys.modules['hypothesis'] = None; from entityspec.testing import check_env")
    assert "ModuleNotFoundError: hypothesis is not installed" in result.stderr
    assert "'testing' extra" in result.stderr


def test_the_core_never_imports_hypothesis():
    assert run("import sys; from entityspec import *; print('hypothesis' in sys.modules)").stdout == "False\n"
