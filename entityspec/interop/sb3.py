"""A Stable-Baselines3 features extractor that follows from a spec."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from entityspec.env import PadEntities
from entityspec.env import observation_space as space_of
from entityspec.env.makers import Env
from entityspec.errors import EncodeError, SpecError, needs_extra, show, suggest
from entityspec.spec import Spec
from entityspec.spec.arrays import Arrays
from entityspec.spec.layout import GLOBAL, mask_key
from entityspec.spec.spec import check_spec_argument

with needs_extra("sb3"):
    import torch
    from stable_baselines3.common.preprocessing import is_image_space
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import Tensor, nn

    from entityspec.nn import EntityEmbedding, PackedBatch


class PadForSB3(gymnasium.ObservationWrapper[Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """`PadEntities`, with the changes that Stable-Baselines3 needs for some specs.

    Arrays with no columns, as a featureless entity has, are left out, since `predict` fails on them. Arrays that
    it would take for images, and so transpose and rescale, become int16. `discrete` is that of `PadEntities`.
    """

    def __init__(self, env: Env, *, discrete: bool = False) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, discrete=discrete)
        is_padded = isinstance(env, PadEntities)  # as when Gymnasium makes the env again from its spec
        super().__init__(env if is_padded else PadEntities(env, discrete=discrete))
        self.entity_spec, self.action_masks = map(self.env.get_wrapper_attr, ("entity_spec", "action_masks"))
        self._boxes: dict[str, Any] = {
            key: spaces.Box(0, 255, box.shape, np.int16) if is_image_space(box) else box
            for key, box in space_of(self.entity_spec, padded=True).items()
            if 0 not in (box.shape or ())
        }
        self.observation_space = spaces.Dict(list(self._boxes.items()))

    def observation(self, observation: Arrays) -> Arrays:
        return {key: observation[key].astype(box.dtype, copy=False) for key, box in self._boxes.items()}


class EntityExtractor(BaseFeaturesExtractor):
    """Turns the observations of `PadEntities` into `features_dim` numbers, followed by the rows that actions refer to.

    An `EntityEmbedding` makes `width` numbers of each row. Rows are pooled by type, read again beside that
    summary, so that they can be related to one another, and pooled once more. Neither the rows' order nor
    padding changes the result.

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
        self.spec, self.names = spec, list(spec.entities)
        self.kept = [self.names.index(name) for name in kept]
        self.embedding = EntityEmbedding(spec, width, embedding_dim=embedding_dim)
        summary_width = len(self.names) * (2 * width + 1) + width
        self.contexts = nn.ModuleList(nn.Linear(summary_width, width) for _ in self.names)
        self.rereaders = nn.ModuleList(nn.Sequential(nn.ReLU(), nn.Linear(width, width)) for _ in self.names)
        self.output = nn.Sequential(nn.Linear(summary_width, features_dim), nn.ReLU())

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Takes a padded batch, in its own dtypes or as floats, and gives (batch, `self.features_dim`)."""
        masks = [_real_rows(observations, name) for name in self.names]
        real = {name: mask[..., 0].bool() for name, mask in zip(self.names, masks, strict=True)}
        embedded = self.embedding(self._packed(observations, real))
        shared = embedded[GLOBAL].relu()
        rows = [
            shared.new_zeros((*slots.shape, shared.shape[1])).index_put((slots,), embedded[name])
            for name, slots in real.items()
        ]
        active = [each.relu() * mask for each, mask in zip(rows, masks, strict=True)]
        summary = torch.cat([*map(_pool, active, masks), shared], dim=1)
        active = [
            reread(each + context(summary)[:, None]).relu() * mask
            for each, mask, context, reread in zip(rows, masks, self.contexts, self.rereaders, strict=True)
        ]
        pooled = self.output(torch.cat([*map(_pool, active, masks), shared], dim=1))
        return torch.cat([pooled, *(active[position].flatten(1) for position in self.kept)], dim=1)

    def _packed(self, observations: Mapping[str, Tensor], real: Mapping[str, Tensor]) -> PackedBatch:
        first, tensors = next(iter(observations.values())), {}
        for name, rows in self.spec.layout.rows.items():
            slots = real[name].shape if name in real else (len(first),)
            for key, field in rows.fields.items():
                # An array with no columns is left out, and rollout buffers give a global index one more axis.
                padded = observations.get(key, first.new_empty(0)).reshape(*slots, *field.shape)
                tensors[key] = padded[real[name]] if name in real else padded
        return PackedBatch(tensors, {name: slots.sum(1) for name, slots in real.items()})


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
    check_spec_argument(spec)
    given = space.spaces if isinstance(space, spaces.Dict) else {}
    if awkward := [key for key, part in given.items() if 0 in (part.shape or ()) or is_image_space(part)]:
        raise SpecError(
            f"Stable-Baselines3 fails on arrays with no columns, and changes those that look like images: {awkward} "
            "(wrap the env in entityspec.interop.sb3.PadForSB3 instead of PadEntities)"
        )
    for key, part in space_of(spec, padded=True).items():
        if 0 not in (part.shape or ()) and (key not in given or given[key].shape != part.shape):
            raise SpecError(
                f"the observations have no {key!r} of shape {part.shape}, which the spec gives when padded "
                '(wrap the env in PadEntities, and give env.get_wrapper_attr("entity_spec"))'
            )
