"""`entityspec eval`."""

from pathlib import Path
from typing import Any

import numpy as np

from entityspec.cli import terminal
from entityspec.collect import Evaluation, Score, evaluate


def run(
    env_id: str, opponents: list[Any], folder: Path | None, keep_keywords: list[str], as_json: bool, **options: Any
) -> None:
    options |= {"keep_keywords": keep_keywords} if folder else {}
    with terminal.progress_bar("Percent", 100, keep=False) as advance:
        options |= {"record": folder, "progress": lambda share: advance(int(100 * share))}
        result = evaluate(env_id, opponents=opponents or None, **options)
    try:
        ratings, notes = result.ratings(), []
    except ModuleNotFoundError as error:
        ratings, notes = {}, [f"There are no ratings, as {error}."]
    sides = {
        (each.policy, each.opponent, player): result.score(each.policy, opponent=each.opponent, player=player)
        for each in result.matches
        if each.opponent and (player := result.players[each.seat])
    }
    if as_json:
        by_side = [
            {"policy": policy, "opponent": opponent, "player": player} | _facts(score)
            for (policy, opponent, player), score in sides.items()
        ]
        facts = {"seed": result.seed, "episodes": options["episodes"], "steps": result.steps}
        scores = {name: _facts(score) for name, score in result.items()}
        terminal.json(facts | {"policies": scores, "sides": by_side, "ratings": ratings, "notes": notes})
        return
    _print_scores(result, ratings)
    if sides:
        terminal.lines("")
        rows = [(*names, _mean(score), *map(terminal.number, score[-3:])) for names, score in sides.items()]
        terminal.table(("Policy", "Against", "As", "Return", "Wins", "Draws", "Losses"), rows)
    count = terminal.counted(options["episodes"], "game" if sides else "episode")
    each = "on each side against each opponent" if sides else "each"
    notes += [f"Recorded into {folder}."] if folder else []
    terminal.lines(
        f"\n{count} {each}, from seed {result.seed}. After ± is the standard error. {' '.join(notes)}".rstrip()
    )


def _print_scores(result: Evaluation, ratings: dict[str, float]) -> None:
    is_game = len(result.players) > 1
    header = ["Policy", "Return", "Length", "Truncated", *["Wins", "Draws", "Losses"] * is_game]
    rows = {
        name: [
            _mean(score),
            f"{score.length:,.1f}",
            f"{score.truncated:.0%}",
            *map(terminal.number, score[-3:] * is_game),
        ]
        for name, score in result.items()
    }
    blank = [""] * (len(header) - 1)  # a mere opponent has only a rating
    rated = [[name, *rows.get(name, blank), f"{round(rating):+,}"] for name, rating in ratings.items()]
    terminal.table([*header, *["Elo"] * bool(rated)], rated or [[name, *row] for name, row in rows.items()])


def _mean(score: Score) -> str:
    error = np.vectorize(lambda each: float(f"{each:.2g}"))(score.error).tolist()
    return terminal.number(score.mean) + f" ± {terminal.number(error)}" * (len(score.returns) > 1)


def _facts(score: Score) -> dict[str, Any]:
    return score._asdict() | {"returns": score.returns.tolist()}
