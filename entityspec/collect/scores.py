"""What an evaluation found: returns with their errors, wins, and ratings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from entityspec.collect.rounds import Played
from entityspec.errors import needs_extra, show, suggest
from entityspec.spec.arrays import Array

_ELO = 400 / math.log(10)  # points for each unit of the logarithm of the odds


class Score(NamedTuple):
    """How a policy did. `mean` is its mean return, and `error` the standard error of that: NaN for one episode.

    `returns` has an item for each seed, which in a game is the mean over sides and opponents. Where rewards have axes,
    so do these three. `length` is the mean number of its decisions, and `truncated` the share of episodes cut short.
    The last three count games, and are 0 for an env with one player.
    """

    mean: Any
    error: Any
    returns: Array
    length: float
    truncated: float
    wins: int
    draws: int
    losses: int

    def __repr__(self) -> str:
        mean, error = (np.array2string(np.asarray(each), formatter={"all": "{:.4g}".format}) for each in self[:2])
        games = f"; {self.wins} wins, {self.draws} draws, {self.losses} losses" if any(self[-3:]) else ""
        return f"<Score {mean} ± {error}{games}>"


class Match(NamedTuple):
    """The episodes of `policy` in one seat, against one `opponent`. `lineup` names the policy in each seat."""

    policy: str
    opponent: str | None
    seat: int
    lineup: tuple[str, ...]
    played: Played

    def standings(self) -> Array:
        """(games, players): the game's own outcomes where it gave all, or else the returns. Higher is better."""
        outcomes, returns = self.played.outcomes, self.played.returns
        totals = returns.reshape(*outcomes.shape, -1).sum(2)
        return np.where(np.isnan(outcomes).any(1, keepdims=True), totals, outcomes)

    def results(self) -> Array:
        """For each game, 1 if the policy alone stands highest, 0 if it shares that place, and otherwise -1."""
        standings = self.standings()
        results: Array = np.sign(standings[:, self.seat] - np.delete(standings, self.seat, 1).max(1))
        return results


class Evaluation(Mapping[str, Score]):
    """What `evaluate` returns: each policy's `Score`, by its name.

    `players` is empty unless the env is a game, and `steps` counts the decisions in all episodes.
    """

    def __init__(self, matches: Sequence[Match], players: Sequence[str], seed: int) -> None:
        self.matches, self.players, self.seed = matches, tuple(players), seed
        self.steps = sum({each.lineup: int(each.played.lengths.sum()) for each in matches}.values())

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(each.policy for each in self.matches))

    def __len__(self) -> int:
        return len([*iter(self)])

    def __getitem__(self, policy: str) -> Score:
        return self.score(policy)

    def __repr__(self) -> str:
        return f"Evaluation({dict(self)})"

    def score(self, policy: str, *, opponent: str | None = None, player: str | None = None) -> Score:
        """The score of a policy over all its episodes, or those against one opponent, or on one player's side."""
        sides = self.players or [None]
        chosen = [each for each in self.matches if each.policy == policy]
        if not chosen:
            raise KeyError(f"unknown policy {show(policy)} ({suggest(policy, self)})")
        chosen = [each for each in chosen if opponent in (None, each.opponent) and player in (None, sides[each.seat])]
        if not chosen:
            raise KeyError(f"{show(policy)} had no game with opponent = {show(opponent)} and player = {show(player)}")
        # Games of one seed are alike, so it is the seeds that are independent samples.
        returns = np.mean([each.played.returns[:, each.seat] for each in chosen], 0)
        deviation = returns.std(0, ddof=1) if len(returns) > 1 else np.full(returns.shape[1:], np.nan)
        results = np.array([each.results() for each in chosen if len(sides) > 1])
        return Score(
            returns.mean(0).tolist(),
            (deviation / math.sqrt(len(returns))).tolist(),
            returns,
            float(np.mean([each.played.lengths[:, each.seat] for each in chosen])),
            float(np.mean([each.played.truncated for each in chosen])),
            *(int(np.sum(results == result)) for result in (1, 0, -1)),
        )

    def ratings(self) -> dict[str, float]:
        """The Elo rating of each policy and opponent of a game, with a mean of 0. It needs the `ratings` extra.

        A lead of 400 is odds of ten to one. They are the Bradley-Terry model's best fit to all games at once, so their
        order does not matter. A draw is half a win, and each pair that met gets one more, which keeps ratings finite.
        """
        if len(self.players) < 2:
            return {}
        with needs_extra("ratings"):
            import choix
        names = [*dict.fromkeys([*self, *(name for each in self.matches for name in each.lineup)])]
        wins = np.zeros((len(names), len(names)))
        for match in {each.lineup: each for each in self.matches}.values():
            standings, places = match.standings(), [*map(names.index, match.lineup)]
            points = (1 + np.sign(standings[:, :, None] - standings[:, None])).sum(0) / 2
            # Each game weighs the same between two policies, however many of its seats they hold.
            shares = np.eye(len(names))[places] / np.bincount(places)[places, None]
            wins += shares.T @ points @ shares
        np.fill_diagonal(wins, 0)
        strengths = choix.ilsr_pairwise_dense(wins + (wins + wins.T > 0) / 2, max_iter=100_000)
        return dict(zip(names, (_ELO * strengths).tolist(), strict=True))
