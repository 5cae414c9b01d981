"""`EntityPolicy`: a network for a spec, with the checks and the forms of observations and actions around it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from entityspec.encoding.encoder import Batch
from entityspec.env.actions import Actions
from entityspec.errors import SpecError, show
from entityspec.nn import checkpoint
from entityspec.nn.distributions import ClippedNormal, MaskedChoice
from entityspec.nn.heads import ContinuousHead
from entityspec.nn.named import ByName, carry_over
from entityspec.nn.network import EntityNetwork, NetworkOutput
from entityspec.nn.observed import Observed
from entityspec.nn.options import Options
from entityspec.nn.packed import PackedBatch, owners_of, pack, tensors_of, to_array, to_tensor
from entityspec.nn.positions import EVEN, Positions, center_of
from entityspec.nn.scaling import Moments
from entityspec.nn.summary import summary_of
from entityspec.observer import Observer
from entityspec.recording.paths import local_path
from entityspec.spec.arrays import Array
from entityspec.spec.renaming import Renaming
from entityspec.spec.spec import Spec, check_spec_argument


class ActorScores(NamedTuple):
    """One action's part of a `PolicyOutput`, with an entry for each actor. Entries that are not `counted` are 0."""

    log_prob: Tensor
    entropy: Tensor
    offsets: Array  # where each env's actors start
    distribution: MaskedChoice | ClippedNormal
    counted: Tensor  # whether its `when` holds and it has a legal choice


class PolicyOutput(NamedTuple):
    """`actions` are as `step` takes them. The tensors have a number for each env, or shape () for one observation.

    `state` is the memory for the next step, or None if the policy has none. `entity_values` has a number for each row
    of each rewarded entity, and under "global" the value of the team's reward alone.
    """

    actions: Actions | Array
    log_prob: Tensor
    entropy: Tensor
    value: Tensor
    by_actor: dict[str, ActorScores]
    state: Tensor | None
    entity_values: dict[str, Tensor]


class EntityPolicy(nn.Module):
    """An actor and critic for `spec`, of `layers` layers over rows of `width` numbers. `print` tells what it sees.

    Where rows have positions, each actor reads the nearest `neighbours` rows of each entity, and the map around it.
    Otherwise, or with `neighbours=0`, it attends to all rows, with `heads` heads. `memory` is the size of a state that
    goes from step to step. `hide` names a `Flag`, whose rows reach the value and never the actions.

    Positions are the spec's, unless `position` names other features; `()` is none. Entities in `unplaced` have none,
    and only the first `axes` count. `cell` is the length that offsets are measured in, by default taken from the data.
    Each row also gets its offset from the entity `center`: by default the first with `max_count=1`; False is none.

    >>> spec = Spec({"unit": Entity("x", "y")}, actions={"go": Choice(3, actors="unit", masked=True)})
    >>> observation = spec.compile().encode({"unit": [(0, 0), (1, 2)], "go_mask": [[0, 0, 1], [0, 1, 0]]})
    >>> out = EntityPolicy(spec)(observation)
    >>> out.actions, out.log_prob.item()
    ({'go': array([2, 1])}, 0.0)
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        layers: int = 1,
        heads: int | None = None,
        embedding_dim: int = 8,
        memory: int = 0,
        neighbours: int = 32,
        position: str | Sequence[str] | None = None,
        unplaced: Sequence[str] = (),
        axes: int | None = None,
        cell: float | None = None,
        center: str | Literal[False] | None = None,
        hide: str | None = None,
    ) -> None:
        super().__init__()
        sizes = {"width": width, "layers": layers, "heads": heads, "embedding_dim": embedding_dim, "memory": memory}
        places = {"position": position, "unplaced": unplaced, "axes": axes, "cell": cell, "center": center}
        options = Options(**sizes, **places, neighbours=neighbours, hide=hide).settled(spec)  # type: ignore[arg-type]
        self.spec, self.options, self.memory = spec, attrs.asdict(options), options.memory
        self.network = EntityNetwork(spec, options)

    @property
    def positions(self) -> Positions | None:
        """Which entities are `placed`, and the size of a `cell`. None if no row has a position."""
        return self.network.positions

    @property
    def heads(self) -> ByName[nn.Module]:
        """The head of each action."""
        return self.network.heads

    @property
    def value_scale(self) -> Tensor:
        """The size of values, as `rescale_value` last set it."""
        return self.scale_of()

    def forward(
        self,
        observations: Batch | Array,
        actions: Actions | Array | None = None,
        *,
        state: Tensor | None = None,
        starts: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        deterministic: bool = False,
        rng: np.random.Generator | None = None,
        padded: bool | None = None,
    ) -> PolicyOutput:
        """Sample legal actions for an observation or a batch, in any form; or score the given `actions`.

        `deterministic` takes each actor's likeliest choice. Without `rng`, samples follow `torch.manual_seed`.
        Padded and flat observations get the actions of `PadEntities`, and `padded` asks for one form or the other.
        An illegal action has the log-probability -inf.

        `state` is the last step's `out.state`, or None for an empty memory. `starts` has a bool for each observation,
        and clears the memory before that one is read. With `lengths`, the batch is sequences of so many steps, back to
        back, and both states have a row for each sequence.
        """
        observed, inputs = _uncompiled(self._inputs)(observations, padded, state, starts, lengths)
        inputs |= _uncompiled(self._choices)(observed, actions, deterministic, rng)
        output: PolicyOutput = _uncompiled(self._output)(observed, actions, self.network(**inputs))
        return output

    def value(
        self,
        observations: Batch | Array,
        *,
        state: Tensor | None = None,
        starts: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> Tensor:
        """The value of each observation, without the work of the actions."""
        value: Tensor = self.network(**self._inputs(observations, False, state, starts, lengths)[1], actor=False).value
        return value

    def _inputs(
        self, observations: Batch | Array, padded: bool | None, state: Any, starts: Any, lengths: Any
    ) -> tuple[Observed, dict[str, Any]]:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise SpecError("torch.jit.trace would freeze the observation (give policy.network to torch.export)")
        observed, device = Observed(self.spec, observations, padded), self.value_scale.device
        tensors, counts = tensors_of(self.spec, observed.batch, device)
        if observed.is_single:
            tensors = {key: each if self.spec.layout.fields[key].entities else each[0] for key, each in tensors.items()}
        inputs = {"observations": tensors, "counts": None if observed.is_single else counts}
        return observed, inputs | self._memory_inputs(observed.size, state, starts, lengths)

    def _memory_inputs(self, size: int, state: Any, starts: Any, lengths: Any) -> dict[str, Tensor]:
        if not self.memory:
            if state is not None:
                raise SpecError("the policy has no memory for this state (make it with memory=64, for example)")
            return {}
        given = {"state": state, "starts": starts, "lengths": lengths}
        inputs = {name: _as_tensor(each, self.value_scale.device) for name, each in given.items() if each is not None}
        if (steps := inputs.get("lengths")) is not None:
            if steps.ndim != 1 or steps.is_floating_point() or steps.sum() != size or (steps < 1).any():
                raise SpecError(f"lengths = {show(lengths)}: expected positive whole numbers that add up to {size}")
            inputs["lengths"] = steps.long()
        for name, shape, dtype in (
            ("state", (size if steps is None else len(steps), self.memory), self.value_scale.dtype),
            ("starts", (size,), torch.bool),
        ):
            if name in inputs:
                if inputs[name].shape != shape and (1, *inputs[name].shape) != shape:
                    raise SpecError(
                        f"{name} has shape {tuple(inputs[name].shape)}: expected {shape} (give a row for each env)"
                    )
                inputs[name] = inputs[name].reshape(shape).to(dtype)
        return inputs

    def _choices(
        self, observed: Observed, actions: Any, deterministic: bool, rng: np.random.Generator | None
    ) -> dict[str, dict[str, Tensor]]:
        """The given actions as the network takes them, or the noise to sample others from."""
        device, noise = self.value_scale.device, {}
        if actions is not None:
            return {"actions": {name: to_tensor(each, device) for name, each in observed.checked(actions).items()}}
        if deterministic:
            return {}
        rng = rng or np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        for name, action in self.spec.layout.conditions_first.items():
            draw = rng.random if action.is_discrete else rng.standard_normal
            noise[name] = to_tensor(draw((observed.context.actor_count(action), *action.shape), np.float32), device)
        return {"noise": noise}

    def _output(self, observed: Observed, actions: Any, out: NetworkOutput) -> PolicyOutput:
        assert out.value is not None
        by_actor, log_prob, entropy = {}, torch.zeros_like(out.value), torch.zeros_like(out.value)
        for name, (values, counted, distribution) in out.actions.items():
            offsets = observed.context.actor_offsets(self.spec.layout.actions[name])
            each = [part.where(counted, 0) for part in (distribution.log_prob(values), distribution.entropy())]
            by_actor[name] = ActorScores(each[0], each[1], offsets, distribution, counted)
            owners = to_tensor(owners_of(offsets), counted.device)
            log_prob = log_prob.index_add(0, owners, each[0].to(log_prob.dtype))
            entropy = entropy.index_add(0, owners, each[1].to(entropy.dtype))
        if actions is None:
            actions = observed.as_actions({name: to_array(each.values) for name, each in out.actions.items()})
        value, state = out.value, out.state
        if observed.is_single:
            log_prob, entropy, value, state = log_prob[0], entropy[0], value[0], None if state is None else state[0]
        return PolicyOutput(actions, log_prob, entropy, value, by_actor, state, out.entity_values)

    def update_statistics(
        self,
        observations: Batch | Array,
        actions: Actions | Array | None = None,
        *,
        gather: Callable[[Array], Sequence[Array]] | None = None,
    ) -> None:
        """Add to the running statistics that scale numbers and positions. Nothing else changes them.

        `actions` set the scale of each `Continuous`. In a policy's first call, that moves its outputs to where these
        actions are. Later calls keep its outputs. With several processes, `gather` takes this one's array and gives
        those of all, so that all keep the same statistics.
        """
        observed = Observed(self.spec, observations, None)
        measured = [*self.network.measure(PackedBatch(*tensors_of(self.spec, observed.batch, "cpu")))]
        values = None if actions is None else observed.checked(actions)
        for name, head in self.network.heads.items():
            if isinstance(head, ContinuousHead):
                taken = np.empty((0, len(head.log_deviation))) if values is None else observed.counted(name, values)
                measured.append((head.add, Moments.of(taken.reshape(len(taken), len(head.log_deviation)))))
        own, ends = np.hstack([moments for _, moments in measured]), np.cumsum([len(each.size) for _, each in measured])
        whole = reduce(Moments.merged, (Moments(*each) for each in (gather(own) if gather else [own])))
        for (add, _), moments in zip(measured, np.hsplit(np.array(whole), ends[:-1]), strict=True):
            add(Moments(*moments))
        self.network.refresh()

    @torch.no_grad()
    def centers(self, observations: Batch | Array) -> Array | None:
        """(envs, axes): where the `center` is, in standard deviations from the field's middle. None without one."""
        positions, center = self.positions, self.network.options.center
        if not (positions and center):
            return None
        batch = pack(self.spec, observations, self.value_scale.device)
        return to_array(center_of(batch, positions(batch, {}), center, has_gaps=True)) * EVEN

    def rescale_value(self, scale: float, name: str | None = None) -> None:
        """Say how large values are, or the `entity_values` of `name`, so that the critic can work with numbers near 1.

        The values stay as they are.
        """
        (self.network.critic if name is None else self.network.entity_critics[name]).rescale(scale)

    def scale_of(self, name: str | None = None) -> Tensor:
        """What `rescale_value` last set."""
        return (self.network.critic if name is None else self.network.entity_critics[name]).scale

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, the options and the spec into the folder `path`, all or nothing."""
        checkpoint.write(path, self.spec, self.options, self.state_dict())

    def export(self, path: str | os.PathLike[str], *, observer: Observer | None = None, cases: int = 32) -> None:
        """Write policy.onnx, a manifest and so many test `cases` into the folder `path`, for `Agent` or any language.

        With an `observer`, an `Agent` decides from the game's own state. The critic is left out. It needs the `onnx`
        extra, and raises `SpecError`, with nothing written, unless the graph decides as this policy does.
        """
        from entityspec.nn.export import export

        export(self.network, local_path(path), observer, cases)

    @classmethod
    def load(cls, path: str | os.PathLike[str], spec: Spec | None = None, *, drop: Iterable[str] = ()) -> EntityPolicy:
        """Read what `save` wrote, onto the CPU. This runs no code from the files.

        With a `spec`, the result is the saved policy's `for_spec(spec, drop=drop)`.
        """
        saved = checkpoint.read(path, cls)
        return saved if spec in (None, saved.spec) and not drop else saved.for_spec(spec or saved.spec, drop=drop)

    def for_spec(self, spec: Spec, *, drop: Iterable[str] = ()) -> EntityPolicy:
        """A new policy with these weights, kept by name. Raises `SpecError` if some would be lost.

        `spec` may differ in each `max_count`, in bounds and in order, and may have more entities, features,
        categories, actions and choices. Weights follow its `renamed`. `drop` names what it may lack: "entity",
        "entity.feature", "global.feature" or "action".
        """
        check_spec_argument(spec)
        renaming = Renaming(self.spec, spec, drop)
        with torch.random.fork_rng(devices=[]):  # so that every process gives new parts the same weights
            torch.default_generator.manual_seed(0)
            policy = type(self)(spec, **attrs.asdict(self.network.options.renamed(renaming)))
        carry_over(self.network, policy.to(self.value_scale).network, renaming)
        return policy

    def __repr__(self) -> str:
        return summary_of(self.network)


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` must leave NumPy's work alone. As a decorator, `disable` would cost each import a second."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function  # type: ignore[no-untyped-call]


def _as_tensor(given: Any, device: torch.device) -> Tensor:
    return given.to(device) if isinstance(given, Tensor) else to_tensor(np.asarray(given), device)
