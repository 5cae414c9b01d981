"""Statistics count only real values, and agree with NumPy on those."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import tree
from entityspec.recording.reading import chunks
from entityspec.recording.reading.statistics import Distribution
from entityspec.spec.features.base import TableColumn
from tests.export import recordings
from tests.recording.helpers import TWO, record

SPEC = es.Spec(
    {
        "unit": es.Entity(
            es.Scalar("health", 0, 100, normalize=True),
            es.Scalar("kelvin", 250, 350, optional=True),
            es.Categorical("kind", ["ant", "bee"], optional=True),
            es.Ref("friend", "unit", optional=True),
            es.Grid("sight", (2, 2), optional=True),
            max_count=4,
        )
    },
    globals=[es.Vector("wind", 2, optional=True)],
    actions={"move": es.Choice(["stay", "go", "fly"], actors="unit", masked=True)},
)
STATES = [
    {"unit": [(50, 300, "bee", 1, np.full((2, 2), 7)), (100, None, None, None, None)], "global": [None]},
    {"unit": [(30, None, "bee", None, None)], "global": [(2, 4)]},
    {"unit": [(20, 310, None, None, None)], "global": [(4, 8)]},
]


class Game(es.EntityEnv):
    def view(self):
        return STATES[self.time] | {"move_mask": [[1, 1, 0]] * len(STATES[self.time]["unit"])}

    def begin(self, options):
        self.time = 0
        return es.restart(self.view())

    def act(self, actions):
        self.time += 1
        return (es.termination if self.time == 2 else es.transition)(1, self.view())


@pytest.fixture(scope="module", params=[None, es.PadEntities, es.FlattenEntities])
def data(request, tmp_path_factory):
    game, folder = Game(SPEC), tmp_path_factory.mktemp("game")
    with es.Recorder(request.param(game) if request.param else game, folder) as env:
        env.reset()
        for moves in ([1, 2], [1]):
            env.step(np.array([*moves, 0, 0, 0][:4]) if request.param else {"move": moves})
    return es.open_dataset(folder)


@pytest.mark.parametrize("in_parts", [False, True])
def test_stored_columns_leave_out_padding_and_absent_values(data, in_parts, monkeypatch):
    if in_parts:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    observations, actions, rewards = (data.load() if in_parts else data).statistics()
    unit = observations["unit"]
    assert unit.columns == ("health", "kelvin", "kelvin?", "kind=ant", "kind=bee", "kind?", "sight?")
    assert (unit.count, unit.present.tolist()) == (4, [4, 2, 4, 2, 2, 4, 4])
    assert unit.mean == pytest.approx([0.5, 305, 0.5, 0, 1, 0.5, 0.25])
    assert (unit.min[1], unit.std[1]) == (300, 5)
    assert (observations["unit_friend"].min, observations["unit_friend"].present) == (1, 1)
    assert observations["unit_sight"].mean.tolist() == [[7, 7], [7, 7]]
    assert observations["global"].mean[:2].tolist() == [3, 6]
    assert (actions["move"].count, actions["move"].min, rewards.count) == (3, 1, 2)


def test_features_have_their_names_units_and_labels(data):
    found = pickle.loads(pickle.dumps(data.statistics()))
    health, kelvin, wind = (found.features[name] for name in ("unit.health", "unit.kelvin", "global.wind"))
    assert (health.mean, health.max, health.quantile(0.5)) == pytest.approx((50, 100, 30))
    assert (kelvin.count, kelvin.absent, kelvin.mean) == (2, 2, 305)
    assert ([each.mean for each in wind.elements], wind.mean, wind.absent) == ([3, 6], 4.5, 1)
    assert found.features["unit.kind"].counts == {"bee": 2}
    assert (found.rows["unit"].min, found.rows["unit"].max) == (1, 2)
    assert (found.decisions["move"].counts, found.decisions["move"].illegal) == ({"go": 2, "fly": 1}, 1)


def test_selected_keys_give_what_the_whole_does(data):
    if data.form == "flat":
        data = es.open_dataset(data.path, spec=SPEC)
    found = data.select("unit_sight", "unit").statistics()
    assert list(found.observations) == ["unit_sight", "unit"]
    assert tree.difference(found.observations["unit"].mean, data.statistics().observations["unit"].mean) is None
    assert list(found.features) == ["unit.health", "unit.kelvin", "unit.kind", "unit.sight"]


def test_without_a_spec_values_are_named_by_their_place(tmp_path):
    data = record(gym.make("CartPole-v1"), tmp_path, 2)[0]
    found, angles = data.statistics(), np.concatenate([episode.observations[:, 2] for episode in data])
    assert found.features["observation"].elements[2].std == pytest.approx(angles.std())
    assert found.decisions["action"].count == data.total_steps


@pytest.mark.filterwarnings("error")
def test_nan_is_counted_apart_and_infinity_stays(tmp_path):
    with es.Writer(tmp_path, TWO, TWO) as writer:
        writer.add_episode([0, 0], [0], [np.inf])
    found = Distribution(TableColumn("x"))
    for part in ([np.nan, 1, np.inf], [np.nan], [np.inf, 3]):
        found.add(np.array(part))
    assert (found.count, found.nan, found.min, found.mean, found.quantile(0.5)) == (4, 2, 1, np.inf, 3)
    assert found.histogram()[0].tolist() == [1, 0, 1]
    assert es.open_dataset(tmp_path).statistics().rewards.mean == np.inf


@pytest.mark.parametrize("parts", [3, 100])
@pytest.mark.parametrize("rising", [False, True])
@pytest.mark.parametrize("name", ["far from zero", "heavy tail", "often zero"])
def test_quantiles_of_many_numbers_stay_within_their_stated_error(name, rising, parts):
    normal = np.random.default_rng(0).normal(size=300_000)
    values = {"far from zero": 1e9 + normal, "heavy tail": np.exp(5 * normal), "often zero": normal.clip(0)}[name]
    found, ordered, shares = Distribution(TableColumn("x")), np.sort(values), np.linspace(0, 1, 101)
    for part in np.split(ordered if rising else values, parts):
        found.add(part)
    assert (found.mean, found.std) == pytest.approx((values.mean(), values.std()), rel=1e-6)
    below, up_to = (ordered.searchsorted(found.quantile(shares), side) / len(values) for side in ("left", "right"))
    assert np.maximum(below - shares, shares - up_to).max() < 0.0015
    counts, edges = found.histogram(20)
    assert (edges[0], edges[-1], counts.sum()) == (values.min(), values.max(), len(values))
    assert abs(counts - np.histogram(values, edges)[0]).max() < 0.002 * len(values)
    assert len(found._values) <= 4096


def test_each_kind_says_what_its_columns_are(tmp_path):
    features = es.Angle("heading", 360, optional=True), es.Scalar("gold", 0, 1e9, scale="log"), es.Scalar("foe_row")
    foe = es.Ref("foe", ["me", "unit"], optional=True)
    spec = es.Spec({"me": es.Entity(max_count=1), "unit": es.Entity(*features, foe, max_count=2)})
    state = {"me": [()], "unit": [(90, 1e6, 7, ("unit", 1)), (None, 0, 7, None)]}
    with es.Writer(tmp_path, action_space=TWO, entity_spec=spec) as writer:
        writer.add_episode(spec.compile().encode_batch([state] * 2), [0], [0.0])
    found = es.open_dataset(tmp_path).statistics()
    means = [found.features[f"unit.{name}"].mean for name in ("heading", "gold", "foe_row", "foe_row_")]
    assert means == pytest.approx([90, 5e5, 7, 1], rel=1e-5)
    assert (found.features["unit.foe"].counts, found.observations["unit_foe"].mean) == ({"unit": 2}, 2)
    assert found.observations["unit"].mean[:2] == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 5)
@given(st.data())
def test_any_spec_has_statistics_and_no_drift_from_itself(tmp_path_factory, source):
    data = recordings.generated(tmp_path_factory.mktemp("generated"), source.draw)
    found = data.statistics()
    for name in data.entity_spec.entities:
        count = sum(len(episode.observations[name].values) for episode in data)
        assert found.observations[name].count == count == round(found.rows[name].mean * found.rows[name].count)
    drift = data.drift(data.load())
    assert {shift.distance for shift in drift.shifts} == {0}
    assert all(each._repr_html_() for each in (data.entity_spec, data, data[0], found, drift))
