"""Small tables for notebooks. Every cell is shown as text, never read as HTML or as a formula."""

from collections.abc import Iterable, Sequence
from html import escape

_MAX_ROWS, _MAX_CHARACTERS = 60, 160


def html_table(caption: str, header: Sequence[str], rows: Sequence[Iterable[object]], total: int | None = None) -> str:
    """`rows` may be only the first of `total`."""
    lines = [_row("th", header), *(_row("td", row) for row in rows[:_MAX_ROWS])]
    if left_out := (len(rows) if total is None else total) - (len(lines) - 1):
        lines.append(f'<tr><td colspan="{len(header)}" style="text-align: left">and {left_out:,} more</td></tr>')
    return (
        '<table class="mathjax_ignore tex2jax_ignore">'
        f'<caption style="caption-side: top; text-align: left">{_text(caption)}</caption>'
        f"<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"
    )


def _row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{_text(cell)}</{tag}>' for cell in cells) + "</tr>"


def _text(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"
    return escape("".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))
