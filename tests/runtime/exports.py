"""The exported policies that a release wrote, a game for one of them, and a Python that has few packages."""

import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from enum import Enum
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import entityspec as es

GOLDEN = Path(__file__).with_name("golden")
BATTLE, SNAKES, TOWERS = (GOLDEN / "1" / name for name in ("battle", "snakes", "towers"))


class Order(Enum):
    WAIT = 10
    FIRE = 20


@dataclass
class Thing:
    uid: str
    x: float
    y: float
    last: Order = Order.WAIT


PLACE = es.Scalar("x", -20.0, 20.0), es.Scalar("y", -20.0, 20.0)
SPEC = es.Spec(
    {
        "tower": es.Entity(*PLACE, es.Categorical("last", Order), max_count=3),
        "location": es.Entity(*PLACE, max_count=4),  # ONNX's own word for the path of an outside file
    },
    actions={
        "order": es.Choice(Order, actors="tower"),
        "aim": es.Select(actors="tower", targets="location", masked=True, can_idle=True, when={"order": Order.FIRE}),
    },
)
OBSERVER = es.Observer(
    SPEC, {"tower": es.From("towers", id="uid", masks={"aim": "in_range"}), "location": es.From("places", id="uid")}
)


@dataclass
class Tower(Thing):
    in_range: tuple[str, ...] = ("north", "east")


def state():
    places = [Thing("south", 0, -9), Thing("north", 1, 8), Thing("east", 7, 0)]
    return {"towers": [Tower("a", 1, 2), Tower("b", -3, 4, Order.FIRE, ("south",))], "places": places}


def python_with(folder, *whole, alone=()):
    """A function that runs a new environment's Python. It has entityspec, and only these installed distributions.

    Those in `whole` bring what they require, and those in `alone` do not.
    """
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "entityspec").symlink_to(Path(es.__file__).parent)
    names = [*whole]
    for name in names:
        needs = map(Requirement, metadata.requires(name) or [])
        names += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
    for distribution in map(metadata.distribution, {*names, *alone}):
        for top in {file.parts[0] for file in distribution.files} - {"..", *(each.name for each in packages.iterdir())}:
            (packages / top).symlink_to(distribution.locate_file(top))

    def run(*arguments, **options):
        done = subprocess.run([folder / "bin/python", "-I", *arguments], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
