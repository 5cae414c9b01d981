"""The JavaScript example builds Python's arrays from the manifest alone."""

import json
import re
import shutil
from itertools import count

import gymnasium as gym
import pytest
from hypothesis import HealthCheck, given, settings

import entityspec as es
import entityspec_envs  # noqa: F401
from entityspec import testing
from entityspec.cli.manifest import spec_of
from entityspec.manifest import manifest_of, write_manifest
from tests.manifest.kinds import SPEC
from tests.manifest.node import WEB, node

SAMPLE_ENVS = [name for name, each in gym.registry.items() if str(each.entry_point).startswith("entityspec_envs")]


def check(*folders):
    result = node("check.js", *folders)
    assert (result.returncode, result.stdout.count("cases pass")) == (0, len(folders)), result.stderr


def test_the_cases_of_every_sample_env_pass(tmp_path):
    assert len(SAMPLE_ENVS) >= 9
    for env_id in SAMPLE_ENVS:
        write_manifest(spec_of(env_id, {}), tmp_path / env_id)
    check(*tmp_path.iterdir())


def test_the_cases_of_every_kind_pass(tmp_path):
    for dtype in ("float16", "float32", "float64"):
        write_manifest(SPEC.replace(dtype=dtype), tmp_path / dtype, cases=100)
    check(*tmp_path.iterdir())


def has_wide_integers(folder):
    """Whether it has an integer, or a range of labels, that JavaScript's numbers cannot hold."""
    found = [int(first) + 1 for first in re.findall(r'"first": (\d+)', (folder / "manifest.json").read_text())]
    json.loads((folder / "cases.json").read_text(), parse_int=lambda text: found.append(int(text)))
    return any(float(each) != each for each in found)


@pytest.mark.slow
def test_the_cases_of_generated_specs_pass(tmp_path):
    numbers, folders = count(), []

    @settings(max_examples=3 * settings().max_examples, suppress_health_check=list(HealthCheck))
    @given(testing.specs())
    def write(spec):
        write_manifest(spec, folder := tmp_path / str(next(numbers)), cases=6)
        folders.extend([] if has_wide_integers(folder) else [folder])

    write()
    assert len(folders) > 0.6 * next(numbers)
    check(*folders)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("[(x - offset) / span]", "[Math.fround(Math.fround(x) - offset) / span]"),  # normalising in float32
        ("x = Math.min(Math.max(x, low), high);", ""),
        ("Math.sign(x) * Math.log1p(Math.abs(x))", "Math.log(Math.abs(x) + 1e-9)"),
        ("out[key][at] = -1", "out[key][at] = 0"),
        ("found[0].first + ", ""),
        ("feature.default", "null"),
        ("out[row * count + no_target] = 1", "out[row * count + no_target] = 0"),
        ("out.fill(padding,", "out.fill(0,"),
        ("return !picks_actor ||", "return true ||"),
        ("!action.mask ||", "true ||"),
    ],
)
def test_the_cases_catch_a_wrong_port(tmp_path, right, wrong):
    for name in ("check.js", "package.json"):
        shutil.copy(WEB / name, tmp_path)
    source = (WEB / "entityspec.js").read_text("utf-8")
    assert source.count(right) == 1
    (tmp_path / "entityspec.js").write_text(source.replace(right, wrong), "utf-8")
    write_manifest(SPEC, tmp_path)
    assert re.search("AssertionError|RangeError", node("check.js", ".", folder=tmp_path).stderr)


def test_what_python_refuses_is_refused_with_its_place():
    unit = es.Entity(es.Scalar("hp", 0, 9, integer=True), es.Categorical("side", ["red"]), max_count=1)
    spec = es.Spec({"unit": unit, "tag": es.Entity(es.Ref("of", "unit"))}, actions={"go": es.Choice(2, masked=True)})
    wrong = {
        "unit[0].hp = 10": {"unit": [[10, "red"]]},
        "unit[0].hp = 1.5": {"unit": [[1.5, "red"]]},
        'unit[0].hp = "1"': {"unit": [["1", "red"]]},
        "unit[0].hp = null": {"unit": [[None, "red"]]},
        "unit[0].hp = undefined": {"unit": [{"side": "red"}]},
        'unit[0].side = "blue"': {"unit": [[1, "blue"]]},
        "unit[0] = [1]": {"unit": [[1]]},
        "unit.length = 2": {"unit": [[1, "red"]] * 2},
        "tag[0].of = 0": {"tag": [[0]]},
        'a key = "units"': {"units": []},
        "go_mask = [1]": {"go_mask": [1]},
        "an element of go_mask = 2": {"go_mask": [1, 2]},
    }
    raws = [{"go_mask": [1, 1]} | raw for raw in wrong.values()]
    for raw in raws:
        with pytest.raises(es.EncodeError):
            spec.compile().encode(raw)
    program = """
        import { readFileSync } from "node:fs";
        import { Encoder } from "./entityspec.js";
        const [manifest, raws] = JSON.parse(readFileSync(0));
        for (const raw of raws) try { new Encoder(manifest).encode(raw); } catch (error) { console.log(error.message); }
    """
    result = node("--input-type=module", "-e", program, typed=json.dumps([manifest_of(spec), raws]))
    assert [line.partition(":")[0] for line in result.stdout.splitlines()] == list(wrong)
