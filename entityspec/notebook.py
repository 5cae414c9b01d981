"""The replay page in a notebook. Specs, datasets, episodes, statistics and drift show as tables by themselves."""

from collections.abc import Sequence
from html import escape
from operator import index

from attrs import frozen

from entityspec.cli.viewer.page import build_page
from entityspec.errors import RecordingError, show
from entityspec.recording import Dataset

__all__ = ["Replay", "replay"]


@frozen(repr=False)
class Replay:
    """A web page that a notebook shows inline. `html` is the whole page, and `included` says which episodes it has."""

    html: str
    included: str
    height: int

    def _repr_html_(self) -> str:
        # In the sandbox the page has no access to the notebook. Its own policy lets it load nothing.
        style = f"width: 100%; height: {self.height}px; border: 0"
        return f'<iframe title="Replay" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return f"<Replay: {self.included}>"


def replay(
    data: Dataset,
    *,
    episodes: int = 10,
    pick: Sequence[int] | None = None,
    megabytes: float = 2,
    position: str | None = None,
    color: str | None = None,
    height: int = 720,
) -> Replay:
    """The page of `entityspec view`, for a dataset or any view of one. The options are that command's.

    The page is saved with the notebook, so by default it is small. `height` is in pixels.
    """
    if not isinstance(data, Dataset):
        raise RecordingError(f"data = {show(data)}: expected a dataset (for one episode, give pick=[its position])")
    picked = None if pick is None else list(map(index, pick))
    page, included = build_page(data, ["replay(data, pick=[", "])"], episodes, picked, megabytes, position, color)
    return Replay(page.decode(), included, index(height))
