"""A policy on disk: a folder with `weights.safetensors`, which holds the spec and the options too, and no code.

One file is the whole policy, so a save that stops halfway leaves the old policy or the new one. `spec.json` is a copy
for people and other programs. Only in version 1 is it the spec's one home.
"""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, describe
from entityspec.nn.heads import ContinuousHead
from entityspec.nn.named import additions
from entityspec.nn.packed import to_array
from entityspec.nn.scaling import as_bits
from entityspec.recording.paths import local_path
from entityspec.spec.spec import Spec

WEIGHTS, SPEC = "weights.safetensors", "spec.json"

_VERSION = "2"

M = TypeVar("M", bound=nn.Module)


def write(path: str | os.PathLike[str], spec: Spec, options: Mapping[str, object], state: Mapping[str, Tensor]) -> None:
    folder = local_path(path)
    folder.mkdir(parents=True, exist_ok=True)
    metadata = {"entityspec": _VERSION, "options": json.dumps(options), "spec": spec.to_json()}
    weights = safetensors.torch.save({name: each.contiguous() for name, each in state.items()}, metadata)
    write_whole(folder / WEIGHTS, weights)
    write_whole(folder / SPEC, spec.to_json(indent=2).encode())


def write_whole(path: Path, content: bytes) -> None:
    """Replace the file only once the new one is whole, and on the disk."""
    with open(unfinished := path.with_name(f"{path.name}.partial"), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def read(path: str | os.PathLike[str], make: Callable[..., M]) -> M:
    """The module that `make(spec, **options)` gives, with the saved weights."""
    folder = local_path(path)
    if not is_checkpoint(folder):
        raise SpecError(f"{folder} has no {WEIGHTS} (give the folder that save or entityspec train wrote)")
    try:
        with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
            metadata, state = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (version := metadata.get("entityspec")) not in ("1", _VERSION):
            raise ValueError("it was written by another program, or by a later release")
        spec = Spec.from_json((folder / SPEC).read_bytes() if version == "1" else metadata["spec"])
        options = json.loads(metadata["options"])
        with torch.random.fork_rng(devices=[]):  # so that it uses up no numbers, and any new parts are always the same
            torch.default_generator.manual_seed(0)
            module = make(spec, **(_options_of_first(spec, options) if version == "1" else options))
        module.load_state_dict(_state_of_first(module, state) if version == "1" else state)
    except (safetensors.SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise SpecError(f"{folder} cannot be read as a policy: {describe(error)} (save it again)") from error
    return module


def is_checkpoint(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file()


def _options_of_first(spec: Spec, options: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had only attention, and placed an entity only if it had all of `position`, and none of it optional."""
    names = options["position"]
    slots = {name: {each.slot for each in found} for name, found in spec.placement(names).entities.items()}
    unplaced = [name for name, own in slots.items() if sum(not slot.feature.optional for slot in own) < len(names)]
    return options | {"neighbours": 0, "unplaced": unplaced}


def _state_of_first(module: nn.Module, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What version 1 lacked starts with no effect. Its statistics are converted as they are loaded."""
    state = module.state_dict() | {key: torch.zeros_like(each) for key, each in additions(module).items()}
    saved = {"network." + ("critic.scale" if key == "value_scale" else key): each for key, each in saved.items()}
    state |= {key: each for key, each in saved.items() if key in state or not key.endswith(".no_target")}
    for path, head in module.named_modules():
        if isinstance(head, ContinuousHead):  # nothing limited its deviation
            numbers = head.numbers
            deviation = np.exp(to_array(state[f"{path}.log_deviation"]).astype(float)) * numbers[1]
            state[f"{path}.bits"] = as_bits([*numbers[:5], np.maximum(numbers[5], deviation), np.ones(len(deviation))])
    return {key: each for key, each in state.items() if not key.startswith("network.positions.units.")}
