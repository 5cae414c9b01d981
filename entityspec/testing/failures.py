"""What the checkers raise, and their search for the smallest case that fails."""

from collections.abc import Sequence
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis._settings import local_settings
from hypothesis.errors import Flaky, NoSuchExample, Unsatisfiable

from entityspec.errors import EntitySpecError
from entityspec.testing.strategies.arguments import check_size

# Past its first ten examples, Hypothesis mostly tries near copies of earlier ones. Fresh ones find more here.
_ROUND = 10


class CheckFailure(EntitySpecError, AssertionError):
    """Raised by the checkers. `check` names the check that failed, and `problem` says how.

    From `check_spec`, `example` is the smallest input that fails. From `check_env`, `seed` and `actions` are a shrunk
    episode that fails, and the message ends with `reproduction`: Python source that plays it again.
    """

    def __init__(
        self,
        check: str,
        problem: str,
        reproduction: str = "",
        seed: int | None = None,
        actions: Sequence[Any] = (),
        example: object = None,
        step: int | None = None,
    ) -> None:
        super().__init__(check, problem)
        self.check, self.problem, self.reproduction = check, problem, reproduction
        self.seed, self.actions, self.example = seed, list(actions), example
        self.step = step  # the step at which the fault showed, if that is known; 0 is the reset

    def __str__(self) -> str:
        ending = f"\n\nTo reproduce it:\n\n{self.reproduction}" if self.reproduction else ""
        return f"the check {self.check!r} failed: {self.problem}{ending}"


def example_count(max_examples: int | None) -> int:
    """By default, as many as the Hypothesis profile says."""
    return hypothesis.settings().max_examples if max_examples is None else check_size(max_examples, "max_examples", 1)


def search_random(seed: int | None) -> Random:
    """A test under `@given` must give the same result each time that Hypothesis repeats an example."""
    is_repeatable = hypothesis.settings().derandomize or hypothesis.currently_in_test_context()
    return Random(check_size(seed, "seed") if seed is not None else 0 if is_repeatable else None)


def smallest_failure(
    trials: st.SearchStrategy[CheckFailure | None], max_examples: int | None, seed: int | None
) -> CheckFailure | None:
    """Search and shrink; each draw from `trials` runs one. It needs no pytest or `@given`, and saves no examples."""
    total, random = example_count(max_examples), search_random(seed)
    shortest: CheckFailure | None = None
    started = finished = 0

    @st.composite
    def counted(draw: st.DrawFn) -> CheckFailure | None:
        nonlocal started
        started += 1
        return draw(trials)

    def fails(failure: CheckFailure | None) -> bool:
        nonlocal shortest, finished
        finished += 1
        if failure is not None and (shortest is None or len(failure.actions) <= len(shortest.actions)):
            shortest = failure
        return failure is not None

    for done in range(0, total, _ROUND):
        started = finished = 0
        settings = hypothesis.settings(
            max_examples=min(_ROUND, total - done),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
            database=None,
            deadline=None,
        )
        try:
            with local_settings(settings):  # the check against nested tests reads these, and not `find`'s own
                hypothesis.find(counted(), fails, settings=settings, random=random)
        except (NoSuchExample, Unsatisfiable):
            # One example is no search: it is the simplest, which Hypothesis always tries first.
            if finished < min(2, settings.max_examples) and started - finished >= _ROUND:
                problem = (
                    f"Hypothesis discarded {started - finished} of {started} examples, so next to nothing was tried"
                )
                return CheckFailure("search", f"{problem} (check a smaller spec or env)")
            continue
        except Flaky:  # as an env that does not replay is bound to be
            return shortest or CheckFailure("replay", "the same seed and actions gave episodes of different lengths")
        break
    return shortest  # what Hypothesis ended on, unless it traded fewer draws for more steps
