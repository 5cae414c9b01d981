"""What heads give: a distribution for each actor. They hold only tensors, so that a network can return them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from entityspec.nn.packed import in_order, to_array
from entityspec.spec.arrays import Array

_NEVER = -1e30  # unlike -inf, it gives no NaN in an entropy, or for an actor with no legal choice
_FARTHEST = 1e6  # in standard deviations


class Odds(NamedTuple):
    """The log-probabilities of some actors' choices, (actors, columns), and which are `allowed`, if not all.

    `numbers` has the value that each column stands for, if that is not the column's own number. `actors` says which of
    an action's actors these are, if not all.
    """

    log_probs: Tensor
    allowed: Tensor | None
    numbers: Tensor | None = None
    actors: Tensor | None = None

    @classmethod
    def of(
        cls, logits: Tensor, allowed: Tensor | None, numbers: Tensor | None = None, actors: Tensor | None = None
    ) -> "Odds":
        logits = at_least_float32(logits)
        return cls(
            (logits if allowed is None else logits.where(allowed, _NEVER)).log_softmax(1), allowed, numbers, actors
        )

    def own(self, values: Tensor) -> Tensor:
        return values if self.actors is None else values.index_select(0, self.actors)

    def sample(self, noise: Tensor | None) -> Tensor:
        scores = self.log_probs.detach()
        if noise is not None:
            totals, shares = scores.exp().cumsum(1), self.own(noise)[:, None]
            scores = (totals >= shares * totals[:, -1:]).to(scores.dtype).where(shares > 0, scores)
        columns = (scores if self.allowed is None else scores.where(self.allowed, _NEVER)).argmax(1)  # the first such
        return columns if self.numbers is None else self.numbers[columns]

    def log_prob(self, values: Tensor) -> Tensor:
        columns = self.own(values)[:, None].long()
        if self.numbers is not None:
            is_there, columns = (self.numbers == columns).max(1, keepdim=True)
        chosen = self.log_probs.gather(1, columns)
        if self.allowed is not None:
            is_allowed = self.allowed.gather(1, columns)
            chosen = chosen.where(is_allowed if self.numbers is None else is_allowed & is_there, -math.inf)
        return chosen[:, 0]


class MaskedChoice(NamedTuple):
    """A categorical distribution for each actor, over the values from 0 to `size`.

    A `Select` has a part for each group of envs with about as many targets. A batch of one has one part.
    """

    parts: list[Odds]
    size: int

    def _joined(self, results: list[Tensor]) -> Tensor:
        return in_order(results, [part.actors for part in self.parts])

    def has_choice(self) -> Tensor | None:
        """For each actor, whether anything is allowed. None means all."""
        results = [part.allowed.any(1) for part in self.parts if part.allowed is not None]
        return self._joined(results) if results else None

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """A value for each actor, from a uniform number in 0..1 for each. Zero, or no `noise`, gives the likeliest."""
        return self._joined([part.sample(noise) for part in self.parts])

    def log_prob(self, values: Tensor) -> Tensor:
        """-inf for a value that is not allowed."""
        return self._joined([part.log_prob(values) for part in self.parts])

    def entropy(self) -> Tensor:
        # The exponential of a very low number is slow on a CPU.
        return self._joined([-(part.log_probs.softmax(1) * part.log_probs).sum(1) for part in self.parts])

    def probabilities(self) -> Array:
        """(actors, size) float32, with zeros for what is not allowed."""
        result = np.zeros((sum(len(part.log_probs) for part in self.parts), self.size), np.float32)
        for log_probs, allowed, numbers, actors in self.parts:
            odds = to_array(log_probs.exp() if allowed is None else log_probs.exp() * allowed)
            rows, columns = odds.nonzero()
            result[
                rows if actors is None else to_array(actors)[rows],
                columns if numbers is None else to_array(numbers)[columns],
            ] = odds[rows, columns]
        return result


class ClippedNormal(NamedTuple):
    """A normal distribution whose tails are moved to the bounds, which therefore have a probability of their own.

    `mean` is (actors, *shape). It and the deviation are scaled: a value is `middle + reach * scaled`. Above `rewarded`,
    the entropy's gradient no longer widens the deviation.
    """

    mean: Tensor
    log_deviation: Tensor
    rewarded: Tensor
    middle: Tensor
    reach: Tensor
    low: Tensor
    high: Tensor

    def has_choice(self) -> None:
        return None

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """A value for each actor, from standard normal `noise` of the same shape. Zeros, or none, give the mean."""
        scaled = self.mean if noise is None else self.mean + self.log_deviation.exp() * noise
        return (self.middle + self.reach * scaled.detach().to(self.reach.dtype)).maximum(self.low).minimum(self.high)

    def log_prob(self, values: Tensor) -> Tensor:
        """A density in the action's own units, or at a bound the probability of its tail."""
        values = values.to(self.reach.dtype).maximum(self.low).minimum(self.high)
        scaled = ((values - self.middle) / self.reach).clamp(-_FARTHEST, _FARTHEST).to(self.mean.dtype)
        deviations = (scaled - self.mean) / self.log_deviation.exp()
        density = -(deviations**2) / 2 - self.log_deviation - self.reach.log().to(scaled.dtype) - math.log(math.tau) / 2
        sides = (values == self.low).to(scaled.dtype) - (values == self.high).to(scaled.dtype)
        log_probs = torch.where(sides == 0, density, _log_normal_cdf(sides * deviations))
        return (log_probs * (self.low < self.high)).flatten(1).sum(1)

    def entropy(self) -> Tensor:
        """That of the normal distribution before it is clipped."""
        widths = self.log_deviation.where(self.log_deviation < self.rewarded, self.log_deviation.detach())
        each = widths + self.reach.log().to(widths.dtype) + math.log(math.tau * math.e) / 2
        return (each * (self.low < self.high)).sum().expand(self.mean.shape[0])


def _log_normal_cdf(values: Tensor) -> Tensor:
    """`torch.special.log_ndtr`, which Apple's GPUs lack. Far below zero it follows the tail's asymptotic series."""
    near, far = values.clamp(min=-10), values.clamp(max=-10)
    tail = -(far**2) / 2 - (-far).log() - math.log(math.tau) / 2 + (3 / far**4 - 1 / far**2).log1p()
    return torch.where(values > -10, ((near / -math.sqrt(2)).erfc() / 2).log(), tail)


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()
