"""What a player remembers from one step to the next."""

import torch
from torch import Tensor, nn

from entityspec.nn.named import Addition
from entityspec.nn.packed import inverse

_LONGEST = 40  # at first, the slowest numbers of the state fade over about so many steps


class Memory(nn.Module):
    """A gated recurrent unit with a state of `size` numbers, which reads and gives `width`."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.size, self.norm, self.output = size, nn.LayerNorm(width), Addition(size, width)
        self.inputs, self.recurrent = nn.Linear(width, 3 * size), nn.Linear(size, 3 * size, bias=False)
        self.inputs.bias.data[:size] = torch.linspace(1, _LONGEST, size).log()

    def forward(
        self, rows: Tensor, state: Tensor | None, starts: Tensor | None, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """What the memory adds to each of (steps, width), and the state after each sequence.

        The steps are sequences of these `lengths`, back to back, or by default of one step each.
        """
        inputs = self.inputs(self.norm(rows))
        if state is None:
            state = rows.new_zeros(((rows if lengths is None else lengths).shape[0], self.size))
        if lengths is None:
            state = self._step(inputs, state, starts)
            return self.output(state), state
        # With the longest first, the sequences that are still going are always the first few.
        order, times = (
            lengths.argsort(descending=True, stable=True),
            torch.arange(int(lengths.max()), device=rows.device),
        )
        is_going = times[:, None] < lengths[order]
        steps, sizes = ((lengths.cumsum(0) - lengths)[order] + times[:, None])[is_going], is_going.sum(1).tolist()
        cleared = [None] * len(sizes) if starts is None else torch.split(starts[steps], sizes)
        states = [state[order]]
        for now, clear in zip(inputs.index_select(0, steps).split(sizes), cleared, strict=True):
            states.append(self._step(now, states[-1][: len(now)], clear))
        every = torch.cat(states[1:]).index_select(0, inverse(steps))
        return self.output(every), every[lengths.cumsum(0) - 1]

    def _step(self, inputs: Tensor, state: Tensor, starts: Tensor | None) -> Tensor:
        state = state if starts is None else state.where(~starts[:, None], 0)
        sizes = [2 * self.size, self.size]
        (gates, new), (own_gates, own) = torch.split(inputs, sizes, 1), self.recurrent(state).split(sizes, 1)
        keep, read = (gates + own_gates).sigmoid().chunk(2, 1)
        new = torch.addcmul(new, read, own).tanh()
        updated: Tensor = new + keep * (state - new)
        return updated
