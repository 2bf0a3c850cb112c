"""Counts single cases in meson's test log, which counts programs.

usage: summary.py testlog.json ALLOWED_SKIPS

A skip counts as a failure unless its reason matches that regular expression.
"""
import json
import re
import sys

CASE = re.compile(r'^(ok|not ok)\b[ \d]*(?:- )?(.*?)(?: *# SKIP *(.*))?$((?:\n#.*)*)',
                  re.MULTILINE)


def cases(program):
    """Yields a verdict, a name and a reason for each case of one test program."""
    name, result = program['name'], program['result']
    verdicts = set()
    for match in CASE.finditer(program.get('stdout', '')):
        status, case, reason, details = match.groups()
        verdict = 'skipped' if reason is not None else 'passed' if status == 'ok' else 'failed'
        verdicts.add(verdict)
        yield verdict, case or name, details if verdict == 'failed' else reason
    if result not in ('OK', 'SKIP'):
        if 'failed' not in verdicts:
            yield 'failed', name, result.lower()
    elif not verdicts:
        last_line = program.get('stdout', '').strip().rpartition('\n')[2]
        yield ('passed' if result == 'OK' else 'skipped'), name, last_line


def judge(verdict, name, reason, allowed_skips):
    if verdict == 'skipped' and not re.search(allowed_skips, reason):
        return 'failed', name, f'an unexpected skip: {reason}'
    return verdict, name, reason


def main(log, allowed_skips):
    with open(log) as lines:
        results = [judge(*case, allowed_skips)
                   for line in lines for case in cases(json.loads(line))]
    verdicts = [verdict for verdict, _, _ in results]
    print()
    for verdict, name, reason in sorted(results, key=lambda case: case[0], reverse=True):
        if verdict != 'passed':
            print(f'{verdict}: {name}' + (f': {reason}' if reason else ''))
    print(', '.join(f'{verdicts.count(word)} {word}' for word in ('passed', 'failed', 'skipped')))
    return 1 if 'failed' in verdicts or not verdicts else 0


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
