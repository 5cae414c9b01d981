"""What is not, unchanged, an exported folder is refused, and nothing outside the folder is read."""

import hashlib
import json
import shutil

import pytest

import entityspec as es
from entityspec.manifest import write_manifest
from tests.runtime.exports import SNAKES, SPEC, TOWERS, state

Agent = pytest.importorskip("entityspec.runtime").Agent


@pytest.fixture
def bot(tmp_path):
    return shutil.copytree(TOWERS, tmp_path / "bot")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def replace_graph(folder, model):
    (folder / "policy.onnx").write_bytes(model)
    edit(folder, lambda manifest: manifest["graph"].update(sha256=hashlib.sha256(model).hexdigest()))


def refused(folder, message):
    with pytest.raises(es.SpecError, match=message) as error:
        Agent(folder)
    assert str(folder) in str(error.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=2), "upgrade entityspec"),
        (lambda manifest: manifest.pop("graph"), "does not describe a graph"),
        (lambda manifest: manifest.update(graph=[]), "does not describe a graph"),
        (lambda manifest: manifest.pop("observer"), "has changed"),
        (lambda manifest: manifest["observer"]["sources"]["tower"].update(path="places"), "has changed"),
        (lambda manifest: manifest["spec"]["actions"][0]["choices"]["labels"].reverse(), "has changed"),
        (lambda manifest: manifest["graph"]["outputs"].reverse(), "has changed"),
    ],
)
def test_a_changed_manifest_is_refused(bot, change, message):
    edit(bot, change)
    refused(bot, message)


@pytest.mark.parametrize("name", ["policy.onnx", "manifest.json"])
def test_a_file_that_is_missing_cut_short_or_of_another_export_is_refused(bot, name):
    for content in [b"", (bot / name).read_bytes()[:-9], (SNAKES / name).read_bytes()]:
        (bot / name).write_bytes(content)
        refused(bot, name)
    (bot / name).unlink()
    refused(bot, name)


def test_a_flipped_weight_is_refused(bot):
    model = bytearray((bot / "policy.onnx").read_bytes())
    model[len(model) // 2] ^= 1
    (bot / "policy.onnx").write_bytes(model)
    refused(bot, "damaged")


def test_a_manifest_without_a_policy_is_refused(tmp_path):
    write_manifest(SPEC, tmp_path)
    refused(tmp_path, "has no policy.onnx")


def test_the_manifest_may_be_saved_again_and_the_cases_left_out(bot):
    expected = Agent(bot, seed=0).decide(state())["order"].labels
    manifest = json.loads((bot / "manifest.json").read_bytes())
    text = json.dumps(manifest, indent="\t", sort_keys=True).replace("20.0", "20").replace("\n", "\r\n")
    (bot / "manifest.json").write_text(text, "utf-8-sig")
    (bot / "cases.json").unlink()
    assert Agent(bot, seed=0).decide(state())["order"].labels == expected


def test_the_manifest_cannot_name_another_file(bot):
    (bot / "policy.onnx").rename(bot.parent / "outside.onnx")
    edit(bot, lambda manifest: manifest["graph"].update(file="../outside.onnx"))
    refused(bot, "has no policy.onnx")


def test_a_graph_with_weights_in_another_file_is_refused(bot, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.chdir(bot)
    onnx.save(
        onnx.load("policy.onnx"), "split.onnx", save_as_external_data=True, location="weights", size_threshold=256
    )
    assert (bot / "weights").stat().st_size
    replace_graph(bot, (bot / "split.onnx").read_bytes())
    refused(bot, "refers to other files")


def test_a_graph_with_a_custom_operator_is_refused(bot):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(bot / "policy.onnx")
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    model.graph.node[0].domain, model.graph.node[0].op_type = "ai.onnx.contrib", "PyOp"
    replace_graph(bot, model.SerializeToString())
    refused(bot, "cannot load policy.onnx.*PyOp")
