"""The manifest and its test cases, in Python and on the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given

import entityspec as es
from entityspec import testing
from entityspec.cli import main
from entityspec.manifest import cases_of, manifest_of, raw_observation, read_manifest, write_manifest
from tests.manifest.kinds import SPEC

GOLDEN = Path(__file__).parent / "golden/1"


def rounded(text):
    """A logarithm's last bit may differ between machines."""
    return json.loads(text, parse_float=lambda number: f"{float(number):.14g}")


def test_version_1_stays_as_it_was_released():
    released = read_manifest(GOLDEN)
    spec = es.Spec.from_dict(released["spec"])
    assert spec == SPEC
    assert rounded(json.dumps(manifest_of(spec))) == rounded(json.dumps(released))
    for case in json.loads((GOLDEN / "cases.json").read_text())["cases"]:
        for key, array in spec.compile().encode(raw_observation(case)).items():
            np.testing.assert_allclose(array.ravel(), case["arrays"][key]["data"], atol=1e-7)


@pytest.mark.slow
@given(testing.specs())
def test_a_case_encodes_to_its_arrays_after_json(spec):
    manifest = manifest_of(spec)
    assert es.Spec.from_dict(manifest["spec"]) == spec
    for case in cases_of(spec, 4)["cases"]:
        arrays = spec.compile().encode(raw_observation(case))
        assert {key: {"shape": [*each.shape], "data": each.ravel().tolist()} for key, each in arrays.items()} == case[
            "arrays"
        ]
        assert {each["key"]: each["dtype"] for each in manifest["arrays"]} == {
            key: each.dtype.name for key, each in arrays.items()
        }


def test_cases_have_the_values_that_ports_get_wrong():
    cases = cases_of(SPEC)["cases"]
    units = [row for case in cases for row in case["observation"]["unit"]]
    assert {len(case["observation"]["unit"]) for case in cases} == {0, 1, 2, 3, 4}
    assert {"side" in row for row in units} == {True, False}
    assert {None, 0, 1e9} < {row["gold"] for row in units}
    assert {-90, 360} < {row["heading"] for row in units}
    assert {(-1, -6), (7.5, 5)} < {tuple(row["pos"]) for row in units}
    assert {type(row["target"]) for row in units} == {str, list}
    assert cases == cases_of(SPEC)["cases"] != cases_of(SPEC, seed=1)["cases"]


def test_only_logarithms_and_angles_have_a_tolerance():
    ((key, tolerances),) = cases_of(SPEC, 1)["tolerances"].items()
    columns = dict(zip(SPEC.compile().columns(key), tolerances, strict=True))
    assert [name for name, tolerance in columns.items() if tolerance] == ["cos(heading)", "sin(heading)", "gold"]
    assert max(tolerances) < 1e-6


def test_reading_a_manifest_needs_no_gymnasium():
    program = "import sys, entityspec.manifest as m; m.read_manifest(sys.argv[1]); print('gymnasium' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, GOLDEN], text=True) == "False\n"


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("{", "cannot be read"),
        ('{"name": "a web app"}', "is no entityspec manifest"),
        ('{"format": "entityspec manifest", "version": 2}', "upgrade entityspec"),
    ],
)
def test_another_file_is_neither_read_nor_replaced(tmp_path, text, part):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(es.SpecError, match=part):
        read_manifest(tmp_path)
    with pytest.raises(es.SpecError, match="give another folder"):
        write_manifest(SPEC, tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == [text]


def test_a_manifest_replaces_an_earlier_one_but_not_a_policy_s(tmp_path):
    write_manifest(es.Spec({}, globals=["t"]), tmp_path)
    write_manifest(SPEC, tmp_path)
    assert (read_manifest(tmp_path), len(list(tmp_path.iterdir()))) == (manifest_of(SPEC), 2)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest_of(SPEC) | {"graph": {}}), "utf-8-sig")
    assert "graph" in read_manifest(tmp_path)
    with pytest.raises(es.SpecError, match="exported policy"):
        write_manifest(SPEC, tmp_path)


def test_the_command_takes_an_env_or_a_spec_s_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("spec.json").write_text(SPEC.to_json(), "utf-8-sig")
    for command in ("manifest spec.json a --cases 3", "manifest MultiSnake-v0 b -o num_snakes=3"):
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert (read_manifest("a"), json.loads(Path("a/cases.json").read_text())) == (manifest_of(SPEC), cases_of(SPEC, 3))
    assert read_manifest("b")["entities"][0]["max_count"] == 3
    for command, part in {"manifest CartPole-v1 c": "has no spec", "manifest lost.json c": "lost.json"}.items():
        result = CliRunner().invoke(main, command)
        assert (result.exit_code, part in result.stderr) == (1, True)
