"""The calls and copies as a bar chart in SVG.

It paints no background, and its greys and colours show on both white and near black.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle

from .results import Results
from .rows import OURS, Row
from .tables import heading, quantity

WIDTH, LEFT, RIGHT = 760, 205, 80
BAR, GAP = 12, 10
INK = "#768390"
OUR_COLOURS = ("#98a2ad", "#2f81d6", "#1fa38a")
PEER_COLOURS = ("#d9822b", "#b86bc4", "#d1565b")
PANELS = {
    "calls": "Time, on a logarithmic scale: shorter is better",
    "copies": "Copies of 64 MiB: longer is better",
}


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


class _Chart:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._colours = dict(zip(OURS, OUR_COLOURS, strict=True))
        self._colours.update(zip(results.peers, cycle(PEER_COLOURS)))
        self.height = 0

    def legend(self) -> Iterator[str]:
        x = LEFT
        for column, colour in self._colours.items():
            yield _bar(x, 6, BAR, colour)
            yield _text(x + BAR + 5, 15, heading(column))
            x += BAR + 25 + 7 * len(column)
        self.height += 2 * BAR

    def panel(self, title: str, rows: Sequence[Row]) -> Iterator[str]:
        values = {
            (row.name, column): value
            for row in rows
            for column in self._colours
            if (value := self._results.value(row.name, column))
        }
        if not values:
            return
        sizes = {
            key: value * (1000 if self._results.rows[key[0]].unit == "ms" else 1)
            for key, value in values.items()
        }
        if not rows[0].is_rate:
            origin = math.floor(math.log10(min(sizes.values()) / 2))
            sizes = {key: math.log10(size) - origin for key, size in sizes.items()}
        scale = (WIDTH - LEFT - RIGHT) / max(sizes.values())

        yield _text(LEFT, self.height + BAR + 4, title, ' font-weight="bold" font-size="13"')
        self.height += 2 * BAR + 2
        for row in rows:
            columns = [column for column in self._colours if (row.name, column) in values]
            middle = self.height + len(columns) * BAR / 2 + 3
            label = row.label.partition(":")[0]
            yield _text(LEFT - 8, middle, label, ' text-anchor="end"')
            for column in columns:
                width = sizes[row.name, column] * scale
                figure = quantity(values[row.name, column], row.unit)
                yield _bar(LEFT, self.height, width, self._colours[column])
                yield _text(LEFT + width + 5, self.height + BAR - 3, figure)
                self.height += BAR
            self.height += GAP


def render(results: Results) -> str:
    chart = _Chart(results)
    parts = list(chart.legend())
    for section, title in PANELS.items():
        parts += chart.panel(title, results.sections.get(section, []))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{chart.height}" '
        f'viewBox="0 0 {WIDTH} {chart.height}" role="img" font-family="sans-serif" '
        f'font-size="11" fill="{INK}">'
    )
    return "\n".join([opening, "<title>The cost of calls and copies</title>", *parts, "</svg>\n"])
