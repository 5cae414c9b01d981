"""What heads give: a distribution for each actor. Values are NumPy arrays, as `step` takes them."""

import math

import numpy as np
import torch
from torch import Tensor

from entityspec.nn.packed import to_array, to_tensor
from entityspec.spec.arrays import Array

_NEVER = -1e30  # unlike -inf, it gives no NaN in an entropy, or for an actor with no legal choice
_FARTHEST = 1e6  # in standard deviations


class MaskedChoice:
    """A categorical distribution for each actor, over some of the values from 0 to `size`.

    Column `j` of `logits` stands for the value `numbers[j]`, in ascending order. `allowed` has a bool for each logit.
    An actor for whom nothing is allowed gets the value 0.
    """

    def __init__(self, logits: Tensor, numbers: Array, allowed: Array | None, size: int) -> None:
        if not len(numbers):
            logits, numbers, allowed = (
                torch.nn.functional.pad(logits, (0, 1)),
                np.zeros(1, int),
                np.zeros((len(logits), 1), bool),
            )
        self.numbers, self.allowed, self.size = numbers, allowed, size
        if allowed is not None:
            logits = torch.where(to_tensor(allowed, logits.device), logits, _NEVER)
        self.log_probs = logits.log_softmax(1)

    def has_choice(self) -> Array | None:
        """For each actor, whether anything is allowed. None means all."""
        return None if self.allowed is None else np.asarray(self.allowed.any(1))

    def sample(self, rng: np.random.Generator | None) -> Array:
        """A value for each actor. Without `rng`, the likeliest."""
        scores = to_array(self.log_probs)
        if rng is not None:
            scores = scores + rng.gumbel(size=scores.shape)
        if self.allowed is not None:
            scores = np.where(self.allowed, scores, -np.inf)
        values: Array = self.numbers[scores.argmax(1)]
        return values

    def log_prob(self, values: Array) -> Tensor:
        """-inf for a value that is not allowed."""
        columns = self.numbers.searchsorted(values).clip(max=len(self.numbers) - 1)
        chosen = self.log_probs.gather(1, to_tensor(columns[:, None], self.log_probs.device))[:, 0]
        if self.allowed is None:
            return chosen
        is_allowed = (self.numbers[columns] == values) & self.allowed[np.arange(len(values)), columns]
        return chosen if is_allowed.all() else torch.where(to_tensor(is_allowed, chosen.device), chosen, -math.inf)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(1)

    def probabilities(self) -> Array:
        """(actors, size) float32, with zeros for what is not allowed."""
        probabilities = np.zeros((len(self.log_probs), self.size), np.float32)
        probabilities[:, self.numbers] = to_array(self.log_probs.exp()) * (
            True if self.allowed is None else self.allowed
        )
        return probabilities


class ClippedNormal:
    """A normal distribution whose tails are moved to the bounds, which therefore have a probability of their own.

    `mean` is (actors, elements). It and the deviation are scaled so that the bounds are -1 and 1. An element with
    only one bound is shifted so that this bound is 0.
    """

    def __init__(self, mean: Tensor, log_deviation: Tensor, low: Array, high: Array) -> None:
        self.mean, self.log_deviation, self.shape, self.dtype = mean, log_deviation, low.shape, low.dtype
        self.low, self.high = low, high = low.ravel().astype(float), high.ravel().astype(float)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        least, most = (
            np.where(has_low, low, np.where(has_high, high, 0)),
            np.where(has_high, high, np.where(has_low, low, 0)),
        )
        self.middle, self.reach = least / 2 + most / 2, np.where(most / 2 > least / 2, most / 2 - least / 2, 1)

    def _like_mean(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=self.mean.dtype, device=self.mean.device)

    def has_choice(self) -> None:
        return None

    def sample(self, rng: np.random.Generator | None) -> Array:
        """A value for each actor. Without `rng`, the mean."""
        scaled = to_array(self.mean).astype(float)
        if rng is not None:
            scaled += to_array(self.log_deviation.exp()) * rng.standard_normal(scaled.shape)
        with np.errstate(over="ignore"):
            values: Array = (self.middle + scaled * self.reach).clip(self.low, self.high)
        return values.astype(self.dtype).reshape(len(values), *self.shape)

    def log_prob(self, values: Array) -> Tensor:
        """A density in the action's own units, or at a bound the probability of its tail."""
        values = values.reshape(self.mean.shape).astype(self.dtype).astype(float).clip(self.low, self.high)
        scaled = self._like_mean(((values - self.middle) / self.reach).clip(-_FARTHEST, _FARTHEST))
        deviations = (scaled - self.mean) / self.log_deviation.exp()
        density = (
            -(deviations**2) / 2 - self.log_deviation - self._like_mean(np.log(self.reach) + math.log(math.tau) / 2)
        )
        sides = self._like_mean((values == self.low).astype(float) - (values == self.high))
        log_probs = torch.where(sides == 0, density, torch.special.log_ndtr(sides * deviations))
        return (log_probs * self._like_mean(self.low < self.high)).sum(1)

    def entropy(self) -> Tensor:
        """That of the normal distribution before it is clipped."""
        each = self.log_deviation + self._like_mean(np.log(self.reach) + math.log(math.tau * math.e) / 2)
        return (each * self._like_mean(self.low < self.high)).sum().expand(len(self.mean))
