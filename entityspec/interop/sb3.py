"""A Stable-Baselines3 features extractor that follows from a spec."""

from collections.abc import Iterable, Mapping

import numpy as np
from gymnasium import spaces

from entityspec.env import observation_space as space_of
from entityspec.errors import EncodeError, SpecError, needs_extra, show, suggest
from entityspec.spec import Spec
from entityspec.spec.layout import GLOBAL, RowLayout, mask_key

with needs_extra("sb3"):
    import torch
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import Tensor, nn

MAX_CATEGORIES = 2**24  # Stable-Baselines3 hands every array over as float32, which is exact up to here


class EntityExtractor(BaseFeaturesExtractor):
    """Turns the observations of `PadEntities` into `features_dim` numbers, followed by the rows that actions refer to.

    Each row becomes `width` numbers: bounded features are scaled to -1..1, and each index feature gets an
    embedding of `embedding_dim`. Rows are pooled by type, read again beside that summary, so that they can
    be related to one another, and pooled once more. Neither the rows' order nor padding changes the result.

    An action with a slot for each actor or target needs to know which row is which. For the entities named
    in `keep_rows`, each slot's own `width` numbers follow the pooled ones, with zeros for padding. By default
    those are the entities that act or are targets; `keep_rows=()` keeps none.
    """

    def __init__(
        self,
        observation_space: spaces.Space[object],
        spec: Spec,
        *,
        features_dim: int = 128,
        width: int = 64,
        embedding_dim: int = 16,
        keep_rows: Iterable[str] | None = None,
    ) -> None:
        _check_space(observation_space, spec)
        if keep_rows is None:
            keep_rows = [name for name in spec.entities if name in spec.layout.involved]
        kept = [keep_rows] if isinstance(keep_rows, str) else list(keep_rows)
        for name in kept:
            if name not in spec.entities:
                raise SpecError(f"keep_rows names the unknown entity {show(name)} ({suggest(name, spec.entities)})")
        slots = sum(spec.entities[name].max_count or 0 for name in kept)
        super().__init__(observation_space, features_dim + slots * width)
        self.names = list(spec.entities)
        self.kept = [self.names.index(name) for name in kept]
        # Lists, because a ModuleDict refuses names such as "keys" or "a.b".
        self.readers = nn.ModuleList(_RowReader(spec.layout.rows[name], width, embedding_dim) for name in self.names)
        self.globals = _RowReader(spec.layout.rows[GLOBAL], width, embedding_dim) if spec.globals else None
        summary_width = len(self.names) * (2 * width + 1) + bool(spec.globals) * width
        self.contexts = nn.ModuleList(nn.Linear(summary_width, width) for _ in self.names)
        self.rereaders = nn.ModuleList(nn.Sequential(nn.ReLU(), nn.Linear(width, width)) for _ in self.names)
        self.output = nn.Sequential(nn.Linear(summary_width, features_dim), nn.ReLU())

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Takes a padded batch, in its own dtypes or as floats, and gives (batch, `self.features_dim`)."""
        masks = [_real_rows(observations, name) for name in self.names]
        shared = [] if self.globals is None else [self.globals(observations).relu()]
        rows = [read(observations) for read in self.readers]
        active = [each.relu() * mask for each, mask in zip(rows, masks, strict=True)]
        summary = torch.cat([*map(_pool, active, masks), *shared], dim=1)
        active = [
            reread(each + context(summary)[:, None]).relu() * mask
            for each, mask, context, reread in zip(rows, masks, self.contexts, self.rereaders, strict=True)
        ]
        pooled = self.output(torch.cat([*map(_pool, active, masks), *shared], dim=1))
        return torch.cat([pooled, *(active[position].flatten(1) for position in self.kept)], dim=1)


class _RowReader(nn.Module):
    """One linear layer over a row's scaled columns and the embeddings of its index features."""

    middle: Tensor
    reach: Tensor

    def __init__(self, layout: RowLayout, width: int, embedding_dim: int) -> None:
        super().__init__()
        counts = {slot.key: len(slot.categories) for slot in layout.slots if slot.own and slot.categories}
        for key, count in counts.items():
            if count > MAX_CATEGORIES:
                raise SpecError(
                    f"{key} has {count:,} categories: Stable-Baselines3 keeps at most {MAX_CATEGORIES:,} apart "
                    "(lower the cap, or hide the feature with FilterEntities)"
                )
        self.name, self.index_keys = layout.name, list(counts)
        self.batch_shape = (-1,) if layout.name == GLOBAL else (-1, layout.max_count or 0)
        self.embeddings = nn.ModuleList(nn.Embedding(count, embedding_dim) for count in counts.values())
        middle, reach = _scaling(layout)
        self.register_buffer("middle", middle)
        self.register_buffer("reach", reach)
        inputs = len(middle) + len(counts) * embedding_dim
        self.linear = nn.Linear(inputs or 1, width)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        # Rollout buffers give a global index a last axis of 1, which acting does not.
        indices = (observations[key].long().reshape(self.batch_shape) for key in self.index_keys)
        parts = [embed(each) for each, embed in zip(indices, self.embeddings, strict=True)]
        if len(self.middle):
            parts.append((observations[self.name].float() - self.middle) / self.reach)
        if not parts:  # an entity with no features: all that a row says is that it is there
            parts.append(observations[mask_key(self.name)].float()[..., None])
        rows: Tensor = self.linear(torch.cat(parts, dim=-1))
        return rows


def _scaling(layout: RowLayout) -> tuple[Tensor, Tensor]:
    """The middle and half the range of each column. One-hot columns, and those that lack a bound, stay as they are."""
    low, high = (bounds[layout.name].astype(np.float64) for bounds in layout.bounds())
    middle, reach = torch.zeros(len(low)), torch.ones(len(low))
    for slot in layout.slots:
        column, *_ = slot.table_columns()
        is_bounded = not column.is_flag and np.isfinite(np.array([column.low, column.high], float)).all()
        if is_bounded and (least := low[slot.start]) < (most := high[slot.start]):
            middle[slot.start : slot.stop], reach[slot.start : slot.stop] = least / 2 + most / 2, most / 2 - least / 2
    return middle, reach


def _real_rows(observations: Mapping[str, Tensor], name: str) -> Tensor:
    mask = observations[mask_key(name)].float()
    if not torch.equal(mask, mask.bool().float()):
        raise EncodeError(
            f"{mask_key(name)} holds values other than 0 and 1 (give VecNormalize norm_obs=False: "
            "it must not change masks and indices, and bounded features are scaled here)"
        )
    return mask[..., None]


def _pool(rows: Tensor, mask: Tensor) -> Tensor:
    """The maximum, mean and count of real rows. No value is negative and padding is 0, so it never wins."""
    count = mask.sum(dim=1)
    return torch.cat([rows.max(dim=1).values, rows.sum(dim=1) / count.clamp(min=1), count.log1p()], dim=1)


def _check_space(space: spaces.Space[object], spec: Spec) -> None:
    if not isinstance(spec, Spec):
        raise SpecError(f'spec = {show(spec)}: expected a Spec (give env.get_wrapper_attr("entity_spec"))')
    given = space.spaces if isinstance(space, spaces.Dict) else {}
    for key, part in space_of(spec, padded=True).items():
        if 0 not in (part.shape or ()) and (key not in given or given[key].shape != part.shape):
            raise SpecError(
                f"the observations have no {key!r} of shape {part.shape}, which the spec gives when padded "
                '(wrap the env in PadEntities, and give env.get_wrapper_attr("entity_spec"))'
            )
    if empty := [key for key, part in given.items() if 0 in (part.shape or ())]:
        raise SpecError(
            f"{empty} have no columns, and Stable-Baselines3's predict fails on empty arrays (leave them out with "
            f"gymnasium.wrappers.FilterObservation(env, {[key for key in given if key not in empty]}))"
        )
