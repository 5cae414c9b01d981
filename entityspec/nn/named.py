"""Weights are kept under the spec's names, so that they can be carried over to a spec that has changed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar, cast
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL
from entityspec.spec.renaming import Renaming

M = TypeVar("M", bound=nn.Module)
Kind = Literal["entity", "feature", "action"]


class ByName(nn.Module, Generic[M]):
    """Modules under the names of one `kind`. Unlike a `ModuleDict`, it takes names such as "keys" and "a.b".

    Features are those of the entity that this module is under, or else the globals.
    """

    def __init__(self, kind: Kind, modules: Iterable[tuple[str, M]]) -> None:
        super().__init__()
        self.kind, self._keys = kind, dict[str, str]()
        for name, module in modules:
            self._keys[name] = f"[{quote(name, safe='', errors='surrogatepass').replace('.', '%2E')}]"
            self.add_module(self._keys[name], module)

    def __getitem__(self, name: str) -> M:
        return cast(M, self._modules[self._keys[name]])

    def get(self, name: str) -> M | None:
        return self[name] if name in self._keys else None

    def items(self) -> Iterator[tuple[str, M]]:
        return ((name, self[name]) for name in self._keys)


class Addition(nn.Linear):
    """The last layer of a part whose result is added to the rest. While it is zero, that part has no effect.

    So a checkpoint that lacks the part, being of an older spec or release, gives the outputs that it gave.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)


def additions(module: nn.Module) -> dict[str, Tensor]:
    """The weights of each `Addition`, under their keys in the state dict."""
    return {f"{path}.weight": each.weight for path, each in module.named_modules() if isinstance(each, Addition)}


class Move(NamedTuple):
    """Where `carry_over` has got to, in the old spec's names. `name` is the last that it came by, of `kind`."""

    renaming: Renaming
    entity: str = GLOBAL
    kind: Kind = "entity"
    name: str = GLOBAL

    def to(self, kind: Kind, name: str) -> Move:
        return Move(self.renaming, name if kind == "entity" else self.entity, kind, name)

    def new_name(self) -> str | None:
        """None for what is dropped."""
        if self.kind == "feature":
            return self.renaming.features.get(self.entity, {}).get(self.name)
        if self.kind == "action":
            return self.renaming.actions.get(self.name)
        return GLOBAL if self.name == GLOBAL else self.renaming.entities.get(self.name)

    def labels(self) -> Array:
        """The new position of each label of this feature or action."""
        return (
            self.renaming.choices(self.name) if self.kind == "action" else self.renaming.labels(self.entity, self.name)
        )


def places_among(old: Sequence[Hashable | None], new: Sequence[Hashable]) -> Array:
    """Where each of the `old` names is among the `new` ones, or -1."""
    places = {name: place for place, name in enumerate(new)}
    return np.array([places.get(name, -1) for name in old], np.int64)


def copy_rows(old: Tensor, new: Tensor, places: Array) -> None:
    """Put each old row at its place, unless that is -1. Where several go to one place, it gets their mean."""
    kept = places >= 0
    index, shares = (torch.tensor(each, device=new.device) for each in (places[kept], np.bincount(places[kept])))
    rows = old[torch.tensor(kept, device=old.device)].to(new) / shares[index].view(-1, *[1] * (old.ndim - 1))
    new.index_fill_(0, index, 0).index_add_(0, index, rows)


@torch.no_grad()
def carry_over(old: nn.Module, new: nn.Module, renaming: Renaming) -> None:
    """Copy every weight of `old` to its place in `new`. Raises `SpecError` for one that has no place.

    A module whose own tensors have an axis that can grow has the method `inherit(old, move)`, which copies those.
    """
    for weights in additions(new).values():
        weights.zero_()
    _carry(old, new, Move(renaming), "")
    new.load_state_dict(new.state_dict())  # so that whatever is derived from the weights is derived again


def _carry(old: nn.Module, new: nn.Module | None, move: Move, path: str) -> None:
    try:
        if new is None or type(new) is not type(old):
            weights = additions(old).values() or old.parameters()
            if move.renaming.drop or not any(each.any() for each in weights):
                return
            raise SpecError("it is gone, or of another kind")
        _copy_own(old, new, move)
    except SpecError as error:
        remedy = "the spec may add to the checkpoint's, but not take from it"
        raise SpecError(
            f"the weights {path.lstrip('.') or 'of the policy'} have no place: {error} ({remedy})"
        ) from None
    if isinstance(old, ByName) and isinstance(new, ByName):
        for name, child in old.items():
            if (new_name := (inner := move.to(old.kind, name)).new_name()) is not None:
                _carry(child, new.get(new_name), inner, f"{path}[{name}]")
    else:
        for name, child in old.named_children():
            _carry(child, dict(new.named_children()).get(name), move, f"{path}.{name}")


def _copy_own(old: nn.Module, new: nn.Module, move: Move) -> None:
    if callable(inherit := getattr(new, "inherit", None)):
        inherit(old, move)
        return
    for name, weights in old.named_parameters(recurse=False):
        if (place := new.get_parameter(name)).shape != weights.shape:
            raise SpecError("its shape has changed")
        place.copy_(weights)
