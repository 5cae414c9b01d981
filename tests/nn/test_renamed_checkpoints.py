"""A checkpoint follows `renamed` as a dataset does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing
from tests.laws.growth import with_rotated_names

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402


def trained(spec, **options):
    """Parts that start at zero would hide weights that went astray."""
    torch.manual_seed(0)
    policy = EntityPolicy(spec, width=8, heads=2, **options)
    for weights in policy.parameters():
        weights.data.add_(torch.randn_like(weights) * 0.2)
    return policy.for_spec(spec)


def assert_acts_alike(old, new, batch, drop=()):
    convert, before = es.Conversion(old.spec, new.spec, drop=drop), old(batch)
    after = new(convert.observations(batch), convert.actions(before.actions, batch))
    torch.testing.assert_close((after.log_prob, after.value), (before.log_prob, before.value), rtol=1e-3, atol=1e-3)


def is_small(spec):
    return all(len(slot.categories or ()) <= 1000 for rows in spec.layout.rows.values() for slot in rows.slots)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 2)
@given(spec=testing.specs(max_features=3, dtypes=["float32"]).filter(is_small), data=st.data())
def test_new_names_change_no_output(spec, data):
    counts = {name: (0, min(entity.max_count or 3, 3)) for name, entity in spec.entities.items()}
    batch = data.draw(testing.batches(spec, counts=counts, playable=True, min_size=1, max_size=2))
    policy = trained(spec, position=())
    assert_acts_alike(policy, policy.for_spec(with_rotated_names(spec)), batch)


def game(unit="mob", x="x", kinds=("a", "b"), order="do", choices=("hit", "walk"), more=("junk",), **options):
    features = es.Scalar(x, 0, 7), es.Scalar("y", 0, 3), es.Angle("heading"), es.Categorical("kind", kinds)
    return es.Spec(
        {
            "base": es.Entity(x, "y", max_count=1),
            unit: es.Entity(*features, es.Ref("aim", ["base", unit]), *more, max_count=3),
        },
        globals=[es.Grid("ore", (4, 8), scale="log", axes=("y", "x"))],
        actions={"pick": es.Select(targets=unit), order: es.Choice(choices, actors=unit, when={"pick": unit})},
        **options,
    )


def test_a_checkpoint_follows_every_kind_of_name_and_takes_drop(tmp_path):
    renamed = {"mob": "unit", "mob.x": "east", "base.x": "east", "mob.kind=a": "A", "do": "order", "do=walk": "go"}
    new = game("unit", "east", ("b", "A"), "order", ("go", "hit"), (), position=("east", "y"), renamed=renamed)
    policy = trained(game())
    policy.save(tmp_path)
    with pytest.raises(es.SpecError, match=r"drop=\['mob.junk'\]"):
        EntityPolicy.load(tmp_path, new)
    units = [(1, 2, 0.5, "a", ("base", 0), 0), (2, 2, 4, "b", ("mob", 0), 0)]
    raw = {"base": [(3, 1)], "mob": units, "global": [torch.rand(4, 8).numpy() * 99]}
    loaded = EntityPolicy.load(tmp_path, new, drop=["mob.junk"])
    assert_acts_alike(policy, loaded, game().compile().encode_batch([raw] * 8), ["mob.junk"])


@pytest.mark.parametrize(
    ("options", "feature", "message"),
    [
        ({"hide": "fog"}, "fog", "the same name in every entity"),
        ({"position": ("x", "y")}, "x", "the same name in every entity"),
        ({}, "x", "no longer be the position of 'unit'"),
    ],
)
def test_a_new_name_in_one_entity_never_unhides_or_unplaces_rows(options, feature, message):
    def entity(x="x", fog="fog"):
        return es.Entity(x, "y", es.Flag(fog))

    old = es.Spec({"unit": entity(), "enemy": entity()}, actions={"go": es.Choice(3, actors="unit")})
    entities = {"unit": entity(**{feature: "other"}), "enemy": entity()}
    new = es.Spec(entities, actions=old.actions, renamed={f"unit.{feature}": "other"})
    with pytest.raises(es.SpecError, match=message):
        EntityPolicy(old, **options).for_spec(new)


def test_an_option_does_not_follow_a_feature_that_merely_shares_its_name():
    def spec(weather, **renamed):
        return es.Spec({"unit": es.Entity(es.Flag("fog"))}, globals=[weather], actions={"go": es.Choice(3)}, **renamed)

    policy = EntityPolicy(spec("fog"), hide="fog").for_spec(spec("mist", renamed={"global.fog": "mist"}))
    assert policy.network.hiding == {"unit": 0}
