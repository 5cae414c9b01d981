"""The graph of an exported policy, and the manifest's keys that describe it. docs/exported-policies.md defines them."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from entityspec.encoding.encoder import Observation
from entityspec.errors import SpecError, needs_extra
from entityspec.manifest.files import MANIFEST_FILE, read_manifest
from entityspec.observer import Observer
from entityspec.spec.arrays import Array, Arrays
from entityspec.spec.spec import Spec

# ONNX Runtime otherwise starts to upload telemetry as it is imported, before any call can switch that off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
with needs_extra("runtime"):
    import onnxruntime

onnxruntime.disable_telemetry_events()  # for the builds that ignore the variable, and for an earlier import

GRAPH_FILE, SEAL = "policy.onnx", "entityspec"


def seal_of(manifest: Mapping[str, Any]) -> str:
    """A digest of what the graph relies on, which the graph holds. It ignores how the JSON is laid out."""
    parts = manifest["spec"], manifest.get("observer"), manifest["graph"]["inputs"], manifest["graph"]["outputs"]
    plain = json.loads(json.dumps(parts), parse_int=float)  # JavaScript writes 1.0 as 1
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


class Graph:
    """Runs the network of an exported policy. Raises `SpecError` unless `model` and `manifest` belong together."""

    def __init__(self, model: bytes, manifest: dict[str, Any]) -> None:
        self.model, self.manifest, described = model, manifest, manifest["graph"]
        if hashlib.sha256(model).hexdigest() != described["sha256"]:
            raise SpecError(f"{GRAPH_FILE} is damaged, or is not the one that {MANIFEST_FILE} was written with")
        # A tensor in another file has its path under this key. Our graphs hold none of the user's names.
        if b"location" in model:
            raise SpecError(f"{GRAPH_FILE} refers to other files")
        self.session = _session_of(model)
        if self.session.get_modelmeta().custom_metadata_map.get(SEAL) != seal_of(manifest):
            raise SpecError(f"{MANIFEST_FILE} has changed since {GRAPH_FILE} was exported")
        self.spec = Spec.from_dict(manifest["spec"])
        self.observer = Observer.from_dict(manifest["observer"]) if "observer" in manifest else None
        inputs, layout = described["inputs"], self.spec.layout
        self._arrays = [
            (
                each["name"],
                each["array"],
                None if layout.fields[each["array"]].dtype == each["dtype"] else each["dtype"],
            )
            for each in inputs
            if "array" in each
        ]
        self._noises = [(each["name"], layout.actions[each["action"]]) for each in inputs if "noise" in each]
        self._memory = [(each["name"], tuple(each["shape"])) for each in inputs if "memory" in each]
        self._outputs = [each["name"] for each in described["outputs"]]

    def feed(self, observation: Observation, rng: np.random.Generator | None, memory: list[Array]) -> Arrays:
        """The inputs for an observation. Without `rng` the noise is zero, and so is an empty `memory`."""
        feed = {}
        for name, key, dtype in self._arrays:
            feed[name] = observation[key] if dtype is None else observation[key].astype(dtype)
        for name, action in self._noises:
            count = 0 if action.actors else 1
            for entity in action.actors:
                count += len(observation[entity])
            draw: Any = np.zeros if rng is None else rng.random if action.is_discrete else rng.standard_normal
            feed[name] = draw((count, *action.shape), np.float32)
        for name, shape in self._memory:
            feed[name] = memory[0] if memory else np.zeros(shape, np.float32)
        return feed

    def run(self, feed: Arrays) -> list[Array]:
        """The values of each action, in the spec's order, and then the memory if there is one."""
        return self.session.run(self._outputs, feed)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.model, self.manifest)

    def __deepcopy__(self, memo: object) -> "Graph":
        return self


def read_graph(folder: Path) -> Graph:
    """Raises `SpecError` for a folder that is not, unchanged, what `EntityPolicy.export` wrote."""
    if not (folder / GRAPH_FILE).is_file():
        raise SpecError(f"{folder} has no {GRAPH_FILE} (give the folder that export or entityspec export-policy wrote)")
    manifest = read_manifest(folder)
    try:
        return Graph((folder / GRAPH_FILE).read_bytes(), manifest)
    except SpecError as error:
        problem = str(error)
    except (LookupError, TypeError, RecursionError) as error:
        problem = f"{MANIFEST_FILE} does not describe a graph: {error!r}"
    raise SpecError(f"{folder} cannot be read as a policy: {problem} (copy the whole folder, or export it again)")


def _session_of(model: bytes) -> Any:
    """No library of custom operators is registered, so a graph that names one is refused."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more threads would spin beside the game, and gain nothing on so small a graph
    options.log_severity_level = 4  # errors are raised as well
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=0, read_config_from_model=0
        )
    except Exception as error:  # its errors have no common base
        raise SpecError(f"ONNX Runtime {onnxruntime.__version__} cannot load {GRAPH_FILE}: {error}") from None
