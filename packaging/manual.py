#!/usr/bin/env python3
"""Makes a man page from pages of docs/: manual.py LOWDOWN VERSION OUTPUT SUMMARY PAGE..."""
import re
import subprocess
import sys
from pathlib import Path

MANUALS = ['tracebus(1)', 'writerd(1)', 'libbus(3)', 'libbus-reader(3)', 'tracebus-segment(5)']
FENCED = re.compile(r'(^```.*?^```\n)', re.MULTILINE | re.DOTALL)
TABLE = re.compile(r'(?:^\|.*\n)+', re.MULTILINE)
SPACED_TERM = re.compile(r'\.LP\n(.*)\n(?:\.if [nt] \\\n\.sp .*\n){2}\.IP .*\n')


def cells(row: str) -> list[str]:
    return [cell.strip().replace(r'\|', '|') for cell in re.split(r'(?<!\\)\|', row)[1:-1]]


def table_as_list(table: re.Match[str]) -> str:
    """A terminal is too narrow for columns of prose, so each row becomes a tagged paragraph."""
    heads, _, *rows = map(cells, table[0].splitlines())
    items = []
    for term, *rest in rows:
        labelled = len(heads) > 2
        parts = [f'*{head}:* {cell}' if head and labelled else cell
                 for head, cell in zip(heads[1:], rest) if cell]
        if heads[0] and not re.search('[A-Za-z]', term):
            term = f'{heads[0]} {term}'
        items.append(f'{term or "-"}\n: ' + ('  \n    '.join(parts) or '-') + '\n\n')
    return ''.join(items)


def link_as_text(link: re.Match[str]) -> str:
    text, page = link[1], link[2].partition('#')[0]
    return text if not page or text == page else f'{text} ({page})'


def convert_prose(text: str) -> str:
    text = re.sub(r'^!\[.*\)\n', '', text, flags=re.MULTILINE)
    text = re.sub(r'\[([^][]+)\]\(([^()\s]+)\)', link_as_text, text)
    text = re.sub(r'<sup>(.*?)</sup>', r'^\1', text)
    return TABLE.sub(table_as_list, text)


def convert(page: Path, is_first: bool) -> str:
    """The page's title becomes a section. A first page that opens with code has a synopsis."""
    title, _, body = page.read_text(encoding='utf-8').partition('\n')
    parts = FENCED.split(body)
    parts[::2] = map(convert_prose, parts[::2])
    if not is_first:
        return title.replace('`', '').upper() + '\n' + ''.join(parts)
    if len(parts) > 1 and not parts[0].strip():
        return f'# SYNOPSIS\n\n{parts[1]}\n# DESCRIPTION\n' + ''.join(parts[2:])
    return '# DESCRIPTION\n' + ''.join(parts)


def polish(roff: str) -> str:
    # A terminal cannot tell lowdown's typewriter font from the rest.
    roff = re.sub(r'\\f(C|\(C[RBI]|\[C[RBI]\])', r'\\fB', roff)
    # A real tagged paragraph keeps a term on the same line or page as its text.
    roff = SPACED_TERM.sub(r'.TP\n\1\n', roff)
    # Or groff may set hyphens, and an option could be neither searched for nor pasted.
    roff = re.sub(r'^[^.].*', lambda line: re.sub(r'(?<!\\)-', r'\\-', line[0]), roff,
                  flags=re.MULTILINE)
    return re.sub(r'[^\0-\x7f]', lambda character: f'\\[u{ord(character[0]):04X}]', roff)


def main(lowdown: str, version: str, output: str, summary: str, *pages: str) -> None:
    name, _, section = Path(output).name.rpartition('.')
    others = ', '.join(manual for manual in MANUALS if manual != f'{name}({section})')
    markdown = '\n'.join([
        f'# NAME\n\n{name} - {summary}\n',
        *(convert(Path(page), page == pages[0]) for page in pages),
        f'# SEE ALSO\n\n{others}\n\nPages that end in .md are under share/doc/tracebus.\n'])
    roff = subprocess.run(
        [lowdown, '-Tman', '--out-no-smarty', '--parse-no-metadata', '--parse-no-autolink',
         '--parse-no-super'],
        input=markdown, stdout=subprocess.PIPE, encoding='utf-8', check=True).stdout
    heading = f'.TH {name.upper()} {section} "" "tracebus {version}"\n.nr HY 0\n.nh\n.ad l\n'
    Path(output).write_text(heading + polish(roff), encoding='ascii')


if __name__ == '__main__':
    main(*sys.argv[1:])
