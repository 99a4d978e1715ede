"""Draws the table of rdmafs and its peers as bars, one panel for each pattern."""

from rig.programs import Json

from . import systems
from .report import figure

PANELS_ACROSS = 3
PANEL_WIDTH = 290
LABEL_WIDTH = 70
LONGEST_BAR = 160
LINE = 20
OURS, THEIRS = "#0b62c4", "#a4acb6"


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def _panel(pattern: str, rates: dict[str, float], left: int, top: int) -> list[str]:
    unit = "reads/s" if pattern == "rand4k" else "MiB/s"
    start = left + LABEL_WIDTH
    shapes = [_text(start, top, f"{pattern}, {unit}", 'font-weight="bold"')]
    for line, (name, rate) in enumerate(rates.items(), 1):
        y, length = top + line * LINE, LONGEST_BAR * rate / (max(rates.values()) or 1)
        colour = OURS if name in systems.OURS else THEIRS
        shapes += [
            _text(start - 6, y, name, 'text-anchor="end"'),
            f'<rect x="{start}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>',
            _text(start + length + 5, y, figure(rate)),
        ]
    return shapes


def draw(table: Json) -> str:
    patterns, rows = table["columns"][1:], table["rows"]
    panel_height = (len(rows) + 2) * LINE
    shapes = [_text(LABEL_WIDTH, LINE + 4, "Cold reads over TCP loopback. Longer is better.")]
    for index, pattern in enumerate(patterns):
        down, across = divmod(index, PANELS_ACROSS)
        rates = {row[0]: row[index + 1] for row in rows}
        shapes += _panel(pattern, rates, across * PANEL_WIDTH, 3 * LINE + down * panel_height)
    height = 2 * LINE + len(patterns) // PANELS_ACROSS * panel_height
    size = f'width="{PANELS_ACROSS * PANEL_WIDTH}" height="{height}"'
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])
