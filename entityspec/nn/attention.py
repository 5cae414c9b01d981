"""Attention over each env's own rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.embedding import MAX_WIDTH
from entityspec.nn.packed import PackedBatch, Rows, Slots, in_order
from entityspec.spec.checks import check_count

MAX_LAYERS = 256

_FREQUENCIES = 0.8, 12.0  # radians for half the field: the lowest never wraps round, the highest tells cells apart


class EntityTransformer(nn.Module):
    """`layers` of attention among the rows of each env, with `heads` heads, by default one for each 16 of `width`.

    Envs with about as many rows are worked on together, so the cost follows the rows that are there. With `axes`,
    rows have positions. Queries, keys and values are then rotated by them, so that what one row reads from
    another depends on the offset between the two.
    """

    frequencies: Tensor
    quarter_turn: Tensor

    def __init__(self, width: int, layers: int, *, heads: int | None = None, axes: int = 0) -> None:
        super().__init__()
        width = check_count(width, "width", MAX_WIDTH)
        self.heads = max(1, width // 16) if heads is None else check_count(heads, "heads", MAX_WIDTH)
        if width % (2 * self.heads):
            raise SpecError(f"width = {width}: expected an even size for each of {self.heads} heads (use 32 or 64)")
        self.blocks = nn.ModuleList(_Block(width, self.heads) for _ in range(check_count(layers, "layers", MAX_LAYERS)))
        self.norm = nn.LayerNorm(width)
        self.register_buffer("frequencies", _frequencies(width, self.heads, axes), persistent=False)
        quarter_turn = torch.kron(torch.eye(width // 2 if axes else 0), torch.tensor([[0.0, 1], [-1, 0]]))
        self.register_buffer("quarter_turn", quarter_turn, persistent=False)

    def forward(
        self,
        rows: Rows,
        batch: PackedBatch,
        wanted: Sequence[str] | None = None,
        *,
        targets: Sequence[str] = (),
        positions: Rows | None = None,
        visible: Rows | None = None,
    ) -> dict[str, Tensor]:
        """From (rows, width) for each entity of `batch` to the same for those that are `wanted`, by default all.

        The last layer updates only those. Any other `targets` are given too, as that layer reads them.
        `positions` has (rows, axes) for some entities, and the others are at the origin. `visible` has a bool
        for each row of some entities, and no row attends to one that is not.
        """
        names, wanted, groups = [*rows], [*(wanted or rows)], batch.groups(*rows)
        slots = [Slots(group, *names) for group in groups]
        masks = [each.is_real for each in slots]
        if visible:
            seen = batch.joined({name: visible.get(name, batch.owners(name) >= 0) for name in names}, names)
            masks = [each.padded(seen) & (True if each.is_real is None else each.is_real) for each in slots]
        everyone = _Side(slots, masks, self._turns(batch, positions, names))
        states = batch.joined(rows, names)
        *earlier, last = self.blocks
        for block in earlier:
            states = block(states, everyone, states, everyone)
        rows = batch.unjoined(states, names) if earlier else rows
        askers = _Side([Slots(group, *wanted) for group in groups], masks, self._turns(batch, positions, wanted))
        output = batch.unjoined(self.norm(last(batch.joined(rows, wanted), askers, states, everyone)), wanted)
        return output | {name: self.norm(rows[name]) for name in targets if name not in wanted}

    def _turns(self, batch: PackedBatch, positions: Rows | None, names: Sequence[str]) -> "_Turns | None":
        if not positions:
            return None
        origins = {
            name: torch.zeros((batch.length(name), len(self.frequencies)), device=batch.device) for name in names
        }
        angles = (batch.joined({**origins, **positions}, names)[:, :, None] * self.frequencies).sum(1)
        angles = angles[:, :, None].expand(-1, -1, 2).flatten(1)
        return _Turns(angles.cos(), angles.sin(), self.quarter_turn)


class _Turns(NamedTuple):
    """The rotary position encoding: for each row, an angle by which each pair of a vector's numbers turns."""

    cosines: Tensor
    sines: Tensor
    quarter_turn: Tensor


class _Side(NamedTuple):
    """The rows that ask, or those that answer: their slots in each group of envs, and which may be attended to."""

    slots: list[Slots]
    masks: list[Tensor | None]
    turns: _Turns | None

    def turned(self, vectors: Tensor, sign: int = 1) -> Tensor:
        if (turns := self.turns) is None:
            return vectors
        turned = torch.addcmul(vectors * turns.cosines, vectors @ turns.quarter_turn, turns.sines, value=sign)
        return turned.to(vectors.dtype)


def _frequencies(width: int, heads: int, axes: int) -> Tensor:
    """(axes, pairs of numbers). Half of each head's pairs turn, each with one axis. Heads differ in frequency."""
    pairs = width // heads // 2
    frequencies = torch.zeros(axes, heads, pairs)
    turning = min(pairs, max(axes, pairs // 2)) if axes else 0
    for axis in range(min(axes, turning)):
        count = len(range(axis, turning, axes))
        spread = np.geomspace(*_FREQUENCIES, count * heads).reshape(count, heads).T
        frequencies[axis, :, axis:turning:axes] = torch.tensor(spread)
    return frequencies.reshape(axes, width // 2)


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.mlp = feed_forward(width)

    def forward(self, states: Tensor, askers: _Side, others: Tensor, answerers: _Side) -> Tensor:
        """Update `states` by what they read from `others`. Both are (rows, width)."""
        normed = self.norm(others)
        queries = askers.turned(self.query(normed if states is others else self.norm(states)))
        keys, values = answerers.turned(self.key(normed)), answerers.turned(self.value(normed))
        parts = []
        for ours, theirs, mask in zip(askers.slots, answerers.slots, answerers.masks, strict=True):
            padded = ours.padded(queries), theirs.padded(keys), theirs.padded(values)
            query, key, value = (torch.unflatten(each, 2, (self.heads, -1)).transpose(1, 2) for each in padded)
            parts.append(ours.unpadded(_attend(query, key, value, mask).transpose(1, 2).flatten(2)))
        states = states + self.output(askers.turned(in_order(*zip(*parts, strict=True)), -1))
        result: Tensor = states + self.mlp(states)
        return result


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    mask = None if mask is None else mask[:, None, None]
    if not torch.compiler.is_compiling():
        return nn.functional.scaled_dot_product_attention(query, key, value, mask)
    # PyTorch's own picks its kernel by the lengths, which an exported graph does not know.
    scores: Tensor = query @ key.mT * query.shape[-1] ** -0.5
    return (scores if mask is None else scores.where(mask, -1e4)).softmax(-1) @ value
