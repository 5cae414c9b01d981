"""Weights are kept under the spec's names, so that they can be carried over to a spec that has grown."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar, cast
from urllib.parse import quote

import torch
from torch import nn

from entityspec.errors import SpecError, show

M = TypeVar("M", bound=nn.Module)


class ByName(nn.Module, Generic[M]):
    """Modules by name. Unlike a `ModuleDict`, it takes names such as "keys" and "a.b"."""

    def __init__(self, modules: Iterable[tuple[str, M]]) -> None:
        super().__init__()
        self._keys: dict[str, str] = {}
        for name, module in modules:
            self._keys[name] = f"[{quote(name, safe='', errors='surrogatepass').replace('.', '%2E')}]"
            self.add_module(self._keys[name], module)

    def __getitem__(self, name: str) -> M:
        return cast(M, self._modules[self._keys[name]])

    def items(self) -> Iterator[tuple[str, M]]:
        return ((name, self[name]) for name in self._keys)


def places_among(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    """Where each of the `old` names is among the `new` ones."""
    places = {name: place for place, name in enumerate(new)}
    if lost := [name for name in old if name not in places]:
        raise SpecError(f"{show(lost[0])} is gone")
    return [places[name] for name in old]


@torch.no_grad()
def carry_over(old: nn.Module, new: nn.Module) -> None:
    """Copy every weight of `old` to its place in `new`. Raises `SpecError` for one that has no place.

    A module whose own tensors have an axis that can grow has the method `inherit(old)`, which copies those.
    """
    modules = dict(new.named_modules())
    for path, source in dict[str, nn.Module](old.named_modules()).items():
        try:
            if path not in modules or type(modules[path]) is not type(source):
                raise SpecError("it is gone, or of another kind")
            target: nn.Module = modules[path]
            if callable(inherit := getattr(target, "inherit", None)):
                inherit(source)
                continue
            for name, weights in source.named_parameters(recurse=False):
                if (place := target.get_parameter(name)).shape != weights.shape:
                    raise SpecError("its shape has changed")
                place.copy_(weights)
        except SpecError as error:
            remedy = "the spec may add to the checkpoint's, but not take from it"
            raise SpecError(f"the weights {path.replace('.[', '[')} have no place: {error} ({remedy})") from None
