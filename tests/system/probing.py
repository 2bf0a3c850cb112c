"""What the tests of --span and --attach share."""
import functools
import os
import subprocess
from pathlib import Path

from compiled import compiled
from harness import PATIENCE, SOURCE, TRACEBUS, BusTest

PROBED = SOURCE / 'tests' / 'programs' / 'probed'


def plain(*flags, compiler='gcc'):
    return compiled(compiler, PROBED / 'plain.c', None, '-pthread', *flags)


def exits(*flags, compiler='gcc'):
    return compiled(compiler, PROBED / 'exits.c', None, *flags)


def throwing(*flags, compiler='g++'):
    return compiled(compiler, PROBED / 'throwing.cc', None, *flags)


@functools.cache
def why_no_uprobes():
    if os.uname().machine != 'x86_64':
        return '--span is for x86-64'
    if not Path('/sys/bus/event_source/devices/uprobe').exists():
        return 'this kernel has no uprobes'
    if subprocess.run(['unshare', '--mount', 'mount', '-t', 'tracefs', 'none', '/sys/kernel'],
                      capture_output=True).returncode != 0:
        return 'only root may set uprobes'
    return None


def outline(events):
    """Begins and ends as text such as 'a{b{} c{!}}', where ! marks an end that was cut short."""
    return ''.join(f' {event["name"]}{{' if event['kind'] == 'begin' else
                   '!}' if event['fields'].get('cut_short') else '}'
                   for event in events
                   if event['kind'] in ('begin', 'end')).replace('{ ', '{').strip()


class ProbeTest(BusTest):
    def setUp(self):
        if why_no_uprobes():
            self.skipTest(why_no_uprobes())
        super().setUp()

    def span_flags(self, spans):
        return [word for span in spans for word in ('--span', span)]

    def attach(self, pid, *flags):
        """Returns a `record` that is recording."""
        recording = self.spawn(TRACEBUS, 'record', '-o', self.dir, '--attach', pid, *flags,
                               stderr=subprocess.PIPE)
        said = ''
        for line in recording.stderr:
            said += line
            if 'recording process' in line:
                return recording
        self.fail(said)

    def detach(self, recording):
        """Returns what it has said since it was ready."""
        recording.terminate()
        said = recording.stderr.read()
        self.assertEqual(recording.wait(PATIENCE), 0, said)
        return said
