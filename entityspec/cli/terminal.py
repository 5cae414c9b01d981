"""Tables and progress bars. All text is shown as it is, never read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from entityspec.cli.failures import printable


def heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def lines(text: object) -> None:
    click.echo("\n".join(map(printable, str(text).split("\n"))))


def json(facts: Mapping[str, object]) -> None:
    from json import dumps

    from entityspec.recording.reading.chunks import plain

    click.echo(dumps(plain(facts), indent=2))


def table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False, header_style="dim")
    rows = list(rows)
    for name in header or [""] * len(rows[0]):
        grid.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200  # so that a log or a pipe gets whole lines
    console.print(grid)


def number(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(number, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}" if not 1e4 <= abs(value) < 1e12 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def episodes_and_steps(episodes: int, steps: int) -> str:
    return f"{counted(episodes, 'episode')} and {counted(steps, 'step')}"


def unsealed_rows(paths: Iterable[object]) -> list[tuple[str, str]]:
    return [("unsealed", f"{path} (still being written, or its writer crashed)") for path in paths]


def size(count: int) -> str:
    """Format a byte count, such as '1.2 MB'."""
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB" if count >= 1e3 else f"{count} B"


@contextmanager
def progress_bar(title: str, total: int | None, *, keep: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount that is done. The bar is on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress
    from rich.console import Console

    columns: list[str | progress.ProgressColumn] = [title, progress.BarColumn()]
    if total is None:
        columns += [progress.TimeElapsedColumn()]
    else:
        columns += [progress.MofNCompleteColumn(), progress.TimeRemainingColumn(elapsed_when_finished=True)]
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False, transient=not keep) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
