"""Counts single cases in meson's test log, which counts programs: summary.py testlog.json"""
import json
import re
import sys

CASE = re.compile(r'^(ok|not ok)\b[ \d]*(?:- )?(.*?)(?: *# SKIP *(.*))?$', re.MULTILINE)


def cases(program):
    """Yields a verdict, a name and a reason for each case of one test program."""
    name, result = program['name'], program['result']
    verdicts = set()
    for match in CASE.finditer(program.get('stdout', '')):
        status, case, reason = match.groups()
        verdict = 'skipped' if reason is not None else 'passed' if status == 'ok' else 'failed'
        verdicts.add(verdict)
        yield verdict, case or name, reason
    if result not in ('OK', 'SKIP'):
        if 'failed' not in verdicts:
            yield 'failed', name, result.lower()
    elif not verdicts:
        last_line = program.get('stdout', '').strip().rpartition('\n')[2]
        yield ('passed' if result == 'OK' else 'skipped'), name, last_line


def main(log):
    with open(log) as lines:
        results = [case for line in lines for case in cases(json.loads(line))]
    verdicts = [verdict for verdict, _, _ in results]
    print()
    for verdict, name, reason in sorted(results, key=lambda case: case[0], reverse=True):
        if verdict != 'passed':
            print(f'{verdict}: {name}' + (f': {reason}' if reason else ''))
    print(', '.join(f'{verdicts.count(word)} {word}' for word in ('passed', 'failed', 'skipped')))
    return 1 if 'failed' in verdicts or not verdicts else 0


if __name__ == '__main__':
    sys.exit(main(sys.argv[1]))
