"""A policy as an ONNX graph, which is checked against the network and written with a manifest and test cases."""

import contextlib
import copy
import hashlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, needs_extra
from entityspec.manifest import cases_of, manifest_of, raw_observation
from entityspec.manifest.files import CASES_FILE, MANIFEST_FILE, check_replaceable, write_files
from entityspec.nn.distributions import ClippedNormal
from entityspec.nn.network import Decided, EntityNetwork, NetworkOutput
from entityspec.nn.packed import to_array, to_tensor
from entityspec.observer import Observer
from entityspec.spec.arrays import Array, Arrays, DType, row_count
from entityspec.spec.spec import Spec

with needs_extra("onnx"):
    # First, because it switches off ONNX Runtime's telemetry before anything else imports that.
    from entityspec.runtime.graph import GRAPH_FILE, SEAL, Graph, seal_of

    # isort: split
    import onnxscript.optimizer
    from onnxscript import ir

Port = dict[str, Any]  # an input or an output, as the manifest describes it

_OPSET = 18
_CHECKED_CASES = 64
_TOLERANCE = 1e-3


class _Actor(nn.Module):
    """The network without its critic, as a function of the tensors that `inputs` lists."""

    def __init__(self, network: EntityNetwork, inputs: Sequence[Port]) -> None:
        super().__init__()
        self.network, self.inputs = network, inputs

    def run(self, tensors: Sequence[Tensor], actions: dict[str, Tensor] | None = None) -> NetworkOutput:
        given = list(zip(self.inputs, tensors, strict=True))
        arrays = {port["array"]: each for port, each in given if "array" in port}
        noise = {port["action"]: each for port, each in given if "noise" in port}
        state = next((each for port, each in given if "memory" in port), None)
        return self.network.forward(arrays, noise=noise, actions=actions, state=state, critic=False)

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        out = self.run(tensors)
        values = [out.actions[name].values for name in self.network.spec.actions]
        return values if out.state is None else [*values, out.state]


def export(network: EntityNetwork, folder: Path, observer: Observer | None, count: int) -> None:
    spec = network.spec
    if not spec.actions:
        raise SpecError("the spec has no actions, so there is nothing to export (declare one)")
    if observer is not None and not (isinstance(observer, Observer) and observer.spec == spec):
        raise SpecError("observer: expected an Observer of the policy's spec (make one with policy.spec)")
    for name, weights in network.named_parameters():
        if not weights.isfinite().all():
            raise SpecError(f"the weights {name} are not finite (export a checkpoint from before training diverged)")
    manifest, cases = manifest_of(spec) | ({"observer": observer.to_dict()} if observer else {}), cases_of(spec, count)
    check_replaceable(folder, [*manifest, "graph", "observer"], GRAPH_FILE)
    actor = _Actor(copy.deepcopy(network).to("cpu", torch.float32).requires_grad_(False), _inputs_of(network)).eval()
    outputs: list[Port] = [{"name": f"action{number}", "action": name} for number, name in enumerate(spec.actions)]
    outputs += [{"name": "next_memory", "memory": True}] if network.memory else []
    manifest["graph"] = {"file": GRAPH_FILE, "inputs": actor.inputs, "outputs": outputs}
    model = _model_of(actor, outputs, seal_of(manifest))
    manifest["graph"]["sha256"] = hashlib.sha256(model).hexdigest()
    _check(actor, Graph(model, manifest), cases["cases"])
    write_files(folder, {MANIFEST_FILE: manifest, GRAPH_FILE: model, CASES_FILE: cases})


def _inputs_of(network: EntityNetwork) -> list[Port]:
    layout, inputs = network.spec.layout, list[Port]()
    for number, (key, field) in enumerate(layout.fields.items()):
        inputs.append({"name": f"array{number}", "dtype": _widened(field.dtype), "array": key})
    for name, action in layout.conditions_first.items():  # the order in which a policy draws its noise
        noise = {"action": name, "noise": "uniform" if action.is_discrete else "normal", "shape": [*action.shape]}
        inputs.append({"name": f"noise{[*layout.actions].index(name)}", "dtype": "float32"} | noise)
    memory = {"name": "memory", "dtype": "float32", "memory": True, "shape": [1, network.options.memory]}
    return [*inputs, memory] if network.memory else inputs


def _widened(dtype: DType) -> str:
    """Other dtypes lack operators in ONNX Runtime, or arrays in JavaScript."""
    choices = ("float32",) if dtype.kind == "f" else ("bool", "int32", "int64")
    return next((each for each in choices if np.can_cast(dtype, each)), "float64")


def _shape_of(spec: Spec, port: Port) -> tuple[Sequence[str], Sequence[int]]:
    """The entities for whose rows an input has an item, and the shape of one. With none it is that one item."""
    if "array" in port:
        return (field := spec.layout.fields[port["array"]]).entities, field.shape
    actors = spec.layout.actions[port["action"]].actors if "noise" in port else ()
    return actors, port["shape"] if actors or "memory" in port else [1, *port["shape"]]


def _model_of(actor: _Actor, outputs: Sequence[Port], seal: str) -> bytes:
    spec, example, axes = actor.network.spec, [], []
    counts = {name: 2 + number for number, name in enumerate(spec.entities)}  # a size of 0 or 1 would be frozen
    for port in actor.inputs:
        entities, shape = _shape_of(spec, port)
        rows = [row_count(counts, tuple(entities))] if entities else []
        example.append(torch.zeros([*rows, *shape], dtype=getattr(torch, port["dtype"])))
        axes.append({0: torch.export.Dim.DYNAMIC} if entities else None)
    with _quietly():
        program = torch.onnx.export(actor, (example,), dynamic_shapes=(axes,), opset_version=_OPSET, optimize=False)
        assert program is not None
        model = onnxscript.optimizer.optimize(program.model)
    _count_axes_from_the_front(model)
    _anonymize(model)
    for port, value in zip([*actor.inputs, *outputs], [*model.graph.inputs, *model.graph.outputs], strict=True):
        value.name = port["name"]
    model.metadata_props[SEAL] = seal
    return bytes(ir.to_proto(model).SerializeToString())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter prints its progress, and logs and warns about PyTorch's own code."""
    logger = logging.getLogger("torch.onnx")
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        yield


def _count_axes_from_the_front(model: ir.Model) -> None:
    """Given no rows, onnxruntime-web and older builds leave an axis with a negative number unreduced."""
    for number, node in enumerate(model.graph):
        if node.op_type.startswith("Reduce") and len(node.inputs) > 1:
            data, axes = node.inputs
            if data and data.shape and axes and axes.const_value is not None:
                tensor = ir.tensor(axes.const_value.numpy() % len(data.shape))
                model.graph.register_initializer(value := ir.val(f"axes{number}", const_value=tensor))
                node.replace_input_with(1, value)
    onnxscript.optimizer.remove_unused_nodes(model)


def _anonymize(model: ir.Model) -> None:
    """Take out the exporter's notes, which have paths of this computer, and names, which have the user's own."""
    nodes = list(model.graph.all_nodes())
    values = [
        *model.graph.inputs,
        *model.graph.initializers.values(),
        *(each for node in nodes for each in node.outputs),
    ]
    parts: list[ir.Node | ir.Value] = [*nodes, *values]
    for number, part in enumerate(parts):
        part.name, part.doc_string = f"_{number}", None
        part.metadata_props.clear()
    model.graph.metadata_props.clear()


def _check(actor: _Actor, graph: Graph, cases: list[dict[str, Any]]) -> None:
    """Raise unless the graph decides as the network does. This adds what it gave to each of the test `cases`."""
    encode, rng = graph.spec.compile().encode, np.random.default_rng(0)
    ports = graph.manifest["graph"]
    memory: list[Array] = []
    for number, case in enumerate([*cases, *cases_of(graph.spec, _CHECKED_CASES, seed=1)["cases"]]):
        observation = encode(raw_observation(case))
        for noise in (None, rng):  # the last is stored, because equally likely choices may differ between machines
            feed = graph.feed(observation, noise, memory)
            outputs = graph.run(feed)
            if part := _difference(actor, feed, outputs):
                raise SpecError(f"the graph's {part} differs from the policy's on test case {number}: {_NOT_WRITTEN}")
        memory = outputs[len(graph.spec.actions) :]
        drawn = [port["name"] for port in ports["inputs"] if "array" not in port]
        case["graph"] = {
            "inputs": {name: feed[name].ravel().tolist() for name in drawn},
            "outputs": {
                port["name"]: each.ravel().tolist() for port, each in zip(ports["outputs"], outputs, strict=True)
            },
        }


_NOT_WRITTEN = "nothing was written (upgrade torch, onnxscript and onnxruntime, and report it if it stays)"


def _difference(actor: _Actor, feed: Arrays, outputs: Sequence[Array]) -> str | None:
    """The network is given the graph's values, so that a close call in one action does not change the later ones."""
    tensors = {port["name"]: to_tensor(feed[port["name"]], "cpu") for port in actor.inputs}
    names = actor.network.spec.actions
    out = actor.run(
        [*tensors.values()], {name: to_tensor(each, "cpu") for name, each in zip(names, outputs, strict=False)}
    )
    for port in actor.inputs:
        if "noise" in port and not _follows(out.actions[port["action"]], tensors[port["name"]]):
            return f"action {port['action']!r}"
    if out.state is not None and not np.allclose(outputs[-1], to_array(out.state), _TOLERANCE, _TOLERANCE):
        return "memory"
    return None


def _follows(decided: Decided, noise: Tensor) -> bool:
    """Whether the values are what this noise gives, but for rounding."""
    values, _, odds = decided
    expected = odds.sample(noise)
    if values.shape != expected.shape or values.dtype != expected.dtype:
        return False
    if isinstance(odds, ClippedNormal):
        slack = _TOLERANCE * odds.reach * (1 + odds.mean.abs()) + 4 * torch.finfo(values.dtype).eps * expected.abs()
        return bool(((values - expected).abs() <= slack).all())
    low, high = (odds.sample((noise + step).clamp(1e-30, 1)) for step in (-_TOLERANCE, _TOLERANCE))
    is_sampled = (low <= values) & (values <= high) & odds.log_prob(values).isfinite()
    is_likeliest = odds.log_prob(values) >= odds.log_prob(expected) - _TOLERANCE
    return bool(((values == expected) | torch.where(noise > 0, is_sampled, is_likeliest)).all())
