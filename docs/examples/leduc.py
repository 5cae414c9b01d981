"""OpenSpiel's Leduc poker as a `MultiPlayerEnv`, and the exact exploitability of a policy. It needs `open_spiel`."""

import pyspiel
from open_spiel.python.algorithms.get_all_states import get_all_states

import entityspec as es

GAME = pyspiel.load_game("leduc_poker")
MOVES, RANKS = ["fold", "call", "raise"], ["jack", "queen", "king"]
SPEC = es.Spec(
    {"bet": es.Entity(es.Categorical("round", 2), es.Categorical("turn", 4), es.Flag("raised"), max_count=8)},
    globals=[es.Categorical("hand", RANKS), es.Categorical("board", RANKS, optional=True), "my_stake", "pot"],
    actions={"move": es.Choice(MOVES, masked=True)},
)


def view(state, seat):
    """All that the player in this seat knows, but for the suits, which never matter."""
    rounds, board, legal = [state.round1(), state.round2()], state.public_card(), state.legal_actions(seat)
    cards = RANKS[state.private_card(seat) // 2], RANKS[board // 2] if board >= 0 else None
    return {
        "bet": [(number, turn, move == 2) for number, moves in enumerate(rounds) for turn, move in enumerate(moves)],
        "global": [*cards, 100 - state.money()[seat], state.pot()],
        "move_mask": [move in legal or not legal for move in range(3)],
    }


class Leduc(es.MultiPlayerEnv):
    """Each player has one of six cards, and bets before and after a shared card is turned up.

    Observation: the player's own card, the shared one, the stakes, and the bets so far.
    Action: `move`, in turns.
    Reward: the chips won, at the end.
    Ending: terminated by a fold or the showdown.
    """

    def __init__(self):
        super().__init__(SPEC, players=["first", "second"])

    def begin(self, options):
        self.state = GAME.new_initial_state()
        return es.restart(self.deal(), shape=2)

    def acting_players(self):
        return [self.players[self.state.current_player()]]

    def act(self, actions):
        (own,) = actions.values()
        self.state.apply_action(MOVES.index(own["move"].label))
        step = es.termination if self.state.is_terminal() else es.transition
        return step(self.state.returns(), self.deal(), shape=2)

    def deal(self):
        while self.state.is_chance_node():
            cards = self.state.legal_actions()
            self.state.apply_action(cards[self.np_random.integers(len(cards))])
        return {player: view(self.state, seat) for seat, player in enumerate(self.players)}


def exploitability(policy):
    """The chips a game that the best reply wins from an `EntityPolicy`. Perfect play gives 0, and random play 2.37."""
    turns = get_all_states(GAME, include_terminals=False).values()
    states = {state.information_state_string(): state for state in turns}
    batch = SPEC.compile().encode_batch([view(state, state.current_player()) for state in states.values()])
    odds = policy(batch).by_actor["move"].distribution.probabilities().tolist()
    rows = zip(states.items(), odds, strict=True)
    table = {key: [(move, row[move]) for move in state.legal_actions()] for (key, state), row in rows}
    return pyspiel.exploitability(GAME, table)


es.register("Leduc-v0", Leduc)
