"""Sample environments. Importing this registers them: `gymnasium.make("entityspec_envs:MultiSnake-v0")`.

Each has a `scripted_policy(observation)` that gives a decent action for a ragged observation.
"""

import entityspec as es

es.register("MultiSnake-v0", "entityspec_envs.multi_snake:MultiSnake")
