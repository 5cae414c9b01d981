"""A policy on disk: a folder with `weights.safetensors` and `spec.json`. Neither can hold code."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, describe
from entityspec.recording.paths import local_path
from entityspec.spec.spec import Spec

WEIGHTS, SPEC = "weights.safetensors", "spec.json"

_VERSION = "1"

M = TypeVar("M", bound=nn.Module)


def write(path: str | os.PathLike[str], spec: Spec, options: Mapping[str, object], state: Mapping[str, Tensor]) -> None:
    """Each file is replaced only once the new one is whole. The network's options go in the weights' metadata."""
    folder = local_path(path)
    folder.mkdir(parents=True, exist_ok=True)
    metadata = {"entityspec": _VERSION, "options": json.dumps(options)}
    weights = safetensors.torch.save({name: each.contiguous() for name, each in state.items()}, metadata)
    for name, content in {WEIGHTS: weights, SPEC: spec.to_json(indent=2).encode()}.items():
        (unfinished := folder / f"{name}.partial").write_bytes(content)
        unfinished.replace(folder / name)


def read(path: str | os.PathLike[str], make: Callable[..., M]) -> M:
    """The module that `make(spec, **options)` gives, with the saved weights."""
    folder = local_path(path)
    if not is_checkpoint(folder):
        raise SpecError(f"{folder} has no {WEIGHTS} and {SPEC} (give the folder that save or entityspec train wrote)")
    try:
        with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
            metadata, state = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("entityspec") != _VERSION:
            raise ValueError("it was written by another program, or by a later release")
        spec, options = Spec.from_json((folder / SPEC).read_bytes()), json.loads(metadata["options"])
        with torch.random.fork_rng(devices=[]):  # the first weights are thrown away, and should use up no numbers
            module = make(spec, **options)
        module.load_state_dict(state)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise SpecError(f"{folder} cannot be read as a policy: {describe(error)} (save it again)") from error
    return module


def is_checkpoint(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file() and (folder / SPEC).is_file()
