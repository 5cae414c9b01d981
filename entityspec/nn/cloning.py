"""Behaviour cloning: teaching a policy the actions of a dataset."""

from collections.abc import Callable

import numpy as np

from entityspec.errors import RecordingError
from entityspec.nn.optimizer import Optimizer
from entityspec.nn.policy import EntityPolicy
from entityspec.recording import Dataset
from entityspec.spec.checks import check_count

_STEPS_FOR_STATISTICS = 4096


def clone_behaviour(
    policy: EntityPolicy,
    data: Dataset,
    epochs: int = 4,
    *,
    batch_size: int = 256,
    learning_rate: float = 8e-3,
    seed: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> list[float]:
    """Train `policy` in place to take the actions of `data`. Returns each epoch's mean loss.

    The loss is a step's negative log-probability. Steps with an illegal action are left out, and the value is
    not trained. `progress` is called with the number of steps so far.
    """
    if data.entity_spec != policy.spec:
        raise RecordingError(f"{data.path} is not of the policy's spec (open it with spec=policy.spec)")
    rng, optimizer = np.random.default_rng(seed), Optimizer(policy, learning_rate)
    policy.update_statistics(data.sample(min(_STEPS_FOR_STATISTICS, max(data.total_steps, 1)), rng).observations)
    done, total, losses = 0, check_count(epochs, "epochs", 2**31) * data.total_steps, []
    for _ in range(epochs):
        loss_sum, counted = 0.0, 0
        for batch in data.batches(batch_size, rng):
            log_probs = policy(batch.observations, batch.actions).log_prob
            legal = log_probs[~log_probs.isneginf()]
            optimizer.step(-legal.sum() / batch_size, 1 - done / total)
            done, loss_sum, counted = done + len(batch), loss_sum - legal.sum().item(), counted + len(legal)
            if progress:
                progress(done)
        losses.append(loss_sum / max(counted, 1))
    return losses
