"""A reward for each entity on the replay page."""

from tests.env.rewarded_games import Crew, recorded


def test_each_row_shows_what_it_earned(view, run):
    recorded(Crew(), "d", 3)
    page = view(address="#step=1&entity=unit&id=2")
    tables = page.tables()
    assert [(row[1], row[-1]) for row in tables["unit"]] == [("3", "6"), ("2", "4")]
    assert (tables["team"], "extras" in tables) == ([["reward", "0.5"]], False)
    assert ["reward", "4"] in page.tables("details")["values"]
    page.keyboard.press("End")
    assert page.tables() == {"unit": [["0", "4", "4"], ["1", "5", "5"]]}
    assert "entity_rewards" in run("inspect d").output
