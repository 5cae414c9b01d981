"""`check_spec` runs the laws on one spec."""

from collections.abc import Iterable
from functools import partial

from hypothesis.errors import InvalidArgument

from entityspec.errors import describe
from entityspec.spec.spec import Spec
from entityspec.testing.failures import CheckFailure, smallest_failure
from entityspec.testing.laws import LAWS
from entityspec.testing.strategies.arguments import check_names, check_type


def check_spec(
    spec: Spec, *, max_examples: int | None = None, skip: Iterable[str] = (), seed: int | None = None
) -> None:
    """Try each law on `max_examples` generated examples, and raise `CheckFailure` with the smallest that fails.

    By default there are as many as the Hypothesis profile says. `skip` names laws to leave out, and `seed`
    fixes the search.

    >>> check_spec(Spec({"food": Entity("x", max_count=2)}), max_examples=2)
    """
    __tracebackhide__ = True
    check_type(spec, Spec, "spec", "a Spec")
    skipped = check_names(skip, LAWS, "skip")
    if set(skipped) == set(LAWS):
        raise InvalidArgument("skip names every law, so nothing would be checked (leave at least one in)")
    for name, law in LAWS.items():
        if name not in skipped:
            trials = law.examples(spec).map(partial(_try, name, spec))
            if failure := smallest_failure(trials, max_examples, seed):
                raise failure


def _try(name: str, spec: Spec, example: object) -> CheckFailure | None:
    cause = None
    try:
        problem = LAWS[name].first_problem(spec, example)
    except Exception as error:
        problem, cause = describe(error), error
    if problem is None:
        return None
    failure = CheckFailure(name, f"{problem}\n\nThe smallest example: {example!r}", example=example)
    failure.__cause__ = cause
    return failure
