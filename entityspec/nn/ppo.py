"""Proximal policy optimisation, for an `EntityPolicy` on a vector env."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from attrs import fields_dict, frozen
from gymnasium.vector import VectorEnv
from torch import Tensor

from entityspec import tree
from entityspec.encoding.ragged import Ragged, ranges
from entityspec.env.driver import Driver
from entityspec.env.policies import SEEDS
from entityspec.env.record import BatchRecord
from entityspec.env.turns import Turns
from entityspec.errors import SpecError
from entityspec.nn.advantages import ByCritic, Estimator
from entityspec.nn.opponents import SELF, Learning, Opponents, Seats
from entityspec.nn.optimizer import Optimizer, State, check_number, joined, split
from entityspec.nn.packed import owners_of, to_tensor
from entityspec.nn.policy import EntityPolicy
from entityspec.nn.processes import gathered, process_count, process_rank, variance_of
from entityspec.nn.progress import Episodes, Means, Progress
from entityspec.nn.rollouts import Decisions, Experience, Rollout, values_of
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_count
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec

_STEPS_FOR_A_REWARD = 10_000  # a shorter run is only a trial

_Lessons: TypeAlias = tuple[Decisions, Array, dict[str, Ragged], ByCritic]  # starts, advantages by action, targets


@frozen(kw_only=True)
class PPOSettings:
    """Over a run the learning rate falls to zero, and `entropy_weight` moves to `final_entropy_weight`.

    `novelty_weight` rewards taking the policy's `center` to places where it has rarely been, in the first half of a
    run. Without that, a policy in a dangerous world learns to stay at home before it has found any reward.

    In self-play, `past_share` of the games are against one of `past_versions` copies, taken evenly over the run.
    """

    rollout_steps: int | None = None  # of each env between updates: by default 8, or 32 for a policy with memory
    minibatch_size: int = 256
    epochs: int = 2
    learning_rate: float = 5e-3
    gamma: float = 0.96
    gae_lambda: float = 0.85
    clip: float = 0.2
    entropy_weight: float = 0.05
    final_entropy_weight: float = 0
    novelty_weight: float = 0.1
    value_weight: float = 0.5
    past_share: float = 0.2
    past_versions: int = 8

    def __attrs_post_init__(self) -> None:
        if self.rollout_steps is not None:
            check_count(self.rollout_steps, "rollout_steps", 2**31)
        for name in ("minibatch_size", "epochs", "past_versions"):
            check_count(getattr(self, name), name, 2**31)
        for name in ("learning_rate", "clip", *(name for name in fields_dict(PPOSettings) if name.endswith("weight"))):
            check_number(getattr(self, name), name)
        for name in ("gamma", "gae_lambda", "past_share"):
            check_number(getattr(self, name), name, 1)


def train_ppo(
    policy: Learning,
    envs: VectorEnv[Any, Any, Any],
    steps: int = 200_000,
    *,
    settings: PPOSettings | None = None,
    opponents: Opponents = SELF,
    seed: int | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> list[Progress]:
    """Train `policy` in place for at least `steps` steps of all `envs` together. Returns each update's `Progress`.

    `envs` is reset first, and may be wrapped and have any autoreset mode. `progress` is called after each update.

    In a game for several players `policy` plays every side, or is a dict with a policy for each player who learns.
    `opponents` do not learn, and may be any policy that `collect` takes. A dict fixes them by player. Otherwise each
    game draws one from the list, and a side for the learner. "self" stands for self-play.

    Under `torch.distributed` each process gives its own `envs`, and `steps` and minibatches count those of all.
    """
    history = []
    for update in PPO(policy, Driver(envs), steps, settings or PPOSettings(), opponents, seed):
        history.append(update)
        if progress:
            progress(update)
    return history


class PPO:
    """One run of `train_ppo`, which makes an update in each iteration. It goes on from an earlier one's `state()`."""

    def __init__(
        self,
        policy: Learning,
        driver: Driver,
        steps: int,
        settings: PPOSettings,
        opponents: Opponents,
        seed: int | None,
        state: State | None = None,
    ) -> None:
        self.settings, self.total, self.driver = settings, check_count(steps, "steps", 2**62), driver
        parts = split(state or {})
        self.steps = int(parts["run"]["steps"]) if state else 0
        self.rng = np.random.default_rng(None if seed is None else [seed, process_rank(), self.steps])
        for each in policy.values() if isinstance(policy, Mapping) else [policy]:
            if each.spec != self.driver.spec:
                raise SpecError("the envs have another spec than the policy (train policy.for_spec(envs.entity_spec))")
        if not driver.spec.actions:
            raise SpecError("the spec has no actions, so there is nothing to learn (declare some with actions=)")
        self.seats = Seats(policy, opponents, self.driver, settings.past_share, self.rng)
        self.policies = self.seats.policies
        self._optimizers = [Optimizer(each, settings.learning_rate) for each in self.policies.values()]
        self._estimators = [Estimator(each, settings.gamma, settings.gae_lambda) for each in self.policies.values()]
        self._means = Means()
        if state:
            for number, optimizer in enumerate(self._optimizers):
                optimizer.restore(parts[f"learner {number}"])
            for number in range(int(parts["run"]["past"])):
                self.seats.keep_past()
                self.seats.past[-1].load_state_dict(parts[f"past {number}"])

    def state(self) -> State:
        """All that a run needs to go on, except its games."""
        parts = {"run": {"steps": torch.tensor(self.steps), "past": torch.tensor(len(self.seats.past))}}
        parts |= {f"learner {number}": each.state() for number, each in enumerate(self._optimizers)}
        return joined(parts | {f"past {number}": each.state_dict() for number, each in enumerate(self.seats.past)})

    def __iter__(self) -> Iterator[Progress]:
        settings, driver, seats, turns = self.settings, self.driver, self.seats, Turns()
        record = driver.reset(int(self.rng.integers(SEEDS - driver.size)))
        for rollout in seats.learners:
            rollout.see(record.states)
        # Memory is learnt only from what one rollout spans.
        length = settings.rollout_steps or (32 if any(each.memory for each in self.policies.values()) else 8)
        episodes, update_steps = Episodes(driver.size, self._means), length * sum(gathered(driver.size))
        for policy in self.policies.values() if not self.steps else ():
            policy.update_statistics(record.states.batch, gather=gathered)
        while self.steps < self.total:
            seats.draw_past()
            for _ in range(length):
                record = _checked(driver.step(seats.act(record.states.batch, record.acting)), driver.spec)
                folded = turns.fold(record)
                for rollout in seats.learners:
                    rollout.note(record, folded)
                episodes.add(record, seats.learns)
                if record.ended.any():
                    seats.deal(record.ended.nonzero()[0])
            for learner in zip(self.policies, seats.learners, self._estimators, self._optimizers, strict=True):
                self._learn(*learner)
            parts = [(self.steps + more) * (settings.past_versions + 1) // self.total for more in (0, update_steps)]
            if seats.has_self_play and parts[0] < parts[1] and parts[0] < settings.past_versions:
                seats.keep_past()
            self.steps += update_steps
            yield Progress(self.steps, episodes.take_returns(), self._means.take())
        if self.steps >= _STEPS_FOR_A_REWARD and not all(each.has_met_rewards for each in self._estimators):
            remedy = "give more steps, an easier game to start from, or a policy cloned from a script"
            warnings.warn(
                f"a policy had no reward but 0 in {self.steps:,} steps, so it learnt nothing ({remedy})", stacklevel=3
            )

    def _learn(self, player: str, rollout: Rollout, estimator: Estimator, optimizer: Optimizer) -> None:
        settings, policy, share_left = self.settings, rollout.policy, 1 - self.steps / self.total
        prefix = player and f"{player}/"
        played = rollout.finish(estimator, settings.novelty_weight * max(2 * share_left - 1, 0))
        if not (size := sum(gathered(len(played.starts)))):
            return
        for critic, targets in played.targets.items():
            if (variance := variance_of(targets.values)) > 0:
                name = f"{prefix}explained_variance" + f"/{critic}" * bool(critic)
                self._means.add(name, 1 - variance_of(played.advantages[critic].values) / variance, 1)
            estimator.follow(critic, targets.values)
        advantages = estimator.by_action(played.advantages, played.decisions.observations)
        lessons = played.decisions, played.starts, advantages, played.targets
        entropy_weight = np.interp(share_left, (0, 1), (settings.final_entropy_weight, settings.entropy_weight))
        for _ in range(settings.epochs):
            for chosen in _minibatches(played, -(-size // settings.minibatch_size), bool(policy.memory), self.rng):
                if len(chosen):
                    optimizer.step(self._loss(policy, tree.take(lessons, chosen), entropy_weight, prefix), share_left)
                elif process_count() > 1:
                    optimizer.step(None, share_left)
        # Not earlier, as it changes the probabilities.
        policy.update_statistics(played.decisions.observations, played.decisions.actions, gather=gathered)

    def _loss(self, policy: EntityPolicy, minibatch: _Lessons, entropy_weight: float, prefix: str) -> Tensor:
        decisions, starts, advantages, targets = minibatch
        memory: dict[str, Any] = {}
        if policy.memory:
            lengths = np.diff(starts.nonzero()[0], append=len(starts))
            memory = {"state": torch.from_numpy(decisions.states[starts]), "lengths": lengths}
        out, clip = policy(decisions.observations, decisions.actions, **memory), self.settings.clip
        device = out.value.device
        # Each actor's ratio is clipped apart. That of a whole step would leave the range at once if there are many.
        scores = out.by_actor
        change = torch.cat([each.log_prob for each in scores.values()])
        change = change - to_tensor(np.concatenate([decisions.log_probs[name].values for name in scores]), device)
        counted = torch.cat([each.counted for each in scores.values()])
        advantage = to_tensor(np.concatenate([advantages[name].values for name in scores]), device)
        ratio, advantage = change.exp(), counted * advantage
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).sum()
        entropy, entries = out.entropy.sum(), counted.sum()
        errors = [_value_error(policy, name, each, targets[name].values) for name, each in values_of(out).items()]
        error = torch.stack(errors).sum()
        with torch.no_grad():
            sums = [entries, error, -gain, entropy, (ratio - 1 - change).sum(), ((ratio - 1).abs() > clip).sum()]
            count, value_loss, *totals = torch.stack(sums).tolist()
        self._means.add(f"{prefix}value_loss", value_loss, 1)
        for name, total in zip(("policy_loss", "entropy", "kl", "clip_share"), totals, strict=True):
            self._means.add(prefix + name, total, count)
        loss: Tensor = self.settings.value_weight * error - (gain + entropy_weight * entropy) / max(count, 1)
        return loss


def _value_error(policy: EntityPolicy, critic: str | None, values: Tensor, targets: Array) -> Tensor:
    """The mean squared error, in the critic's own unit."""
    scale = float(policy.scale_of(critic))
    errors = values / scale - to_tensor((targets / scale).astype(np.float32), values.device)
    return errors.square().sum() / max(len(errors), 1)


def _minibatches(played: Experience, count: int, in_sequence: bool, rng: np.random.Generator) -> list[Array]:
    """The numbers of the decisions in each of `count` minibatches. Memory needs each episode's part kept together."""
    size = len(played.starts)
    if not in_sequence:
        return np.array_split(rng.permutation(size), count)
    firsts = played.starts.nonzero()[0]
    order = rng.permutation(len(firsts))
    firsts, lengths = firsts[order], np.diff(firsts, append=size)[order]
    places = (lengths.cumsum() - lengths) * count // max(size, 1)
    return [ranges(firsts[places == place], lengths[places == place]) for place in range(count)]


def _checked(record: BatchRecord, spec: Spec) -> BatchRecord:
    if (rewards := record.rewards).ndim > 1:
        raise SpecError(f"each reward has shape {rewards.shape[1:]}: PPO needs one number (sum them in a wrapper)")
    if not np.isfinite(rewards).all():
        slot = int(np.isfinite(rewards).argmin())
        raise SpecError(f"env {slot} gave the reward {rewards[slot]}: PPO needs finite rewards (mend the game)")
    if spec.rewarded and not _add_up(record):
        raise SpecError(
            f"the rewards of {list(spec.rewarded)} are hidden or changed outside the game "
            "(give an EntityVectorEnv or a BatchEnv, and drop wrappers that change its rewards: PPO needs no scaling)"
        )
    return record


def _add_up(record: BatchRecord) -> bool:
    """Whether the rewards are the sums of their parts, in some unit."""
    if (parts := record.entity_rewards) is None:
        return False
    owners = np.concatenate(
        [np.arange(len(record.rewards)), *(owners_of(parts[name].offsets) for name in parts if name != GLOBAL)]
    )
    values = np.concatenate([parts[GLOBAL], *(parts[name].values for name in parts if name != GLOBAL)], dtype=float)
    sums, sizes = np.bincount(owners, values), np.bincount(owners, abs(values))
    unit = abs(record.rewards).sum(dtype=float) / (abs(sums).sum() or 1)
    return bool((abs(record.rewards - unit * sums) <= 0.01 * unit * sizes).all())
