"""`python play.py [GAMES]` plays main.py against Kaggle's own agents, in its runner, on this machine."""

import random
import sys
from pathlib import Path

from kaggle_environments import make

games = int(sys.argv[1]) if sys.argv[1:] else 100
random.seed(0)
for opponent in ("random", "greedy"):
    wins = places = 0
    for game in range(games):
        agents, seat = [opponent] * 4, game % 4
        agents[seat] = str(Path(__file__).absolute().with_name("main.py"))
        env = make("hungry_geese")
        last = env.run(agents)[-1]
        if last[seat].status != "DONE":
            sys.exit(f"The bot ended with {last[seat].status}: {[log[seat] for log in env.logs if log[seat:]][-3:]}")
        score = last.pop(seat).reward
        wins += all(score > other.reward for other in last)
        places += 1 + sum((other.reward > score) + (other.reward == score) / 2 for other in last)
    print(f"Against {opponent}: won {wins} of {games}, mean place {places / games:.2f}")
