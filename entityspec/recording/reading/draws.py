"""The arithmetic of sampling: which steps to draw, and sums of their rewards."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.errors import RecordingError, show
from entityspec.recording.format.index import MAX_STEPS
from entityspec.recording.reading.catalog import Positions
from entityspec.spec.arrays import Array, as_array

_WEIGHTS_IN_A_GROUP = 128


def checked_weights(weights: ArrayLike, steps: int, episodes: int) -> Array:
    given = as_array(weights)
    if given.dtype.kind not in "biuf" or given.shape not in ((steps,), (episodes,)):
        raise RecordingError(
            f"weights of shape {given.shape} and dtype {given.dtype}: expected a number for each of the "
            f"{steps:,} steps, or for each of the {episodes:,} episodes"
        )
    return given


def draw_by_episode(weights: Array, step_offsets: Positions, count: int, rng: np.random.Generator) -> Positions:
    """Positions of steps, each as likely as the weight of its episode."""
    lengths = np.diff(step_offsets)
    chosen = _draw_from(weights * lengths.astype(np.float64), weights, count, rng)
    return step_offsets[chosen] + rng.integers(lengths[chosen])


def draw_by_step(given: Array, count: int, rng: np.random.Generator) -> Positions:
    """Positions of steps, each as likely as its weight."""
    steps = len(given)
    # A running sum of all weights is slow, so this draws a group of steps first, and then a step in it.
    starts = np.arange(0, steps, _WEIGHTS_IN_A_GROUP)
    groups = _draw_from(np.add.reduceat(given, starts, dtype=np.float64), given, count, rng)
    members = starts[groups, None] + np.arange(_WEIGHTS_IN_A_GROUP)
    sums = (given.take(members, mode="clip") * (members < steps)).cumsum(axis=1, dtype=np.float64)
    return starts[groups] + (sums / sums[:, -1:] > rng.random((count, 1))).argmax(axis=1)  # type: ignore[no-any-return]


def _draw_from(totals: Array, weights: Array, count: int, rng: np.random.Generator) -> Positions:
    sums = totals.cumsum()
    if not (weights.min() >= 0 and 0 < sums[-1] < np.inf):
        raise RecordingError(
            f"weights from {show(weights.min())} to {show(weights.max())}: expected finite numbers, none below 0 "
            "and some above"
        )
    return (sums / sums[-1]).searchsorted(rng.random(count), "right")  # type: ignore[no-any-return]


def runs_of(step_offsets: Positions, least: int) -> tuple[Positions, Positions]:
    """The starts and lengths of runs of about `least` steps or more, which begin where stored pieces do."""
    counts = -(-np.diff(step_offsets) // MAX_STEPS)
    starts = step_offsets[:-1].repeat(counts) + MAX_STEPS * ranges(np.zeros_like(counts), counts)
    starts = starts[np.diff(starts // least, prepend=-1) > 0]
    return starts, np.diff(starts, append=step_offsets[-1])


def cut_runs(starts: Positions, lengths: Positions, start: int, stop: int) -> tuple[Positions, Positions]:
    """The runs that hold the steps `start:stop` of these runs laid end to end."""
    offsets = offsets_of(lengths)
    clipped = offsets.clip(start, stop)
    kept = np.diff(clipped) > 0
    return (starts + clipped[:-1] - offsets[:-1])[kept], np.diff(clipped)[kept]


def batch_bounds(steps: int, size: int, rank: int, world_size: int, drop_last: bool) -> Positions:
    """Where one shard's batches start among all steps, and where its last one ends.

    Shards differ by at most one step, and all get the same number of batches, as training in lockstep needs.
    """
    start, stop = steps * rank // world_size, steps * (rank + 1) // world_size
    if drop_last:
        return start + size * np.arange(steps // world_size // size + 1)
    bounds = np.append(np.arange(start, stop, size), stop)
    if (stop - start) % size == 0 and (stop - start) * world_size < steps and min(size, stop - start) > 1:
        return np.insert(bounds, -1, stop - size // 2)  # other shards have one more step, and so one more batch
    return bounds


def n_step_sums(rewards: Array, discounts: Array, counts: Positions, gamma: float) -> tuple[Array, Array]:
    """The discounted sum of the first `counts` rewards of each row, and the discount for the value after them."""
    taken = np.arange(rewards.shape[1]) < counts[:, None]
    products = np.where(_expanded(taken, discounts), discounts * np.float64(gamma), 1.0).cumprod(axis=1)
    later = _scaled(products[:, :-1] * _expanded(taken[:, 1:], products), rewards[:, 1:]).sum(axis=1)
    sums = _expanded(rewards[:, 0], later) + later
    return _as_floats_like(sums, rewards), _as_floats_like(products[:, -1], discounts)


def returns_to_go(rewards: Array, discounts: Array, step_offsets: Positions, gamma: float) -> NDArray[np.float64]:
    """For each step, the discounted sum of the rewards from it to the end of its episode."""
    factors = discounts * np.float64(gamma)
    factors[step_offsets[1:] - 1] = 0
    sums = _expanded(rewards, factors) + np.zeros_like(_expanded(factors, rewards))
    # After each round, `sums` covers twice as many steps, and `factors` discounts what comes after them.
    reach, longest = 1, np.diff(step_offsets).max()
    while reach < longest:
        sums[:-reach] += _scaled(factors[:-reach], sums[reach:])
        factors[:-reach] *= factors[reach:]
        reach *= 2
    return sums


def _scaled(factors: Array, values: Array) -> Array:
    """The product, in which a factor of 0 also cancels an infinite value."""
    factors, values = _expanded(factors, values), _expanded(values, factors)
    return factors * np.where(factors == 0, 0, values)


def _expanded(array: Array, other: Array) -> Array:
    """The array with last axes of size 1 added, until it has as many axes as `other`."""
    return array.reshape(array.shape + (1,) * (other.ndim - array.ndim))


def _as_floats_like(values: Array, stored: Array) -> Array:
    return values.astype(np.float32 if stored.dtype in (np.float16, np.float32) else np.float64)
