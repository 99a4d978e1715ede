"""Turns a section's record, as the JSON file holds it, into Markdown."""

import re
from pathlib import Path

from rig.programs import Json

from .results import Cell


def figure(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if cell == round(cell) or abs(cell) >= 100:
        return f"{cell:,.0f}"
    return f"{cell:.1f}" if abs(cell) >= 20 else f"{cell:.2f}"


def _table(columns: list[str], rows: list[list[Cell]]) -> str:
    lines = [columns, *([figure(cell) for cell in row] for row in rows)]
    widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def markdown(record: Json) -> str:
    parts = [
        f"{table['title']}:\n\n{_table(table['columns'], table['rows'])}"
        for table in record["tables"]
    ]
    targets = [
        [each["name"], each["measured"], each["wanted"], "met" if each["met"] else "**missed**"]
        for each in record["targets"]
    ]
    if targets:
        parts.append(_table(["target", "measured", "wanted", ""], targets))
    origin = f"`{record['command']}` on {record['machine']}; {record['seconds']} s."
    return "\n\n".join([*parts, *record["notes"], f"Measured with {origin}"])


def write_into(page: Path, name: str, record: Json) -> None:
    """Replaces what stands between the section's markers."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    chart = "![Cold reads beside other mounts](performance.svg)\n\n" if name == "peers" else ""
    text = f"{begin}\n\n{chart}{markdown(record)}\n\n{end}"
    page.write_text(re.sub(f"{begin}.*{end}", lambda _: text, page.read_text(), flags=re.DOTALL))
