"""BestOfMany: pick the most valuable of many candidates. A quick test of whether a policy can point at an entity."""

from typing import Any

import entityspec as es


class BestOfMany(es.EntityEnv):
    """Each episode draws `num_candidates` values, uniformly from 0..1. A candidate that is picked leaves.

    Observation: the entity `candidate` (`value`), with ids; the global `picks_left`, normalised to 0..1.
    Action: `pick`, one global `Select` among the candidates.
    Reward: the picked value less the mean of all that were drawn, scaled so that the optimal return is exactly 1.
    That takes the `num_picks` best, in any order. Random play returns 0 on average.
    Ending: terminated by the last pick.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, num_candidates: int = 32, num_picks: int = 8, render_mode: str | None = None) -> None:
        if not 1 <= num_picks < num_candidates:
            raise es.SpecError(f"num_picks = {num_picks}: expected at least 1, and fewer than the {num_candidates=}")
        spec = es.Spec(
            {"candidate": es.Entity(es.Scalar("value", 0, 1), max_count=num_candidates)},
            globals=[es.Scalar("picks_left", 0, num_picks, integer=True, normalize=True)],
            actions={"pick": es.Select(targets="candidate")},
        )
        super().__init__(spec, render_mode=render_mode)
        self.observe = es.Observer(spec, {"candidate": es.From("candidates", fields={"value": ""})})
        self.num_candidates, self.num_picks = num_candidates, num_picks

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        values = self.np_random.random(self.num_candidates).tolist()
        self.candidates, self.picks_left = dict(enumerate(values)), self.num_picks
        self.mean = sum(values) / len(values)
        self.best_gain = sum(sorted(values)[-self.num_picks :]) - self.num_picks * self.mean
        return es.restart(self.observe(self))

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        reward = 0.0
        if self.picks_left:
            self.picks_left -= 1
            if (target := actions["pick"].target) is not None:  # None if it named a row that is not there
                reward = (self.candidates.pop(target[1]) - self.mean) / self.best_gain
        return (es.transition if self.picks_left else es.termination)(reward, self.observe(self))

    def render(self) -> Any:
        """A line for each candidate, with a bar as long as its value."""
        lines = (f"{id:4} {'#' * round(40 * value):40}" for id, value in self.candidates.items())
        return "\n".join(lines) if self.render_mode == "ansi" else None

    def scripted_policy(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Pick the best that is left, which is optimal."""
        return {"pick": int(observation["candidate"][:, 0].argmax())}
