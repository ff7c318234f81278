"""A fitted estimator as HTML. Everything that came from the user is escaped."""

from collections.abc import Mapping, Sequence
from html import escape

import pandas as pd

MOST_ROWS = 60


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def render(
    title: str, facts: Mapping[str, object], tables: Sequence[pd.DataFrame], notes: Sequence[str]
) -> str:
    """A heading, a line for each fact, the tables, and the notes."""
    lines = [f"<strong>{escape(title)}</strong>"]
    lines += [
        f"<div>{escape(name)}: <code>{escape(str(value))}</code></div>" for name, value in facts.items()
    ]
    lines += [table.to_html(float_format=_number, max_rows=MOST_ROWS, border=0) for table in tables]
    if notes:
        lines.append("<ul>" + "".join(f"<li>{escape(note)}</li>" for note in notes) + "</ul>")
    # Jupyter would typeset text between dollar signs. The classes stop that, as does a tag around each.
    body = "\n".join(lines).replace("$", "<span>$</span>")
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'
