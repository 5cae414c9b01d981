"""Behaviour cloning: teaching a policy the actions of a dataset."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.errors import RecordingError
from entityspec.nn.observed import Observed
from entityspec.nn.optimizer import Optimizer, State, joined, split
from entityspec.nn.packed import owners_of, to_array
from entityspec.nn.policy import ActorScores, EntityPolicy, PolicyOutput
from entityspec.nn.processes import gathered, process_count, process_rank
from entityspec.nn.progress import Means, Progress
from entityspec.recording import Dataset, Transitions
from entityspec.recording.reading.chunks import declared_actions
from entityspec.spec.checks import check_count

BATCH_SIZE, LEARNING_RATE = 256, 8e-3

_STEPS_FOR_STATISTICS = 4096
_WINDOW = 64  # the most steps of an episode through which a gradient reaches the memory


def clone_behaviour(
    policy: EntityPolicy,
    data: Dataset,
    epochs: int = 4,
    *,
    batch_size: int = BATCH_SIZE,
    learning_rate: float = LEARNING_RATE,
    seed: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> list[float]:
    """Train `policy` in place to take the actions of `data`. Returns each epoch's mean loss.

    The loss is a step's negative log-probability. An actor's illegal action is left out of it, and it raises
    `RecordingError` if nothing is left. The value is not trained. `progress` is called with the steps so far.
    """
    losses = []
    for update in Cloning(policy, data, epochs, batch_size, learning_rate, seed):
        losses += [update.metrics["mean_loss"]] if update.metrics else []
        if progress:
            progress(update.steps)
    return losses


@torch.no_grad()
def score_actions(policy: EntityPolicy, data: Dataset) -> dict[str, dict[str, float]]:
    """How well `policy` predicts each action of `data`, such as of episodes that it was not trained on.

    An action has the mean "log_likelihood" of its legal entries, and the "accuracy" of the likeliest choice. For a
    `Continuous` it has the "mean_error" of the likeliest value instead. An action without such entries has neither.
    """
    _check_data(policy, data)
    means = {name: Means() for name in policy.spec.actions}
    for batch, out in _scored(policy, data, 4 * BATCH_SIZE, np.random.default_rng(0)):
        given = Observed(policy.spec, batch.observations, None).checked(batch.actions)
        for name, scores in out.by_actor.items():
            kept = to_array(_legal(scores))
            means[name].add("log_likelihood", to_array(scores.log_prob)[kept].sum(), kept.sum())
            errors = np.abs(to_array(scores.distribution.sample())[kept].astype(float) - given[name][kept])
            if policy.spec.layout.actions[name].is_discrete:
                means[name].add("accuracy", (errors == 0).sum(), errors.size)
            else:
                means[name].add("mean_error", errors.sum(), errors.size)
    return {name: each.take() for name, each in means.items()}


class Cloning:
    """One run of `clone_behaviour`, which learns from a batch in each iteration. An epoch's last one has metrics.

    Given an earlier one's `state()`, it goes on with a new shuffle.
    """

    def __init__(
        self,
        policy: EntityPolicy,
        data: Dataset,
        epochs: int,
        batch_size: int,
        learning_rate: float,
        seed: int | None,
        state: State | None = None,
    ) -> None:
        _check_data(policy, data)
        self.policies, self.data, self.batch_size = {"": policy}, data, check_count(batch_size, "batch_size", 2**31)
        self.steps, self.total = 0, check_count(epochs, "epochs", 2**31) * data.total_steps
        self._optimizer = Optimizer(policy, learning_rate)
        if state:
            self.steps = int(split(state)["run"]["steps"])
            self._optimizer.restore(split(state)["learner"])
        self.rng = np.random.default_rng(None if seed is None else [seed, process_rank(), self.steps])
        if not state:
            sample = data.sample(min(_STEPS_FOR_STATISTICS, max(data.total_steps, 1)), self.rng)
            policy.update_statistics(sample.observations, sample.actions, gather=gathered)

    def state(self) -> State:
        """All that a run needs to go on."""
        return joined({"run": {"steps": torch.tensor(self.steps)}, "learner": self._optimizer.state()})

    def __iter__(self) -> Iterator[Progress]:
        means = Means()
        while self.steps < self.total:
            end = (self.steps // self.data.total_steps + 1) * self.data.total_steps
            batches = _scored(self.policies[""], self.data, -(-self.batch_size // process_count()), self.rng)
            while self.steps < end:
                batch, out = next(batches, ((), None))  # other processes may have more batches
                if size := sum(gathered(len(batch))):
                    self._optimizer.step(out and self._loss(out, means), 1 - self.steps / self.total)
                self.steps = min(self.steps + size, end) if size else end  # batches lack the steps of who sat out
                metrics = means.take() if self.steps == end else {}
                if self.steps == self.data.total_steps and "mean_loss" not in metrics:
                    raise RecordingError(
                        f"{self.data.path} has nothing to learn from: each of its actions is illegal or was ignored "
                        "(see that the masks are true for what may be chosen)"
                    )
                yield Progress(self.steps, [], metrics)

    def _loss(self, out: PolicyOutput, means: Means) -> Tensor:
        total, steps = torch.zeros_like(out.value.sum()), np.zeros(len(out.value), bool)
        for scores in out.by_actor.values():
            total = total - torch.where(kept := _legal(scores), scores.log_prob, 0).sum()
            steps[owners_of(scores.offsets)[to_array(kept)]] = True
            means.add("illegal_share", int((scores.counted > kept).sum()), int(scores.counted.sum()))
        means.add("mean_loss", total.item(), steps.sum())
        return total * process_count() / self.batch_size


def _check_data(policy: EntityPolicy, data: Dataset) -> None:
    if data.entity_spec != policy.spec:
        raise RecordingError(f"{data.path} is not of the policy's spec (open it with spec=policy.spec)")
    if not declared_actions(data):
        raise RecordingError(f"{data.path} does not hold the spec's own actions (record inside any action wrapper)")


def _legal(scores: ActorScores) -> Tensor:
    return scores.counted & ~scores.log_prob.isneginf()


def _scored(
    policy: EntityPolicy, data: Dataset, size: int, rng: np.random.Generator
) -> Iterator[tuple[Transitions, PolicyOutput]]:
    """This process's share of one epoch, in batches of about `size` steps, each with the scores of its actions."""
    if not policy.memory:
        for batch in data.batches(size, rng, shard=(process_rank(), process_count())):
            yield batch, policy(batch.observations, batch.actions)
        return
    # Episodes are read from their starts, a window at a time, and each one's memory is carried to its next window.
    bounds = offsets_of(data.lengths)
    waiting = [each for each in rng.permutation(len(data)).tolist() if each % process_count() == process_rank()]
    playing: list[tuple[int, int, Tensor]] = []  # an episode's next step, its end, and its memory
    while waiting or playing:
        room = size - sum(min(end - start, _WINDOW) for start, end, _ in playing)
        while waiting and room > 0:
            start, end = bounds[(episode := waiting.pop()) : episode + 2].tolist()
            playing += [(start, end, torch.zeros(policy.memory))] * (start < end)
            room -= min(end - start, _WINDOW)
        if not playing:
            return
        starts, ends, states = zip(*playing, strict=True)
        spans, state = np.minimum(np.subtract(ends, starts), _WINDOW), torch.stack(states)
        batch = data.transitions(
            positions := ranges(np.array(starts), spans)
        )  # without the steps of a player who sat out
        lengths = np.add.reduceat(np.isin(positions, batch.positions), offsets_of(spans)[:-1], dtype=np.int64)
        if len(read := lengths.nonzero()[0]):
            out = policy(batch.observations, batch.actions, state=state[read], lengths=lengths[read])
            state[read] = cast(Tensor, out.state).detach().to(state)
            yield batch, out
        playing = [each for each in zip((starts + spans).tolist(), ends, state, strict=True) if each[0] < each[1]]
