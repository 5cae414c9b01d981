"""A batch as the networks take it: tensors of the rows that are there, and nothing for those that are not."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from entityspec.encoding.encoder import Batch
from entityspec.encoding.forms import as_batch
from entityspec.encoding.ragged import Ragged, joint_rows
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec


class PackedBatch:
    """`tensors` has each feature array of an observation, with the rows of all envs back to back.

    `offsets` says for each entity where each env's rows start. "global" is an entity with one row for each env.
    """

    def __init__(self, tensors: Mapping[str, Tensor], offsets: Mapping[str, Array], size: int) -> None:
        self.device, self.size = next(iter(tensors.values())).device, size
        self.tensors = {GLOBAL: torch.empty((size, 0), device=self.device), **tensors}
        self.offsets = {GLOBAL: np.arange(size + 1), **offsets}

    @cached_property
    def owners(self) -> dict[str, Array]:
        """For each entity, the number of the env that each row belongs to."""
        return {name: owners_of(offsets) for name, offsets in self.offsets.items()}

    def tensor(self, array: Array) -> Tensor:
        """An array on this batch's device."""
        return to_tensor(array, self.device)

    def maximum(self, entity: str, rows: Tensor) -> Tensor:
        """(envs, width): the maximum over each env's rows of this entity, or zeros if it has none."""
        if (np.diff(self.offsets[entity]) == 1).all():
            return rows
        every_row, starts = torch.arange(len(rows), device=self.device), self.tensor(self.offsets[entity][:-1])
        return torch.nn.functional.embedding_bag(every_row, rows, starts, mode="max")

    def joined(self, rows: Mapping[str, Tensor], entities: Sequence[str]) -> Tensor:
        """The rows of several entities in the order of a shared action's entries: env by env."""
        if len(entities) == 1:
            return rows[entities[0]]
        places = np.concatenate(list(joint_rows(self.offsets, entities).values()))
        return torch.cat([rows[name] for name in entities])[self.tensor(places.argsort())]


def pack(spec: Spec, observations: Batch | Array, device: torch.device | str = "cpu") -> PackedBatch:
    """Pack an observation or a batch, ragged, padded or flat. Raises `EncodeError` if it is not of this spec."""
    return pack_ragged(spec, as_batch(spec, observations)[0], device)


def pack_ragged(spec: Spec, batch: Batch, device: torch.device | str) -> PackedBatch:
    """`pack` for a ragged batch whose structure has been checked."""
    arrays = {key: batch[key] for rows in spec.layout.rows.values() for key in rows.fields}
    tensors = {key: to_tensor(each.values if type(each) is Ragged else each, device) for key, each in arrays.items()}
    offsets = {name: batch[name].offsets for name in spec.entities}
    return PackedBatch(tensors, offsets, len(next(iter(arrays.values()))))


def to_tensor(array: Array, device: torch.device | str) -> Tensor:
    """PyTorch takes neither negative strides nor read-only arrays, so those are copied."""
    is_plain = array.size and array.flags.c_contiguous and array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_plain else array.copy()).to(device)


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def owners_of(offsets: Array) -> Array:
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def only_visible(rows: Mapping[str, Tensor], visible: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With zeros for the rows that are not `visible`, which has bools for some entities."""
    return {name: each * visible[name][:, None] if name in visible else each for name, each in rows.items()}


def padded_rows(rows: Tensor, offsets: Array) -> tuple[Tensor, Tensor]:
    """(envs, most rows, width) with zeros for padding, and where each row is among its first two axes, flattened."""
    lengths = offsets[1:] - offsets[:-1]
    size, longest = len(lengths), int(lengths.max(initial=0))
    places = to_tensor(np.arange(len(rows)) + (np.arange(size) * longest - offsets[:-1]).repeat(lengths), rows.device)
    if len(rows) < size * longest:
        rows = rows.new_zeros((size * longest, rows.shape[1])).index_copy_(0, places, rows)
    return rows.reshape(size, longest, rows.shape[1]), places
