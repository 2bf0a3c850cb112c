"""Totals in stats count each moment once, and keep functions of one name apart."""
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
