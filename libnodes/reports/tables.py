"""Renders tables as text."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Iterable, Sequence


def render(headings: Sequence[str], rows: Iterable[Sequence[str]], ruled: bool = False) -> str:
    """Render a table to the terminal's width. In a file or pipe no line is wrapped, so the text can be searched."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.ASCII2 if ruled else None, show_lines=ruled, pad_edge=ruled)
    for cells in rows:
        table.add_row(*(Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in x)) for x in cells))
    text = io.StringIO()
    width = shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else 10_000
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
