"""How long the strategies and checkers take with their defaults, against the time that a test may cost."""

import time

import gymnasium
from hypothesis import HealthCheck, given, settings

from entityspec import testing
from tests.benchmarks.timing import Result

ENVS = ["MultiSnake", "Minefield", "Skirmish", "Swarm", "TreasureHunt"]


def seconds(function, *arguments, runs=3):
    """The median of some runs, each with a seed of its own: the examples differ, so the best would flatter."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return sorted(times)[runs // 2]


def draw_observations(spec):
    @settings(
        max_examples=100, database=None, deadline=None, derandomize=False, suppress_health_check=list(HealthCheck)
    )
    @given(testing.observations(spec))
    def draw(observation):
        pass

    draw()


def results():
    ids = {name: f"entityspec_envs:{name}-v0" for name in ENVS}
    specs = {name: gymnasium.make(id).get_wrapper_attr("entity_spec") for name, id in ids.items()}
    for name, spec in specs.items():
        yield Result(f"100 examples of `observations`, {name}", "a budget", seconds(draw_observations, spec), 1.0, 1)
    yield Result("`check_env`, MultiSnake", "a budget", seconds(testing.check_env, ids["MultiSnake"]), 5.0, 1)
    for name in ENVS[1:]:
        yield Result(f"`check_env`, {name}", "a budget", seconds(testing.check_env, ids[name], runs=1), 10.0, 1)
    yield Result("`check_spec`, MultiSnake", "a budget", seconds(testing.check_spec, specs["MultiSnake"], runs=1), 30.0)
