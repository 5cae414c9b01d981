"""A `Writer` with `raw=True` stores what an env would have stored for the same game."""

import json
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree

SPEC = es.Spec(
    {"unit": es.Entity("x", max_count=3), "tower": es.Entity("x", max_count=2)},
    actions={
        "move": es.Choice(["wait", "left", (1, 2)], actors=["unit", "tower"]),
        "push": es.Continuous(2, -1, 1, actors="unit", when={"move": "left"}),
        "aim": es.Select(targets=["unit", "tower"], optional=True),
    },
)
RAW = {"unit": es.Rows([(0,), (1,)], ids=[7, 5]), "tower": es.Rows([(2,)], ids=[5])}
MOVE = {7: "left", ("unit", 5): "wait", ("tower", 5): (1, 2)}
ACTION = {"move": MOVE, "push": {7: [0.5, 1]}, "aim": ("tower", 5)}


def stored(folder, action):
    with es.Writer(folder, entity_spec=SPEC, raw=True) as writer:
        writer.begin(RAW).step(action, RAW, 1.0, terminated=True)
    (episode,) = es.open_dataset(folder)
    return episode


@pytest.mark.parametrize(
    "action",
    [
        ACTION,
        json.loads(json.dumps(ACTION | {"move": ["left", "wait", (1, 2)]})),
        {"aim": ["tower", np.int8(5)], "push": [np.array([0.5, 1]), None], "move": dict(reversed(MOVE.items()))},
    ],
    ids=["python", "json", "numpy"],
)
def test_labels_and_ids_become_numbers(tmp_path, action):
    episode = stored(tmp_path, action)
    assert episode.observations["unit"][1].tolist() == [[0], [1]]
    assert episode.ids[0] == {"unit": (7, 5), "tower": (5,)}
    assert episode.actions["move"][0].tolist() == [1, 0, 2]
    assert episode.actions["push"][0].tolist() == [[0.5, 1], [0, 0]]
    assert episode.actions["aim"].tolist() == [3]


def test_an_optional_select_that_is_left_out_has_no_target(tmp_path):
    assert stored(tmp_path, {"move": ["wait"] * 3}).actions["aim"].tolist() == [5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"move": {7: "left"}}, r"move\[\('unit', 5\)\] is missing"),
        ({"move": MOVE | {7: "lft"}}, r"move\[\('unit', 7\)\] = 'lft': expected one of"),
        ({"move": MOVE | {"7": "left"}}, "names the actor '7' twice"),
        ({"move": MOVE | {8: "left"}}, "an actor of move = 8: expected an id among"),
        ({"move": ["wait"]}, "expected the choices of 3 actors"),
        ({"push": {}}, r"push\[7\] is missing"),
        ({"push": {7: [0, 2]}}, "push"),
        ({"aim": 5}, r"aim = 5: expected an id that only one entity has \(give \(entity, id\)\)"),
        ({"aym": 5}, "did you mean 'aim'"),
    ],
)
def test_a_bad_action_is_named_and_the_steps_before_it_are_kept(tmp_path, change, message):
    with es.Writer(tmp_path, entity_spec=SPEC, raw=True) as writer:
        episode = writer.begin(RAW, id="m")
        episode.step(ACTION, RAW, 0.0)
        with pytest.raises(es.RecordingError, match=f"episode 'm', step 2: .*{message}"):
            episode.step(ACTION | change, RAW, 0.0)
        with pytest.raises(es.RecordingError, match=f"episode 'n', step 2: .*{message}"):
            writer.add_episode([RAW] * 3, [ACTION, ACTION | change], [0, 0], id="n")
    assert [(each.id, len(each)) for each in es.open_dataset(tmp_path)] == [("m", 1)]


def test_a_bad_observation_or_a_missing_spec_is_named(tmp_path):
    with pytest.raises(es.RecordingError, match="give entity_spec"):
        es.Writer(tmp_path, raw=True)
    with es.Writer(tmp_path, entity_spec=SPEC, raw=True) as writer, pytest.raises(es.RecordingError) as caught:
        writer.begin({"unit": [(np.nan,)]})
    assert "step 0: unit[0].x = nan" in str(caught.value)


class Replay(es.EntityEnv):
    """Shows one observation for ever, and keeps what `act` gets."""

    def __init__(self, spec, raw):
        super().__init__(spec)
        self.raw = raw

    def begin(self, options):
        return es.restart(self.raw)

    def act(self, actions):
        self.decided = actions
        return es.termination(0.0, self.raw)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_what_act_gets_is_stored_as_an_action_that_gives_the_same(drawn):
    spec = drawn.draw(testing.specs())
    episode = drawn.draw(testing.episodes(spec, min_steps=1, max_steps=1))
    env = Replay(spec, episode.raw_observations[0])
    first, _ = env.reset()
    env.step(episode.actions[0])
    decided = env.decided
    with tempfile.TemporaryDirectory() as folder:
        with es.Writer(folder, entity_spec=spec, raw=True) as writer:
            writer.add_episode([env.raw] * 2, [decided], [0.0], terminated=True)
        (back,) = es.open_dataset(folder)
        assert tree.difference(tree.take(back.observations, 0), first) is None
        env.reset()
        env.step(tree.take(back.actions, 0))
    assert repr(sorted(env.decided.items())) == repr(sorted(decided.items()))


def test_the_id_of_a_unit_that_is_gone_is_not_taken_for_a_row_of_another_entity(tmp_path):
    raw, move = RAW | {"tower": [(2,), (3,)]}, {"move": ["wait"] * 4}
    with es.Writer(tmp_path, entity_spec=SPEC, raw=True) as writer:
        writer.add_episode([raw] * 2, [move | {"aim": ("tower", 1)}], [0])
        with pytest.raises(es.RecordingError, match="aim = 1: expected an id among"):
            writer.add_episode([raw] * 2, [move | {"aim": 1}], [0])
    assert es.open_dataset(tmp_path)[0].actions["aim"].tolist() == [4]
