"""Behaviour cloning: teaching a policy the actions of a dataset."""

from collections.abc import Callable

import numpy as np

from entityspec.env.multi_player import SITS_OUT
from entityspec.errors import RecordingError
from entityspec.nn.optimizer import Optimizer
from entityspec.nn.packed import to_tensor
from entityspec.nn.policy import EntityPolicy
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import declared_actions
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

    The loss is a step's negative log-probability. Steps with an illegal action, or whose player sat out, are left
    out. The value is not trained. `progress` is called with the number of steps so far.
    """
    if data.entity_spec != policy.spec:
        raise RecordingError(f"{data.path} is not of the policy's spec (open it with spec=policy.spec)")
    if not declared_actions(data):
        raise RecordingError(f"{data.path} does not hold the spec's own actions (record inside any action wrapper)")
    rng, optimizer = np.random.default_rng(seed), Optimizer(policy, learning_rate)
    policy.update_statistics(data.sample(min(_STEPS_FOR_STATISTICS, max(data.total_steps, 1)), rng).observations)
    done, total, losses = 0, check_count(epochs, "epochs", 2**31) * data.total_steps, []
    for _ in range(epochs):
        loss_sum, counted = 0.0, 0
        for batch in data.batches(batch_size, rng):
            log_probs = policy(batch.observations, batch.actions).log_prob
            sat_out = to_tensor(np.ma.filled(batch.infos.column(SITS_OUT).astype(bool), False), log_probs.device)
            kept = log_probs[~(log_probs.isneginf() | sat_out)]
            optimizer.step(-kept.sum() / batch_size, 1 - done / total)
            done, loss_sum, counted = done + len(batch), loss_sum - kept.sum().item(), counted + len(kept)
            if progress:
                progress(done)
        losses.append(loss_sum / max(counted, 1))
    return losses
