"""Gymnasium's three autoreset modes. Beyond the vector envs and their adapter, a `BatchRecord` hides them."""

import numpy as np
from gymnasium.vector import AutoresetMode

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import Array


class Autoreset:
    """Follows which of `size` envs are `waiting`: they have ended, and their next call is a reset and no move."""

    def __init__(self, mode: AutoresetMode | str | None, size: int) -> None:
        try:
            self.mode = AutoresetMode(mode)
        except ValueError:
            modes = [each.value for each in AutoresetMode]
            raise SpecError(f"autoreset_mode = {show(mode)}: expected an AutoresetMode, or one of {modes}") from None
        self.is_immediate = self.mode == AutoresetMode.SAME_STEP  # so that no env ever waits
        self.is_manual = self.mode == AutoresetMode.DISABLED
        self.waiting = np.zeros(size, bool)

    def restarting(self, ended: Array) -> Array:
        """The envs that begin an episode in a step that has `ended` these."""
        return self.waiting | ended if self.is_immediate else self.waiting

    def follow_step(self, ended: Array) -> tuple[Array, Array]:
        """Returns the envs that moved in a step, and those that began an episode."""
        moved, began = ~self.waiting, self.restarting(ended)
        self.waiting = np.zeros_like(ended) if self.is_immediate else ended
        return moved, began

    def follow_reset(self, chosen: Array) -> None:
        self.waiting = self.waiting & ~chosen
