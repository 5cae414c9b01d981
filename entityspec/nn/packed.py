"""A batch as the networks take it: tensors of the rows that are there, and nothing for those that are not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.encoding.encoder import Batch
from entityspec.encoding.forms import as_batch
from entityspec.encoding.ragged import Ragged
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec

Rows = Mapping[str, Tensor]  # for each entity, a tensor with an entry for each of its rows

_MOST_PADDING = 1024  # padding rows in one group of envs, which cost about as much as running one more group


class PackedBatch:
    """`tensors` has each array of an observation, with the rows of all envs back to back.

    `counts` has for each entity the number of rows in each env. "global" is an entity with one row for each env.
    Without `counts` it is a batch of one, and the methods take short cuts that keep an exported graph small.
    """

    def __init__(self, tensors: Rows, counts: Rows | None = None) -> None:
        self.device, self.is_single = next(iter(tensors.values())).device, counts is None
        self.size = (
            1 if counts is None else (tensors[GLOBAL] if GLOBAL in tensors else next(iter(counts.values()))).shape[0]
        )
        self.tensors = dict(tensors)
        if GLOBAL not in tensors:
            self.tensors[GLOBAL] = torch.zeros((self.size, 0), device=self.device)
        self._counts: dict[tuple[str, ...], Tensor] = {(name,): each for name, each in (counts or {}).items()}
        self._owners: dict[tuple[str, ...], Tensor] = {}

    def length(self, *entities: str) -> int:
        """The number of rows that these entities have in all envs."""
        return sum(self.tensors[name].shape[0] for name in entities)

    def arange(self, count: int) -> Tensor:
        """The numbers up to `count`, on this batch's device."""
        return torch.arange(count, device=self.device)

    def counts(self, *entities: str) -> Tensor:
        """(envs,): the number of rows that these entities have together."""
        if entities not in self._counts:
            if self.is_single or entities == (GLOBAL,):
                count = self.length(*entities) if self.is_single else 1
                self._counts[entities] = torch.full((self.size,), count, dtype=torch.int64, device=self.device)
            else:
                self._counts[entities] = self.counts(entities[0]) + self.counts(*entities[1:])
        return self._counts[entities]

    def starts(self, *entities: str) -> Tensor:
        """(envs,): where each env's rows start among those that `joined` gives."""
        return self.counts(*entities).cumsum(0) - self.counts(*entities)

    def longest(self, *entities: str) -> int:
        """The most rows that an env has of these entities together."""
        return self.length(*entities) if self.is_single else _largest(self.counts(*entities))

    def owners(self, *entities: str) -> Tensor:
        """The number of the env of each row that `joined` gives."""
        if entities not in self._owners:
            count = self.length(*entities)
            if self.is_single:
                self._owners[entities] = torch.zeros(count, dtype=torch.int64, device=self.device)
            else:
                self._owners[entities] = torch.repeat_interleave(self.counts(*entities), output_size=count)
        return self._owners[entities]

    def row_numbers(self, *entities: str) -> Tensor:
        """Each joined row's number within its own env."""
        numbers = self.arange(self.length(*entities))
        return numbers if self.is_single else numbers - self.for_rows(self.starts(*entities), *entities)

    def for_rows(self, values: Tensor, *entities: str) -> Tensor:
        """From an entry for each env to one for each row that `joined` gives."""
        if entities == (GLOBAL,):
            return values
        if self.is_single:
            return values.expand(self.length(*entities), *values.shape[1:])
        return values.index_select(0, self.owners(*entities))

    def total(self, entity: str, rows: Tensor) -> Tensor:
        """(envs, width): the sum over each env's rows of this entity."""
        if self.is_single:
            return rows.sum(0, keepdim=True)
        return rows.new_zeros((self.size, rows.shape[1])).index_add_(0, self.owners(entity), rows)

    def maximum(self, entity: str, rows: Tensor) -> Tensor:
        """(envs, width): the maximum over each env's rows, none of which is negative, or zeros if it has none."""
        if self.is_single:
            return nn.functional.pad(rows, (0, 0, 0, 1)).amax(0, keepdim=True)
        return maximum_by(self.owners(entity), rows, self.size)

    def stacked(self, rows: Rows, entities: Sequence[str]) -> Tensor:
        """The rows of several entities, one entity after the other."""
        return rows[entities[0]] if len(entities) == 1 else torch.cat([rows[name] for name in entities])

    def unstacked(self, rows: Tensor, entities: Sequence[str]) -> dict[str, Tensor]:
        """The inverse of `stacked`."""
        if len(entities) == 1:
            return {entities[0]: rows}
        return dict(zip(entities, torch.split(rows, [self.length(name) for name in entities]), strict=True))

    def joined(self, rows: Rows, entities: Sequence[str]) -> Tensor:
        """The rows of several entities in the order of a shared action's entries: env by env."""
        stacked = self.stacked(rows, entities)
        if self.is_single or len(entities) == 1:
            return stacked
        return stacked.index_select(0, inverse(self._places(entities)))

    def unjoined(self, rows: Tensor, entities: Sequence[str]) -> dict[str, Tensor]:
        """The inverse of `joined`."""
        is_in_order = self.is_single or len(entities) == 1
        return self.unstacked(rows if is_in_order else rows.index_select(0, self._places(entities)), entities)

    def _places(self, entities: Sequence[str]) -> Tensor:
        """Where each of the stacked rows is among the joined ones."""
        starts, places = self.starts(*entities), []
        for name in entities:
            places.append(self.for_rows(starts, name) + self.row_numbers(name))
            starts = starts + self.counts(name)
        return torch.cat(places)

    def find(self, numbers: Tensor, entity: str, targets: Mapping[str, int]) -> Tensor:
        """Where the rows that `entity` names by these numbers are among the stacked `targets`. One past them is none.

        `targets` has the first number of each entity, as a `Ref` or a `Select` counts them.
        """
        places, before = torch.full_like(numbers, self.length(*targets), dtype=torch.int64), 0
        for target, first in targets.items():
            rows = numbers.long() - first
            is_there = (rows >= 0) & (rows < self.for_rows(self.counts(target), entity))
            rows = rows if self.is_single else rows + self.for_rows(self.starts(target), entity)
            places, before = torch.where(is_there, rows + before, places), before + self.length(target)
        return places

    def at(self, places: Tensor, rows: Rows, targets: Sequence[str], none: float = 0) -> Tensor:
        """The rows at the places that `find` gave."""
        return nn.functional.pad(self.stacked(rows, targets), (0, 0, 0, 1), value=none).index_select(0, places)

    def groups(self, *entities: str) -> list[Group]:
        """The envs, in groups with about as many rows of these entities, so that each needs little padding."""
        if self.is_single or torch.compiler.is_compiling():
            return [Group(self, None)]
        groups = list(_similar(to_array(self.counts(*entities))))
        return [Group(self, to_tensor(envs, self.device) if len(groups) > 1 else None) for envs in groups]


class Group(NamedTuple):
    """Some `envs` of a batch, or all if that is None."""

    batch: PackedBatch
    envs: Tensor | None


class Slots:
    """A group's rows of some entities, padded to its longest env. `is_real` is None in a batch of one."""

    def __init__(self, group: Group, *entities: str) -> None:
        self._group, self._entities, self.is_real = group, entities, None
        if not (batch := group.batch).is_single:
            counts, starts = batch.counts(*entities), batch.starts(*entities)
            if group.envs is not None:
                counts, starts = counts[group.envs], starts[group.envs]
            numbers = batch.arange(_largest(counts))
            self.is_real = numbers < counts[:, None]
            self._rows = (starts[:, None] + numbers) * self.is_real

    def padded(self, joined: Tensor) -> Tensor:
        """(envs, longest, ...). The padding is a copy of some row."""
        if self.is_real is None:
            return joined[None]
        return joined.index_select(0, self._rows.flatten()).view(*self._rows.shape, *joined.shape[1:])

    def unpadded(self, padded: Tensor) -> tuple[Tensor, Tensor | None]:
        """The real rows, and their places among the joined rows, or None if they are all of those."""
        if self.is_real is None:
            return padded[0], None
        if self._group.envs is None:
            batch, entities = self._group.batch, self._entities
            real = batch.owners(*entities) * padded.shape[1] + batch.row_numbers(*entities)
            return padded.flatten(0, 1).index_select(0, real), None
        real = self.is_real.flatten().nonzero()[:, 0]
        return padded.flatten(0, 1).index_select(0, real), self._rows.flatten().index_select(0, real)


def in_order(parts: Sequence[Tensor], places: Sequence[Tensor | None]) -> Tensor:
    """Put together what `unpadded` gave for each group."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat(list(parts)).index_select(0, inverse(torch.cat([each for each in places if each is not None])))


def inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(order.shape[0], device=order.device))


def maximum_by(owners: Tensor, rows: Tensor, size: int) -> Tensor:
    """(size, width): the maximum of each owner's rows, none of which is negative, or zeros if it has none."""
    if rows.requires_grad and not torch.compiler.is_compiling():
        return _Maximum.apply(owners, rows, size)  # type: ignore[no-any-return, no-untyped-call]
    return _Maximum.forward(owners, rows, size)


class _Maximum(torch.autograd.Function):
    """`scatter_reduce` with "amax", whose own gradient takes three times as long on a CPU."""

    @staticmethod
    def forward(owners: Tensor, rows: Tensor, size: int) -> Tensor:
        return rows.new_zeros((size, rows.shape[1])).scatter_reduce_(0, owners[:, None].expand_as(rows), rows, "amax")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2], output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        owners, rows, largest = (each.detach() for each in ctx.saved_tensors)
        is_largest = largest.index_select(0, owners).eq_(rows)
        ties = torch.zeros_like(largest).index_add_(0, owners, is_largest).clamp_(min=1)
        return None, (gradient / ties).index_select(0, owners).mul_(is_largest), None


def only_visible(rows: Rows, visible: Rows) -> dict[str, Tensor]:
    """With zeros for the rows that are not `visible`, which has bools for some entities."""
    return {name: each * visible[name][:, None] if name in visible else each for name, each in rows.items()}


def _largest(counts: Tensor) -> int:
    largest = nn.functional.pad(counts, (0, 1)).max().item()
    torch._check(largest >= 0)  # type: ignore[no-untyped-call]  # so that `torch.export` can make a shape of it
    return largest  # type: ignore[return-value]


def _similar(lengths: Array) -> Iterator[Array]:
    """Split envs with these numbers of rows into groups that each need little padding. Gives each group's envs."""
    order = np.argsort(-lengths, kind="stable")
    while True:
        padding = (lengths[order[:1]] - lengths[order]).cumsum()
        count = padding.searchsorted(_MOST_PADDING, "right")
        if count < len(order):  # envs of one length stay together
            count = np.count_nonzero(lengths[order] > lengths[order[count]])
        yield order[:count]
        if not len(order := order[count:]):
            return


def pack(spec: Spec, observations: Batch | Array, device: torch.device | str = "cpu") -> PackedBatch:
    """Pack an observation or a batch, ragged, padded or flat. Raises `EncodeError` if it is not of this spec."""
    return PackedBatch(*tensors_of(spec, as_batch(spec, observations)[0], device))


def tensors_of(spec: Spec, batch: Batch, device: torch.device | str) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The `tensors` and `counts` of a ragged batch whose structure has been checked."""
    tensors = {key: to_tensor(each.values if type(each) is Ragged else each, device) for key, each in batch.items()}
    return tensors, {name: to_tensor(batch[name].lengths, device) for name in spec.entities}


def to_tensor(array: Array, device: torch.device | str) -> Tensor:
    """PyTorch takes neither negative strides nor read-only arrays, so those are copied."""
    is_plain = array.size and array.flags.c_contiguous and array.flags.writeable and min(array.strides, default=0) >= 0
    tensor = torch.from_numpy(array if is_plain else array.copy())
    return tensor.to(device, widest_float(device)) if array.dtype == np.float64 else tensor.to(device)


def widest_float(device: torch.device | str) -> torch.dtype:
    return torch.float32 if torch.device(device).type == "mps" else torch.float64


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def owners_of(offsets: Array) -> Array:
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])
