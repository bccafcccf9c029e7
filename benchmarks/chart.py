"""Draws the records' medians and ranges as an SVG."""

import statistics
from xml.sax.saxutils import escape


def draw(rates):
    scale = 460 / max(max(values) for values in rates.values())
    rows = []
    for row, (name, values) in enumerate(sorted(rates.items(), key=lambda item: -statistics.median(item[1]))):
        y, median = 44 + 30 * row, statistics.median(values)
        colour = "#1f6feb" if name.startswith("pyshell") else "#9aa4b0"
        low, high = 180 + min(values) * scale, 180 + max(values) * scale
        rows += [
            f'<text x="170" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="180" y="{y}" width="{median * scale:.0f}" height="20" fill="{colour}"/>',
            f'<path d="M{low:.0f} {y + 10}H{high:.0f}" stroke="black"/>',
            f'<text x="{high + 8:.0f}" y="{y + 15}">{round(median, -2):,.0f}</text>',
        ]
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{54 + 30 * len(rates)}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="26" font-weight="bold">Nested records: fully acked messages a second</text>',
    ]
    return "\n".join([*head, *rows, "</svg>\n"])
