"""MultiSnake with all games in arrays: the same spec, options and rules, and no Python work for each game."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

import entityspec as es
from entityspec_envs.multi_snake import MOVES, MultiSnake

Array = NDArray[Any]

OUTCOMES = np.array([None, "wall", "snake", "wrong food", "won", "time"], object)
PLAYING, WALL, SNAKE, WRONG_FOOD, WON, TIME = range(len(OUTCOMES))
NO_CELL = 0  # a corner of the first board's wall, where nothing can be


class MultiSnakeBatch(es.BatchEnv):
    """`num_envs` games of `MultiSnake`, which describes the observation, action, reward and ending.

    The rows of `food` are in the order of their colours. `options` are those of `BatchEnv`.

    All boards lie end to end in `board`, each with a wall around it, so a cell is one number and a move adds to it.
    A cell holds a food's colour, `num_snakes` plus a snake's colour, `free` or `wall`.
    """

    metadata = MultiSnake.metadata

    def __init__(
        self,
        num_envs: int | None = None,
        board_size: int = 10,
        num_snakes: int = 2,
        max_length: int = 11,
        max_steps: int = 180,
        max_colors: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.game = game = MultiSnake(board_size, num_snakes, max_length, max_steps, max_colors, render_mode)
        super().__init__(game.entity_spec, num_envs, render_mode=render_mode, **options)
        self.side, self.colors = game.board_size + 2, np.arange(game.num_snakes)
        self.free, self.wall = 2 * game.num_snakes, 2 * game.num_snakes + 1
        inside = np.full((game.board_size, game.board_size), self.free, np.min_scalar_type(self.wall))
        self.empty_board = np.pad(inside, 1, constant_values=self.wall).ravel()
        self.inner_cells = np.flatnonzero(self.empty_board == self.free)
        coordinates = np.indices((self.side, self.side), np.min_scalar_type(-self.side)).reshape(2, -1) - 1
        self.y_of, self.x_of = np.tile(coordinates, self.num_envs)
        self.strides = np.array([dx + dy * self.side for dx, dy in MOVES.values()])
        self.harm_of = np.repeat([WRONG_FOOD, SNAKE, PLAYING, WALL], [game.num_snakes, game.num_snakes, 1, 1])

        shape = self.num_envs, game.num_snakes
        self.board = np.tile(self.empty_board, self.num_envs)
        # By colour and game, a snake's cells from its head on, and a spare one.
        self.snakes = np.zeros((game.num_snakes, self.num_envs, game.max_length + 1), np.intp)
        self.head_places = np.arange(0, self.snakes.size, game.max_length + 1).reshape(shape[::-1]).T.copy()
        self.all_colors = np.tile(self.colors, (self.num_envs, 1))
        self.all_things = np.tile(np.arange(self.free, dtype=self.board.dtype), self.num_envs)  # food, then snakes
        self.lengths = np.ones(shape, np.intp)
        self.food = np.zeros(shape, np.intp)
        self.steps = np.zeros(self.num_envs, np.intp)
        self.growth = np.zeros(self.num_envs, np.intp)

    def begin(self, games: Array, options: dict[str, Any]) -> dict[str, Any]:
        self.board.reshape(self.num_envs, -1)[games] = self.empty_board
        self.steps[games] = self.growth[games] = 0
        self.lengths[games] = 1
        things = self.all_things[: len(games) * self.free]
        cells = self.place(games.repeat(self.free), things).reshape(len(games), 2, -1)
        self.food[games] = cells[:, 0]
        self.snakes.put(self.head_places.take(games, 0), cells[:, 1])
        return {"num_snakes": self.game.num_snakes}

    def place(self, games: Array, things: Array) -> Array:
        """Put each thing on a random free cell of its game. Those that find their cell taken draw again."""
        cells, waiting, corners = np.empty(len(games), np.intp), np.arange(len(games)), games * self.side**2
        while len(waiting):
            draws = (self.np_random.random(len(waiting)) * len(self.inner_cells)).astype(np.intp)
            cells[waiting] = tried = corners[waiting] + self.inner_cells[draws]
            thing, is_free = things[waiting], self.board.take(tried) == self.free
            self.board[tried[is_free]] = thing[is_free]
            waiting = waiting[self.board.take(tried) != thing]
        return cells

    def act(self, actions: dict[str, es.BatchAction]) -> es.BatchStep:
        game = self.game
        np.minimum(self.steps + 1, game.max_steps, out=self.steps)  # play may go on after a truncation
        strides = self.strides[actions["move"].values].reshape(self.lengths.shape)
        outcome, eaten, grown = np.zeros((3, self.num_envs), np.intp)
        ate = np.empty(self.lengths.shape, bool)
        for color in range(game.num_snakes):
            cells = self.snakes[color, :, 0] + strides[:, color]
            found = self.board.take(cells)
            ate[:, color] = eats = found == color
            moves = eats | (found == self.free)
            stuck = (~moves).nonzero()[0]
            grows = eats & (self.lengths[:, color] < game.max_length)
            outcome[stuck] = self.harm_of.take(found[stuck])
            eaten += eats
            grown += grows
            self.advance(color, cells, stuck, grows)
        self.growth += grown
        self.respawn(ate)

        full_growth = game.num_snakes * (game.max_length - 1)
        outcome[(outcome == PLAYING) & (self.growth == full_growth)] = WON
        terminated = outcome != PLAYING
        truncated = ~terminated & (self.steps == game.max_steps)
        outcome[truncated], ended = TIME, terminated | truncated
        info = {"eaten": eaten, "outcome": OUTCOMES.take(outcome), "score": self.growth / full_growth}
        info |= {"_outcome": ended, "_score": ended}
        return es.BatchStep(grown / full_growth, terminated, truncated, info=info)

    def advance(self, color: int, cells: Array, stuck: Array, grows: Array) -> None:
        """Move the snake of this colour onto `cells`, except in the games `stuck`."""
        snakes, lengths = self.snakes[color], self.lengths[:, color]
        before = snakes.take(stuck, 0)
        snakes.ravel()[1:] = snakes.ravel()[:-1]  # moving all and putting a few back is quicker than picking
        snakes[:, 0] = cells
        snakes[stuck] = before
        self.board[snakes[:, 0].copy()] = self.game.num_snakes + color
        sheds = ~grows
        sheds[stuck] = False
        self.board[self.snakes.take((self.head_places[:, color] + lengths).compress(sheds))] = self.free
        lengths += grows

    def respawn(self, ate: Array) -> None:
        """Replace the food that was eaten, as far as the board has room."""
        if len(self.inner_cells) < self.game.num_snakes * (self.game.max_length + 1):
            self.food[ate] = NO_CELL
            room = len(self.inner_cells) - self.lengths.sum(1) - (self.food != NO_CELL).sum(1)
            ate = ate & (ate.cumsum(1) <= room[:, None])
        games, colors = ate.nonzero()
        self.food[games, colors] = self.place(games, colors)

    def observe(self, games: Array) -> dict[str, Any]:
        heads, food = self.head_places.take(games, 0), self.food.take(games, 0)
        colors, sizes = self.all_colors[: len(games)], self.lengths.take(games, 0).ravel() - 1
        sizes = sizes[long := (sizes > 0).nonzero()[0]]
        firsts = sizes.cumsum() - sizes  # of each long snake's rows among those of all bodies
        bodies = (heads.take(long) + 1 - firsts).repeat(sizes)
        bodies, body_colors = bodies + np.arange(len(bodies)), colors.take(long).repeat(sizes)
        return {
            "head": es.Rows(self.rows(self.snakes.take(heads), colors), present=np.ones(heads.shape, bool)),
            "body": es.Rows(self.rows(self.snakes.take(bodies), body_colors), lengths=self.growth[games]),
            "food": es.Rows(self.rows(food, colors), present=food != NO_CELL),
            "global": {"step": self.steps[games]},
        }

    def rows(self, cells: Array, colors: Array) -> dict[str, Array]:
        return {"x": self.x_of.take(cells), "y": self.y_of.take(cells), "color": colors}

    def render(self) -> tuple[Any, ...]:
        """Each game as `MultiSnake` draws it."""
        if self.last_time_step is None:
            raise ResetNeeded("call reset before render")
        frames, entities = [], self.entity_spec.entities
        for raw in self.entity_spec.compile().decode(self.last_states.batch):
            frames.append(self.game.draw({name: zip(*raw[name].values(), strict=True) for name in entities}))
        return tuple(frames)

    def scripted_policy(self, batch: dict[str, Any]) -> dict[str, es.Ragged]:
        """Each snake takes the safe move that gets nearest to its food. It reads the games, and not the batch."""
        cells = self.snakes.take(self.head_places)[..., None] + self.strides
        ahead, goals = self.rows(cells, self.colors), self.rows(self.food[..., None], self.colors)
        distances = sum(abs(ahead[axis].astype(int) - goals[axis]) for axis in "xy")
        is_safe = (self.board[cells] == self.free) | (self.board[cells] == self.colors[:, None])
        moves = np.where(is_safe, distances, 4 * self.side).argmin(2)
        return {"move": es.Ragged.from_lengths(moves.ravel(), np.full(self.num_envs, len(self.colors)))}
