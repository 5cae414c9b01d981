"""Version 3 of a spec's JSON: its golden file, and which specs need it."""

from pathlib import Path

import pytest

import entityspec as es


def version_3():
    unit = es.Entity(
        "east",
        "north",
        es.Angle("heading", 360, default=90),
        es.Scalar("gold", 0, 1e9, scale="log", normalize=True),
        es.Vector("stock", 2, scale="log", optional=True),
        es.Categorical("buff", ["speed", "shield"]),
        es.Ref("target", ["tower", "unit"], optional=True),
        max_count=4,
    )
    return es.Spec(
        {"unit": unit, "tower": es.Entity(es.Angle("aim"), max_count=2)},
        globals=[
            es.Grid("ore", (4, 8), scale="log", axes=("-y", "x"), origin=(-4, 0), cell_size=0.5),
            es.Grid("photo", (2, 2), axes=()),
        ],
        actions={"pick": es.Select(targets="unit"), "order": es.Choice(3, actors="unit", when={"pick": "unit"})},
        position=("east", "north"),
        renamed={"mob": "unit", "mob.money": "gold", "mob.buff=haste": "speed", "order=3": 0},
    )


def test_version_3_json_opens():
    assert es.Spec.from_json((Path(__file__).parent / "version_3.json").read_bytes()) == version_3()


def spec_with(*features, **options):
    return es.Spec({"e": es.Entity("x", "y", max_count=1)}, globals=features, **options)


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        (spec_with(es.Scalar("a", scale="linear"), renamed={}), 1),
        (spec_with(es.Grid("a", (2, 2)), es.Ref("b", "e")), 2),
        (spec_with(es.Angle("a")), 3),
        (spec_with(es.Scalar("a", scale="log")), 3),
        (spec_with(es.Ref("a", ["e"])), 3),
        (spec_with(es.Grid("a", (2, 2), axes=())), 3),
        (spec_with(position=()), 3),
        (spec_with(renamed={"f": "e"}), 3),
    ],
)
def test_a_spec_is_written_in_the_earliest_version_that_holds_it(spec, version):
    assert (spec.to_dict()["version"], es.Spec.from_json(spec.to_json())) == (version, spec)
    assert version == 3 or "scale" not in spec.to_json()
