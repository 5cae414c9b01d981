"""Sample environments. Importing this registers them: `gymnasium.make("entityspec_envs:MultiSnake-v0")`.

Each has a `scripted_policy(observation)` that gives a decent action for a ragged observation.
"""

import entityspec as es

es.register("MultiSnake-v0", "entityspec_envs.multi_snake:MultiSnake")
es.register("MultiSnakeBatch-v0", "entityspec_envs.multi_snake_batch:MultiSnakeBatch")
es.register("Minefield-v0", "entityspec_envs.minefield:Minefield")
es.register("Outposts-v0", "entityspec_envs.outposts:Outposts")
es.register("Skirmish-v0", "entityspec_envs.skirmish:Skirmish")
es.register("Swarm-v0", "entityspec_envs.swarm:Swarm")
es.register("TreasureHunt-v0", "entityspec_envs.treasure_hunt:TreasureHunt")
es.register("BestOfMany-v0", "entityspec_envs.best_of_many:BestOfMany")
es.register("Courier-v0", "entityspec_envs.courier:Courier")
