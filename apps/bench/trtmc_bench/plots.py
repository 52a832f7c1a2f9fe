"""Inline SVG plots. Text and rules take the page's colour."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH = 860
_DASHED = 'stroke-dasharray="4 3"'
_PEER_COLOURS = ("#8a94a3", "#d98e32", "#a569bd", "#3f9f8a")


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    colour: str
    spread: tuple[float, float] | None = None


def colour(engine: str, engines: Sequence[str]) -> str:
    """`engines` are all those of the page, so that each keeps its colour."""
    peers = [name for name in engines if name != "trtmc"]
    return (
        "#2f6fde" if engine == "trtmc" else _PEER_COLOURS[peers.index(engine) % len(_PEER_COLOURS)]
    )


def bars(rows: Sequence[Bar], mark: float | None, mark_label: str) -> str:
    """Horizontal, from zero, with a dashed line at `mark`."""
    left, bottom = min(20 + 7 * max(len(row.label) for row in rows), 480), 28 * len(rows)
    most = max(mark or 0, *(row.spread[1] if row.spread else row.value for row in rows)) or 1

    def x(value: float) -> float:
        return round(left + (_WIDTH - left - 120) * value / most, 1)

    parts = []
    for index, row in enumerate(rows):
        y, (low, high) = 28 * index + 14, row.spread or (row.value, row.value)
        parts += [
            _text(left - 8, y + 4, row.label, "end"),
            f'<rect x="{left}" y="{y - 9}" width="{x(row.value) - left:.1f}" height="18" rx="2" '
            f'fill="{row.colour}"/>',
            f'<path d="M{x(low)} {y}H{x(high)}" stroke="currentColor"/>',
            _text(x(max(high, mark or 0)) + 6, y + 4, row.text, "start"),
        ]
    if mark:
        parts.append(f'<path d="M{x(mark)} 0V{bottom + 4}" stroke="currentColor" {_DASHED}/>')
        parts.append(_text(x(mark), bottom + 18, mark_label, "middle"))
    return _svg(bottom + (24 if mark else 0), parts)


def lines(
    series: Mapping[str, Sequence[tuple[str, float]]], engines: Sequence[str], across: str, up: str
) -> str:
    """Each engine's values from zero, over evenly spaced points that have names."""
    points = list(dict.fromkeys(point for values in series.values() for point, _ in values))
    most = max(value for values in series.values() for _, value in values) or 1
    power: float = 10 ** math.floor(math.log10(most / 4))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= most / 5)
    ticks, left, right, top, bottom = math.ceil(most / step), 80, _WIDTH - 190, 30, 240

    def x(point: str) -> float:
        return round(left + (right - left) * (points.index(point) + 0.5) / len(points), 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - top) * value / (ticks * step), 1)

    parts = [_text(left, 14, up, "start"), _text((left + right) / 2, bottom + 40, across, "middle")]
    for value in (step * tick for tick in range(ticks + 1)):
        parts.append(f'<path d="M{left} {y(value)}H{right}" stroke="currentColor" opacity=".15"/>')
        parts.append(_text(left - 8, y(value) + 4, f"{value:,.10g}", "end"))
    parts += [_text(x(point), bottom + 18, point, "middle") for point in points]
    for index, (engine, values) in enumerate(series.items()):
        paint, level = colour(engine, engines), top + 20 * index
        corners = [(x(point), y(value)) for point, value in values]
        path = "L".join(f"{a} {b}" for a, b in corners)
        parts.append(f'<path d="M{path}" fill="none" stroke="{paint}" stroke-width="2"/>')
        for a, b in [*corners, (right + 20, level)]:
            parts.append(f'<circle cx="{a}" cy="{b}" r="4" fill="{paint}"/>')
        parts.append(_text(right + 30, level + 4, engine, "start"))
    return _svg(bottom + 50, parts)


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="currentColor">{escape(text)}</text>'


def _svg(height: int, parts: Sequence[str]) -> str:
    return f'<svg role="img" viewBox="0 0 {_WIDTH} {height}" font-size="13">{"".join(parts)}</svg>'
