"""Shows results: as Markdown tables, and as a bar chart."""
from xml.sax.saxutils import escape

from rig import Table

CHARTED = ('mark, one integer', 'span', 'mixed load', 'function call')
OWN_COLOUR, PEER_COLOUR = '#0b6bcb', '#9aa4af'


def number(value: float | None) -> str:
    if value is None:
        return ''
    if abs(value) >= 100 or value == int(value):
        return f'{value:,.0f}'
    return f'{value:.{1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 3}f}'


def markdown(title: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for figures in table.values() for column in figures))
    rows = [[title, *columns]]
    rows += [[row, *(number(figures.get(column)) for column in columns)]
             for row, figures in table.items()]
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    rows.insert(1, ['-' * widths[0], *('-' * (width - 1) + ':' for width in widths[1:])])
    return '\n'.join('| ' + ' | '.join(cell.rjust(width) if i else cell.ljust(width)
                                       for i, (cell, width) in enumerate(zip(row, widths))) + ' |'
                     for row in rows)


def chart(costs: Table) -> str:
    """A bar for each tracer and kind of work, on one linear scale."""
    groups = {work: {row.split(': ', 1)[1]: figures['×'] for row, figures in costs.items()
                     if row.startswith(f'{work}: ') and 'zstd' not in row} for work in CHARTED}
    longest = max(ratio for bars in groups.values() for ratio in bars.values())
    shapes = ['<text x="16" y="26" font-weight="bold">Time in the traced thread, as a multiple of '
              'one rdtsc (shorter is better)</text>']
    y = 36
    for work, bars in groups.items():
        y += 26
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(work)}</text>')
        for tracer, ratio in sorted(bars.items(), key=lambda bar: bar[1]):
            y += 19
            width = 440 * ratio / longest
            colour = OWN_COLOUR if tracer.startswith('tracebus') else PEER_COLOUR
            shapes += [f'<text x="212" y="{y}" text-anchor="end">{escape(tracer)}</text>',
                       f'<rect x="220" y="{y - 12}" width="{width:.1f}" height="15" '
                       f'fill="{colour}"/>',
                       f'<text x="{226 + width:.1f}" y="{y}">{number(ratio)}×</text>']
    return '\n'.join([f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y + 18}" '
                      'font-family="sans-serif" font-size="13" fill="#1c2128">',
                      '<rect width="100%" height="100%" fill="white"/>', *shapes, '</svg>\n'])
