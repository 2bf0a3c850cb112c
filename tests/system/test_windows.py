"""What every command says of a window that lies inside a loss, and of times pasted from logs."""
import re
import time

from composed import US, WALL, ComposedTest
from harness import parse_json

INSIDE = '--from', 4000 * US, '--to', 5000 * US


class InsideALoss(ComposedTest):
    def setUp(self):
        super().setUp()
        self.compose('''10 1 begin outer; 20 2 async_begin io 1; 1000 2 mark calm; 4500 2 mark beat
                        8000 1 lost 3000; 8010 1 end outer; 8020 2 async_end io 1
                        9000 2 span gc 2000 8500''')

    def test_strict_fails_there_and_not_before(self):
        for command in ['dump'], ['stats'], ['spans'], ['export', '-o', self.tmp / 'out.json']:
            self.tracebus(*command, '--strict', '--to', 2000 * US, self.dir)
            self.tracebus(*command, '--strict', *INSIDE, self.dir, status=3)

    def test_dump_gives_both_its_ends(self):
        loss = self.events(*INSIDE)[-1]
        self.assertEqual((loss['start'], loss['ts'], loss['count']), (3000 * US, 8000 * US, 7))
        self.assertRegex(self.output('dump', *INSIDE),
                         r'0.008000000 .* 7 events: .*since 0.003000000')
        self.assertIn(',lost,,3000000,', self.output('dump', '--format', 'csv', *INSIDE))

    def test_stats_and_spans_report_it_with_every_span_that_covers_the_window(self):
        stats = parse_json(self.output('stats', '--format', 'json', *INSIDE))
        self.assertEqual((stats['lost'], stats['lost_from'], stats['lost_to'], stats['incomplete']),
                         (7, 3000 * US, 5000 * US, 3))
        self.assertIn('7 events in 1 place, between 0.003000000 and', self.output('stats', *INSIDE))
        self.assertIn('7 events were lost between',
                      self.tracebus('spans', *INSIDE, self.dir).stderr)
        self.assertEqual({row['name']: (row['dur'], row['holds_loss'])
                          for row in self.spans(*INSIDE)},
                         {'outer': (1000 * US, True), 'io': (1000 * US, True),
                          'gc': (1000 * US, False)})

    def test_exports_show_it_from_edge_to_edge(self):
        events = parse_json(self.output('export', '--format', 'chrome', '-o', '-', *INSIDE))
        self.assertEqual([e['ts'] for e in events['traceEvents'] if e['name'] == 'events lost'],
                         [4000, 5000])
        self.assertIn('outer;[events lost]',
                      self.output('export', '--format', 'folded', '-o', '-', *INSIDE))
        self.require('babeltrace2')
        self.tracebus('export', '-o', self.tmp / 'out.ctf', *INSIDE, self.dir)
        warning = self.execute('babeltrace2', '--clock-gmt', self.tmp / 'out.ctf').stderr
        found = re.findall(r'discarded (\d+) events between \[.*?\.(\d+)\] and \[.*?\.(\d+)',
                           warning)
        self.assertEqual(found, [('7', '004000000', '005000000')])


class PastedTimes(ComposedTest):
    def setUp(self):
        super().setUp()
        self.compose(f'{second}000000 1 mark at n={second}' for second in range(100, 110))
        self.moment = WALL // 10**9 + 105

    def first_from(self, text, zone='UTC0'):
        return self.events('--from', text, env={'TZ': zone})[0]['fields']['n']

    def test_unix_time_in_any_unit(self):
        for zeros in '', '.0', '000', '000000', '000000000':
            self.assertEqual(self.first_from(f'{self.moment}{zeros}'), 105)
            self.assertEqual(self.events('--from', f'{self.moment + 3600}{zeros}'), [])

    def test_the_dates_of_common_logs(self):
        for form in ('[%d/%b/%Y:%H:%M:%S +0000]', '%b %e %H:%M:%S', '%Y/%m/%d %H:%M:%S', '%H:%M:%S',
                     '%d %b %Y %H:%M:%S.000', '%a %b %e %I:%M:%S %p UTC %Y'):
            self.assertEqual(self.first_from(time.strftime(form, time.gmtime(self.moment))), 105,
                             form)

    def test_an_hour_that_occurs_twice_is_settled_by_the_trace_or_refused(self):
        """Summer time ends at 22:30 UTC on the trace's day, which is the 318th of its year."""
        zone = 'WIN0SUM-1,J100,J318/23:30'
        self.assertEqual(self.first_from('2023-11-14 23:15:05', zone), 105)
        self.assertEqual(self.first_from('2023-11-14 23:10:00 SUM', zone), 100)
        refusal = self.tracebus('dump', '--from', '2023-11-14 23:10', self.dir, env={'TZ': zone},
                                status=2)
        self.assertIn('occurs twice', refusal.stderr)
