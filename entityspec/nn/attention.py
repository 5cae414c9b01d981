"""Attention over each env's own rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.encoding.ragged import joint_rows
from entityspec.errors import SpecError
from entityspec.nn.embedding import MAX_WIDTH
from entityspec.nn.packed import PackedBatch
from entityspec.spec.arrays import Array, row_count
from entityspec.spec.checks import check_count

MAX_LAYERS = 256

_MOST_PADDING = 256  # padding rows in one group of envs, which cost about as much as running one more group
_FREQUENCIES = 0.8, 12.0  # radians for half the field: the lowest never wraps round, the highest tells cells apart


class EntityTransformer(nn.Module):
    """`layers` of attention among the rows of each env, with `heads` heads, by default one for each 16 of `width`.

    Envs with about as many rows are worked on together, so the cost follows the rows that are there. With `axes`,
    rows have positions. Queries, keys and values are then rotated by them, so that what one row reads from
    another depends on the offset between the two.
    """

    frequencies: Tensor

    def __init__(self, width: int, layers: int, *, heads: int | None = None, axes: int = 0) -> None:
        super().__init__()
        width = check_count(width, "width", MAX_WIDTH)
        self.heads = max(1, width // 16) if heads is None else check_count(heads, "heads", MAX_WIDTH)
        if width % (2 * self.heads):
            raise SpecError(f"width = {width}: expected an even size for each of {self.heads} heads (use 32 or 64)")
        self.blocks = nn.ModuleList(_Block(width, self.heads) for _ in range(check_count(layers, "layers", MAX_LAYERS)))
        self.norm = nn.LayerNorm(width)
        self.register_buffer("frequencies", _frequencies(width, self.heads, axes), persistent=False)

    def forward(
        self,
        rows: Mapping[str, Tensor],
        batch: PackedBatch,
        wanted: Sequence[str] | None = None,
        *,
        targets: Sequence[str] = (),
        positions: Mapping[str, Tensor] | None = None,
        visible: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """From (rows, width) for each entity of `batch` to the same for those that are `wanted`, by default all.

        The last layer updates only those. Any other `targets` are given too, as that layer reads them.
        `positions` has (rows, axes) for some entities, and the others are at the origin. `visible` has a bool
        for each row of some entities, and no row attends to one that is not.
        """
        wanted, visible = list(rows if wanted is None else wanted), visible or {}
        groups = _Groups(batch, [*dict.fromkeys([*wanted, *rows])])  # so that each env's wanted rows come first
        states = groups.spread(rows)
        masks: Sequence[Tensor | None] = [None] * len(states)
        if visible or groups.has_padding:
            everyone = {name: each.new_ones(len(each), dtype=torch.bool) for name, each in rows.items()}
            masks = [each[:, None, None] for each in groups.spread({**everyone, **visible})]
        turns: Sequence[Tensor | None] = [None] * len(states)
        if positions:
            turns = groups.spread({name: self._turns(positions.get(name), len(each)) for name, each in rows.items()})
        *earlier, last = self.blocks
        for block in earlier:
            states = list(map(block, states, masks, turns))
        output = groups.gather(list(map(last, states, masks, turns, groups.most_rows(wanted))), wanted)
        if others := [name for name in targets if name not in wanted]:
            output |= groups.gather(states, others) if earlier else {name: rows[name] for name in others}
        return {name: self.norm(each) for name, each in output.items()}

    def _turns(self, positions: Tensor | None, count: int) -> Tensor:
        """The rotary position encoding: for each row and each pair of a vector's numbers, a unit complex number."""
        if positions is None:
            positions = self.frequencies.new_zeros((count, len(self.frequencies)))
        angles = positions.to(self.frequencies.dtype) @ self.frequencies
        return torch.complex(angles.cos(), angles.sin())


class _Groups:
    """Envs in groups, each padded to its longest. An env's rows are those of `names`, one entity after the other."""

    def __init__(self, batch: PackedBatch, names: list[str]) -> None:
        self._batch, self._names = batch, names
        offsets = row_count(batch.offsets, tuple(names))
        self._envs = list(_similar(offsets[1:] - offsets[:-1]))
        joint = joint_rows(batch.offsets, names)
        self._slots = {name: rows - offsets[batch.owners[name]] for name, rows in joint.items()}
        self._shapes = list(zip(map(len, self._envs), self.most_rows(names), strict=True))
        self._sizes = [count * longest for count, longest in self._shapes]
        self._all_places = self._places([longest for _, longest in self._shapes], names)
        self.has_padding = sum(self._sizes) > offsets[-1]

    def most_rows(self, names: list[str]) -> list[int]:
        """For each group, the most rows that an env has of these entities together."""
        lengths = np.diff(row_count(self._batch.offsets, tuple(names)))
        return [int(lengths[envs].max(initial=0)) for envs in self._envs]

    def _places(self, lengths: list[int], names: list[str]) -> Tensor:
        """Where the rows of `names` are, if the groups lie end to end with these lengths for each env."""
        starts, first = np.empty(self._batch.size, np.int64), 0
        for envs, length in zip(self._envs, lengths, strict=True):
            starts[envs] = first + length * np.arange(len(envs))
            first += length * len(envs)
        places = [starts[self._batch.owners[name]] + self._slots[name] for name in names]
        return self._batch.tensor(np.concatenate(places))

    def spread(self, rows: Mapping[str, Tensor]) -> list[Tensor]:
        """(envs, longest, ...) for each group, with zeros for padding."""
        joined = torch.cat([rows[name] for name in self._names])
        padded = joined.new_zeros((sum(self._sizes), *joined.shape[1:])).index_copy_(0, self._all_places, joined)
        parts = zip(torch.split(padded, self._sizes), self._shapes, strict=True)
        return [part.view(*shape, *joined.shape[1:]) for part, shape in parts]

    def gather(self, states: list[Tensor], names: list[str]) -> dict[str, Tensor]:
        """The inverse of `spread`, for some entities. `states` may end after their rows."""
        places = self._places([each.shape[1] for each in states], names)
        rows = torch.cat([each.flatten(0, 1) for each in states]).index_select(0, places)
        return dict(zip(names, torch.split(rows, [len(self._slots[name]) for name in names]), strict=True))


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


def _frequencies(width: int, heads: int, axes: int) -> Tensor:
    """(axes, pairs of numbers). Half of each head's pairs turn, each with one axis. Heads differ in frequency."""
    pairs = width // heads // 2
    frequencies = torch.zeros(axes, heads, pairs)
    turning = min(pairs, max(axes, pairs // 2)) if axes else 0
    for axis in range(min(axes, turning)):
        count = len(range(axis, turning, axes))
        spread = np.geomspace(*_FREQUENCIES, count * heads).reshape(count, heads).T
        frequencies[axis, :, axis:turning:axes] = torch.from_numpy(spread)
    return frequencies.reshape(axes, width // 2)


def _turned(vectors: Tensor, turns: Tensor) -> Tensor:
    """Rotate each pair of numbers along the last axis."""
    return torch.view_as_real(torch.view_as_complex(torch.unflatten(vectors, -1, (-1, 2))) * turns).flatten(-2)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, states: Tensor, mask: Tensor | None, turns: Tensor | None, kept: int | None = None) -> Tensor:
        """From (envs, rows, width) to the same, or to that of each env's first `kept` rows."""
        normed = self.norm(states)
        keys, values = self.key(normed), self.value(normed)
        if kept is not None:
            states, normed = states[:, :kept], normed[:, :kept]
        queries = self.query(normed)
        if turns is not None:
            queries, keys, values = _turned(queries, turns[:, :kept]), _turned(keys, turns), _turned(values, turns)
        queries, keys, values = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in (queries, keys, values)
        )
        read = nn.functional.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
        states = states + self.output(read if turns is None else _turned(read, turns[:, :kept].conj()))
        result: Tensor = states + self.mlp(states)
        return result
