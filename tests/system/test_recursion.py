"""Totals in stats count each moment once, and keep functions of one name apart."""
from compiled import compiled
from composed import US, ComposedTest
from harness import parse_json


class Recursion(ComposedTest):
    def figures(self, lines, *arguments):
        self.compose(lines)
        rows = parse_json(self.output('stats', '--format', 'json', *arguments))['spans']
        return {(row['name'], *[row[key] for key in row if key == 'group']):
                [row[key] and row[key] // US for key in ('total', 'on_cpu', 'off_cpu')]
                for row in rows}

    def test_direct_and_mutual_recursion(self):
        figures = self.figures('''
            0 1 in 0; 10 1 begin a; 20 1 begin b; 30 1 begin a; 40 1 out 0; 60 1 in 0; 70 1 end a
            80 1 end b; 110 1 end a; 120 2 begin a; 125 2 end a''', '--kernel')
        self.assertEqual(figures, {('a',): [105, 85, 20], ('b',): [60, 40, 20]})

    def test_the_levels_within_an_incomplete_one_count(self):
        self.assertEqual(self.figures('10 1 begin a; 20 1 begin a; 30 1 begin a; 40 1 end a;'
                                      '50 1 end a; 60 1 begin a; 65 1 end a'),
                         {('a',): [35, None, None]})

    def test_each_group_counts_its_own_levels(self):
        totals = self.figures('10 1 begin a k=x; 20 1 begin a k=y; 30 1 begin a; 31 1 mark a k=x;'
                              '40 1 end a; 50 1 end a; 90 1 end a', '--by', 'k')
        self.assertEqual({key: row[0] for key, row in totals.items()},
                         {('a', 'x'): 80, ('a', 'y'): 30})


class Functions(ComposedTest):
    def rows(self, sources, package, **env):
        for name, text in sources.items():
            (self.tmp / name).parent.mkdir(exist_ok=True)
            (self.tmp / name).write_text(text)
        first, *others = (self.tmp / name for name in sources)
        self.record(compiled('gcc', first, package, '-O0', *others), env=env)
        return parse_json(self.output('stats', '--format', 'json'))['spans']

    def test_static_functions_of_one_name_have_a_row_each(self):
        calls = 'static void flush(void) {{}} void {}(void) {{ for (int n = {}; n--;) flush(); }}'
        rows = self.rows({'main.c': 'void a(void), b(void); int main(void) { a(); b(); }',
                          'log/io.c': calls.format('a', 5), 'disk/io.c': calls.format('b', 3)},
                         'libbus-functions')
        self.assertEqual({row['file']: row['count'] for row in rows if row['name'] == 'flush'},
                         {str(self.tmp / 'log/io.c'): 5, str(self.tmp / 'disk/io.c'): 3})
        self.assertRegex(self.output('stats', '--name', 'flush'), r'flush \(\S+/disk/io.c\) +3 ')

    def test_recursion_among_calls_with_a_minimum_duration(self):
        source = '''#include <unistd.h>
                    void walk(int depth) { usleep(500); if (depth) walk(depth - 1), walk(0); }
                    int main(void) { walk(5); }'''
        rows = self.rows({'main.c': source}, 'libbus-functions', TRACEBUS_MIN_DURATION='100us')
        walk, = (row for row in rows if row['name'] == 'walk')
        self.assertEqual((walk['count'], walk['total']), (11, walk['max']))

    def test_a_scope_that_a_function_names_is_complete(self):
        source = '''#include <tracebus/bus.h>
            void work(void) {}
            int main(void) {
                const struct tbus_field field = {"function", TBUS_TYPE_FUNCTION};
                tbus_open(NULL);
                struct tbus_site *site = tbus_site_new(TBUS_KIND_BEGIN, "call", &field, 1);
                const struct tbus_value value = {tbus_function_id((void *)work)};
                uint64_t first = tbus_emit(site, &value), second = tbus_emit(site, &value);
                tbus_scope_end(site, first);
                tbus_scope_end(site, second);
                tbus_scope_end(site, tbus_emit(site, &value));
            }'''
        self.assertEqual([(row['name'], row['count'], row['incomplete'])
                          for row in self.rows({'main.c': source}, 'libbus')], [('work', 3, 0)])
