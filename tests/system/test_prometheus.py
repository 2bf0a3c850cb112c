"""stats --format prometheus, checked by promtool."""
import re

from composed import ComposedTest
from harness import program


class Prometheus(ComposedTest):
    def setUp(self):
        super().setUp()
        self.promtool = self.reader('promtool')

    def metrics(self, *arguments):
        """Each series' value, once promtool has passed them."""
        text = self.output('stats', '--format', 'prometheus', *arguments)
        self.execute(self.promtool, 'check', 'metrics', input=text)
        series = [line.rpartition(' ') for line in text.split('\n') if re.match('[^#]', line)]
        values = {name: float(value) for name, _, value in series}
        self.assertEqual(len(values), len(series))
        return values

    def test_buckets_are_exact_and_include_their_bound(self):
        durations = [1, 1000, 1000, 1001, 200_000_000] + [30] * 100
        self.compose([f'{300_000_000 + n} 1 span get 0 {us}' for n, us in enumerate(durations)] +
                     ['300000200 1 counter depth 4', '300000201 1 mark retry',
                      '300000202 1 begin get', '300000210 1 lost 300000205'])
        values = self.metrics()
        get = 'tracebus_span_duration_seconds_{}{{name="get",kind="span"{}}}'.format
        self.assertEqual([values[get('bucket', f',le="{bound}"')]
                          for bound in ('1e-6', '2.5e-5', '5e-5', '0.001', '0.0025', '100.0',
                                        '+Inf')],
                         [1, 1, 101, 103, 104, 104, 105])
        self.assertEqual((values[get('count', '')], values[get('sum', '')]),
                         (105, sum(durations) / 10**6))
        self.assertEqual([values[name] for name in (
            'tracebus_incomplete_spans_total{name="get",kind="span"}',
            'tracebus_last_value{name="depth",kind="counter"}',
            'tracebus_marks_total{name="retry",kind="mark"}', 'tracebus_trace_lost_events_total')],
            [1, 4, 1, 7])

    def test_any_field_becomes_a_label(self):
        for field, label in ('http.route', 'http_route'), ('le', 'field_le'), ('2x', 'field_2x'):
            self.compose(f'10 1 mark m {field}=a"b\\c; 11 1 mark m {field}=(none); 12 1 mark m')
            marks = {name for name in self.metrics('--by', field) if 'marks' in name}
            self.assertEqual(len(marks), 3)
            self.assertIn(f'tracebus_marks_total{{name="m",kind="mark",{label}="a\\"b\\\\c"}}',
                          marks)

    def test_odd_names_and_values(self):
        self.record(program('exhibits'), 'gallery')
        self.record(program('specimens'), 'kinds')
        self.assertEqual(self.metrics()['tracebus_last_value{name="load",kind="counter"}'],
                         float('-inf'))

    def test_two_runs_are_refused(self):
        self.assertIn('leave out --baseline', self.tracebus(
            'stats', '--format', 'prometheus', '--baseline', '.', '.', status=2).stderr)
