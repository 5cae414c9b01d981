"""Each law of `check_spec` fails when the code that it is about is made to go wrong."""

import gymnasium
import numpy as np
import pytest
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec.testing import CheckFailure, check_spec, laws
from entityspec.testing.laws import LAWS

SPEC = es.Spec(
    {"food": es.Entity("x", es.Scalar("y", 0, 10, normalize=True), es.Categorical("color", 3), max_count=3)},
    actions={"move": es.Choice(3, actors="food", masked=True)},
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["BestOfMany", "Courier", "MultiSnake", "Minefield", "Skirmish", "Swarm", "TreasureHunt"]
)
def test_the_sample_specs_pass(name):
    check_spec(gymnasium.make(f"entityspec_envs:{name}-v0").get_wrapper_attr("entity_spec"), max_examples=5, seed=0)


def with_food(change):
    return lambda result: result | {"food": change(result["food"])}


def reversed_rows(rows):
    return es.Ragged(rows.values[::-1], rows.offsets) if isinstance(rows, es.Ragged) else rows


def shifted_y(columns):
    return columns | {"y": columns["y"] + 1e-4}


def wrong_way_round(rows):
    return [tuple(row.values()) if type(row) is dict else row for row in rows] if type(rows) is list else rows


def changing_result(change):
    return lambda original: lambda *arguments, **keywords: change(original(*arguments, **keywords))


def lenient(encode):
    def encode_or_drop(self, raw):
        return encode(self, {key: value for key, value in raw.items() if key in self.fields})

    return encode_or_drop


SABOTAGE = {
    "serialization": (es.Spec, "to_json", changing_result(lambda text: text.replace("float32", "float64"))),
    "decoding": (es.Encoder, "decode", changing_result(with_food(shifted_y))),
    "spaces": (es.Encoder, "flatten", changing_result(lambda flat: flat * 2)),
    "forms": (es.Encoder, "encode", lambda old: lambda self, raw: old(self, with_food(wrong_way_round)(raw))),
    "batches": (es.Encoder, "encode_batch", changing_result(with_food(reversed_rows))),
    "padding": (es.Encoder, "unflatten", changing_result(with_food(reversed_rows))),
    "refusals": (es.Encoder, "encode", lenient),
    "sampling": (laws, "sample_actions", changing_result(lambda action: {"move": np.zeros_like(action["move"])})),
    "recording": (es.Recorder, "reset", lambda old: lambda self, seed: old(self, seed=seed % 2**16)),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("law", LAWS)
def test_a_broken_law_is_reported(law, monkeypatch):
    owner, name, sabotage = SABOTAGE[law]
    monkeypatch.setattr(owner, name, sabotage(getattr(owner, name)))
    with pytest.raises(CheckFailure, match=f"the check '{law}' failed") as raised:
        check_spec(SPEC, skip=LAWS.keys() - {law}, seed=0, max_examples=100)
    assert repr(raised.value.example) in str(raised.value)
    assert law == "forms" or raised.value.__cause__ is None
    monkeypatch.undo()
    assert LAWS[law].first_problem(SPEC, raised.value.example) is None


def test_bad_arguments_are_refused():
    with pytest.raises(InvalidArgument, match="expected a Spec"):
        check_spec(SPEC.compile())
    with pytest.raises(InvalidArgument, match="did you mean 'padding'"):
        check_spec(SPEC, skip=["pading"])
