"""How reports and explanations are laid out, as text and in a notebook."""

import re
import textwrap
from html import escape

COLOURS = {"bad": "#d55e00", "doubtful": "#e69f00", "good": "#009e73", "plain": "#0072b2"}


def paragraph(text: str, indent: int = 0) -> str:
    """`text`, wrapped for a terminal."""
    margin = " " * indent
    return textwrap.fill(
        text,
        96,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )


def markup(text: str) -> str:
    """Our own prose as HTML, with `backticks` as code. Users' text takes `escape` instead."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def card(tone: str, *rows: str) -> str:
    """Rows of HTML beside a coloured bar. Text keeps the theme's colour, light or dark."""
    style = (
        f"border-left:4px solid {COLOURS[tone]};background:{COLOURS[tone]}14;padding:6px 12px;"
        "margin:6px 0;max-width:56em;line-height:1.5;overflow-wrap:anywhere"
    )
    body = "".join(f'<div style="margin:2px 0">{row}</div>' for row in rows if row)
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'


def preformatted(text: str) -> str:
    """A traceback or a message, exactly as it came."""
    style = "white-space:pre-wrap;word-break:normal;margin:0;background:none"
    return f'<pre style="{style}">{escape(text)}</pre>'


def lesson_title(notebook: str) -> str:
    """Such as "lesson 03 (03_wrapper_order.ipynb)"."""
    return f"lesson {notebook[:2]} ({notebook}.ipynb)"


def plural(count: int, noun: str) -> str:
    """Such as "1 error" or "1,200 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
