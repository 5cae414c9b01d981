"""`EntityPolicy`: the embedding, attention, heads and value of a spec, put together."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.encoding.encoder import Batch
from entityspec.env.actions import Actions
from entityspec.errors import SpecError, show
from entityspec.nn import checkpoint
from entityspec.nn.attention import EntityTransformer
from entityspec.nn.distributions import ClippedNormal, MaskedChoice
from entityspec.nn.embedding import EntityEmbedding
from entityspec.nn.heads import head_for
from entityspec.nn.named import ByName, carry_over
from entityspec.nn.observed import Observed
from entityspec.nn.packed import PackedBatch, only_visible, owners_of, pack, pack_ragged
from entityspec.nn.positions import OffsetEmbedding, Positions, center_name, position_names
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array
from entityspec.spec.features import Flag
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec


class ActorScores(NamedTuple):
    """One action's part of a `PolicyOutput`, with an entry for each actor. Entries that do not count are 0."""

    log_prob: Tensor
    entropy: Tensor
    offsets: Array  # where each env's actors start
    distribution: MaskedChoice | ClippedNormal


class PolicyOutput(NamedTuple):
    """`actions` are as `step` takes them. The tensors have a number for each env, or shape () for one observation."""

    actions: Actions | Array
    log_prob: Tensor
    entropy: Tensor
    value: Tensor
    by_actor: dict[str, ActorScores]


class EntityPolicy(nn.Module):
    """An actor and critic for `spec`: a transformer of `layers` layers over rows of `width` numbers.

    `position` names the features that place a row: by default x, y and any z, or a vector "position"; `()` is none.
    Attention sees the offsets between rows. Each row also gets its offset from the entity `center`: by default
    the first with a position and `max_count=1`; False is none. `hide` names a `Flag`, whose rows reach the value
    and never the actions.

    >>> spec = Spec({"unit": Entity("x", "y")}, actions={"go": Choice(3, actors="unit", masked=True)})
    >>> observation = spec.compile().encode({"unit": [(0, 0), (1, 2)], "go_mask": [[0, 0, 1], [0, 1, 0]]})
    >>> out = EntityPolicy(spec)(observation)
    >>> out.actions, out.log_prob.item()
    ({'go': array([2, 1])}, 0.0)
    """

    value_scale: Tensor

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        layers: int = 1,
        heads: int | None = None,
        embedding_dim: int = 8,
        position: str | Sequence[str] | None = None,
        center: str | Literal[False] | None = None,
        hide: str | None = None,
    ) -> None:
        super().__init__()
        self.spec, self.embedding = spec, EntityEmbedding(spec, width, embedding_dim=embedding_dim)
        position = position_names(spec, position)
        center = center_name(spec, position, center)
        self.positions = Positions(spec, position, center) if position else None
        axes, placed = (self.positions.axes, self.positions.columns) if self.positions else (0, {})
        self.offsets = ByName((name, OffsetEmbedding(axes, width)) for name in placed if center)
        self.summaries = ByName((name, nn.Linear(width, width, bias=False)) for name in spec.entities)
        self.transformer = EntityTransformer(width, layers, heads=heads, axes=axes)
        self.heads = ByName((name, head_for(action, width)) for name, action in spec.layout.actions.items())
        self.critic = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        self.register_buffer("value_scale", torch.ones(()))
        self._hiding_columns = _hiding_columns(spec, hide)
        sizes = {"width": width, "layers": layers, "heads": self.transformer.heads, "embedding_dim": embedding_dim}
        self.options = {name: int(size) for name, size in sizes.items()} | {
            "position": position,
            "center": center,
            "hide": hide,
        }

    def forward(
        self,
        observations: Batch | Array,
        actions: Actions | Array | None = None,
        *,
        deterministic: bool = False,
        rng: np.random.Generator | None = None,
        padded: bool | None = None,
    ) -> PolicyOutput:
        """Sample legal actions for an observation or a batch, in any form; or score the given `actions`.

        `deterministic` takes each actor's likeliest choice. Without `rng`, samples follow `torch.manual_seed`.
        Padded and flat observations get the actions of `PadEntities`, and `padded` asks for one form or the other.
        An illegal action has the log-probability -inf.
        """
        observed = Observed(self.spec, observations, padded)
        batch, context = pack_ragged(self.spec, observed.batch, self.value_scale.device), observed.context
        visible = {name: batch.tensors[name][:, column] == 0 for name, column in self._hiding_columns.items()}
        rows = self._read(batch, visible, self.spec.layout.actions.values())
        value = self._value(self._read(batch, {}) if visible else rows)
        given = None if actions is None else observed.values_of(actions)
        if given is None and not deterministic and rng is None:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
        values: dict[str, Array] = {}
        by_actor: dict[str, ActorScores] = {}
        log_prob = entropy = torch.zeros_like(value)
        for name, action in self.spec.layout.conditions_first.items():
            distribution = self.heads[name](rows, batch, context.legal(action))
            counted = _both(context.acting(action, values), distribution.has_choice())
            if given is None:
                values[name] = distribution.sample(None if deterministic else rng)
            else:
                values[name] = observed.checked(action, given[name], counted)
            each = [distribution.log_prob(values[name]), distribution.entropy()]
            if counted is not None:
                each = [torch.where(batch.tensor(counted), part, 0) for part in each]
            by_actor[name] = scores = ActorScores(each[0], each[1], context.actor_offsets(action), distribution)
            owners = batch.tensor(owners_of(scores.offsets))
            log_prob, entropy = log_prob.index_add(0, owners, each[0]), entropy.index_add(0, owners, each[1])
        if observed.is_single:
            log_prob, entropy, value = log_prob[0], entropy[0], value[0]
        return PolicyOutput(
            observed.as_actions(values) if actions is None else actions, log_prob, entropy, value, by_actor
        )

    def value(self, observations: Batch | Array) -> Tensor:
        """The value of each observation, without the work of the actions."""
        return self._value(self._read(pack(self.spec, observations, self.value_scale.device), {}))

    def _read(
        self, batch: PackedBatch, visible: Mapping[str, Tensor], actions: Collection[ActionLayout] = ()
    ) -> dict[str, Tensor]:
        """Run the network up to the heads. Gives a vector for the globals, and each actor and target of `actions`."""
        rows = self.embedding(batch, visible)
        positions = self.positions(batch, visible) if self.positions else {}
        for name, embed in self.offsets.items():
            rows[name] = rows[name] + embed(positions[name])
        active = only_visible({name: each.relu() for name, each in rows.items()}, visible)
        # Attention starts out as a mean, in which a lone row is lost among many. A maximum by entity is not.
        for name, summarise in self.summaries.items():
            active[GLOBAL] = active[GLOBAL] + summarise(batch.maximum(name, active[name]))
        wanted = [*dict.fromkeys([GLOBAL, *(name for action in actions for name in action.actors)])]
        targets = [*dict.fromkeys(name for action in actions for name in action.targets)]
        read: dict[str, Tensor] = self.transformer(
            active, batch, wanted, targets=targets, positions=positions, visible=visible
        )
        return read

    def _value(self, rows: Mapping[str, Tensor]) -> Tensor:
        value: Tensor = self.critic(rows[GLOBAL])[:, 0] * self.value_scale
        return value

    def update_statistics(self, observations: Batch | Array) -> None:
        """Add to the running statistics that scale unbounded numbers. Nothing else changes them."""
        batch = pack(self.spec, observations, self.value_scale.device)
        self.embedding.update_statistics(batch)
        if self.positions:
            self.positions.update_statistics(batch)

    @torch.no_grad()
    def rescale_value(self, scale: float) -> None:
        """Say how large values are, so that the critic can work with numbers near 1. Values stay as they are."""
        for weights in self.critic[-1].parameters():
            weights.mul_(self.value_scale / scale)
        self.value_scale.fill_(scale)

    def inherit(self, old: EntityPolicy) -> None:
        """Copy the scale of values from `old`. It is one step of `for_spec`, which carries all weights over."""
        self.value_scale.copy_(old.value_scale)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as safetensors, and the spec as JSON, into the folder `path`."""
        checkpoint.write(path, self.spec, self.options, self.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str], spec: Spec | None = None) -> EntityPolicy:
        """Read what `save` wrote, onto the CPU. This runs no code from the files.

        With a `spec`, the result is the saved policy's `for_spec(spec)`.
        """
        saved = checkpoint.read(path, cls)
        return saved if spec is None or spec == saved.spec else saved.for_spec(spec)

    def for_spec(self, spec: Spec) -> EntityPolicy:
        """A new policy with these weights, kept by name. Raises `SpecError` if some would be lost.

        `spec` may differ in each `max_count`, in bounds and in order, and may have more entities, features,
        categories, actions and choices.
        """
        with torch.random.fork_rng(devices=[]):  # so that every process gives new parts the same weights
            torch.default_generator.manual_seed(0)
            policy = type(self)(spec, **self.options).to(self.value_scale.device)  # type: ignore[arg-type]
        carry_over(self, policy)
        return policy


def _hiding_columns(spec: Spec, hide: str | None) -> dict[str, int]:
    slots = {name: spec.layout.rows[name].by_name.get(hide or "") for name in spec.entities}
    found = {name: slot for name, slot in slots.items() if slot}
    if hide is not None and not (found and all(isinstance(slot.feature, Flag) for slot in found.values())):
        raise SpecError(f"hide = {show(hide)}: expected a name that is a Flag in each entity that has it (declare one)")
    return {name: slot.start for name, slot in found.items()}


def _both(first: Array | None, second: Array | None) -> Array | None:
    """`first & second`, where None stands for all true."""
    return second if first is None else first if second is None else first & second
