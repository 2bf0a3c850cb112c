"""tracebus spans: its rows, its filters, and what DuckDB makes of them."""
import csv
import io

from composed import US, ComposedTest
from harness import parse_json, program

BIG = 2**64 - 10
REQUESTS = f'''
    0 1 in 0
    10 1 begin request tenant=acme n=1; 20 1 begin parse; 30 1 end parse
    40 1 flow_begin call {BIG} hop=0; 50 1 out 0; 60 2.1 flow_step call {BIG} server=db1
    90 1 in 0; 95 1 flow_end call {BIG}; 99 1 mark request rows=3; 110 1 end request status=200
    200 1 begin request tenant=initech n=2; 205 1 end request status=500
    300 1 task 7; 300 1 begin job; 310 1 task 0; 350 1 task 7; 360 1 end job; 360 1 task 0
    400 1 span gc 380 390; 410 1 begin endless; 420 1 mark last'''


class Rows(ComposedTest):
    def setUp(self):
        super().setUp()
        self.compose(REQUESTS)

    def names(self, *arguments):
        return [(row['name'], row['start'] // US) for row in self.spans(*arguments)]

    def test_each_span_has_a_row_when_it_ends(self):
        keys = 'name', 'kind', 'start', 'dur', 'self', 'off_cpu', 'parent', 'incomplete', 'fields'
        self.assertEqual([[row[key] for key in keys] for row in self.spans()], [
            ['parse', 'span', 20 * US, 10 * US, 10 * US, 0, 'request', None, {}],
            ['call', 'flow', 40 * US, 55 * US, 55 * US, None, 'request', None,
             {'hop': 0, 'server': 'db1'}],
            ['request', 'span', 10 * US, 100 * US, 90 * US, 40 * US, None, None,
             {'tenant': 'acme', 'n': 1, 'rows': 3, 'status': 200}],
            ['request', 'span', 200 * US, 5 * US, 5 * US, 0, None, None,
             {'tenant': 'initech', 'n': 2, 'status': 500}],
            ['job', 'span', 300 * US, 60 * US, 60 * US, 40 * US, None, None, {}],
            ['gc', 'span', 380 * US, 10 * US, 10 * US, 0, None, None, {}],
            ['endless', 'span', 410 * US, 10 * US, 10 * US, 0, None, 'no end', {}]])

    def test_csv_says_what_jsonl_says(self):
        rows = csv.DictReader(io.StringIO(self.output('spans', '--format', 'csv')), strict=True)
        for row, expected in zip(rows, self.spans(), strict=True):
            self.assertEqual(parse_json(row.pop('fields')), expected.pop('fields'))
            self.assertEqual(parse_json(row.pop('holds_loss')), expected.pop('holds_loss'))
            self.assertEqual({key: cell for key, cell in row.items() if cell},
                             {key: str(cell) for key, cell in expected.items() if cell is not None})

    def test_text(self):
        lines = [' '.join(line.split()) for line in self.output('spans').splitlines()]
        self.assertEqual(lines[0], 'start dur self off_cpu thread name')
        self.assertEqual(lines[3], '0.000010000 100us 90.0us 40.0us fabric/worker 1/101 request '
                                   'tenant="acme" n=1 rows=3 status=200')
        self.assertTrue(lines[-1].endswith('endless (incomplete: no end)'))

    def test_filters(self):
        self.assertEqual(self.names('--name', 'req*', '--min-duration', '6us'), [('request', 10)])
        self.assertEqual(self.names('--where', 'status=500'), [('request', 200)])
        self.assertEqual(self.names('--where', 'server=db1', '--where', 'hop=0'), [('call', 40)])
        self.assertEqual(self.names('--where', 'rows=3'), [('request', 10)])

    def test_a_condition_as_people_type_it(self):
        for text in ('tenant = initech', 'tenant="initech"', "tenant=='initech' ", 'status=0x1f4',
                     'status=+500', 'n=02'):
            self.assertEqual(self.names('--where', text), [('request', 200)], text)
        for text in 'tenant', '=acme', 'n>=2', 'n != 2':
            self.assertIn('such as user=42',
                          self.tracebus('spans', '--where', text, self.dir, status=2).stderr)

    def test_it_says_why_it_lists_nothing(self):
        done = self.tracebus('spans', '--format', 'jsonl', '--where', 'tenant=x', self.dir)
        self.assertEqual(done.stdout, '')
        self.assertIn('none of 7 spans passes', done.stderr)


class Scale(ComposedTest):
    def test_rows_keep_their_order_and_their_text_over_many_pages(self):
        self.compose(f'{n} 1 span s {n - 1} {n} key={"k" * (1 + n % 50)}{n}'
                     for n in range(1, 9001))
        self.assertEqual([row['fields']['key'] for row in self.spans()],
                         [f'{"k" * (1 + n % 50)}{n}' for n in range(1, 9001)])

    def test_odd_names_stay_text(self):
        self.record(program('exhibits'), 'gallery')
        for form in 'text', 'csv', 'jsonl':
            self.assertNotRegex(self.output('spans', '--format', form), '[\x00-\x08\x0b-\x1f]')
        stats = parse_json(self.output('stats', '--format', 'json'))
        self.assertEqual(len(self.spans()), sum(row['count'] + row['incomplete'] for kind in
                                                ('spans', 'async', 'flows') for row in stats[kind]))


class DuckDb(ComposedTest):
    def setUp(self):
        super().setUp()
        self.duckdb = self.reader('duckdb')
        self.compose(line for n in range(8) for line in (
            f'{100 * n + 10} 1 flow_begin call {BIG + n} tenant=t{n % 2}',
            f'{100 * n + 20 + n} 2 flow_end call {BIG + n}'))

    def query(self, command, form, sql):
        path = self.tmp / f'rows.{form}'
        path.write_text(self.output(command, '--format', form))
        done = self.execute(self.duckdb, '-noheader', '-list', '-c', sql.format(f"'{path}'"))
        return done.stdout.split()

    def test_it_adds_up_durations_by_a_field(self):
        for form, tenant in ('jsonl', 'fields.tenant'), ('csv', "fields::json->>'tenant'"):
            self.assertEqual(
                self.query('spans', form,
                           f'select {tenant}, sum(dur) from {{}} group by 1 order by 1'),
                ['t0|52000', 't1|56000'])

    def test_neighbouring_64_bit_ids_stay_apart(self):
        for command in 'spans', 'dump':
            for form in 'jsonl', 'csv':
                self.assertEqual(
                    self.query(command, form,
                               "select distinct ('0' || id_key)::ubigint from {} order by 1"),
                    [str(BIG + n) for n in range(8)])
