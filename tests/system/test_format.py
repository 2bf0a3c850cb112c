"""The file format stays as it is, and is as docs/format.md says."""
import struct

import tbs
from harness import BUILD, SOURCE, BusTest, parse_json, program

COMPAT = SOURCE / 'tests' / 'compat'


class Format(BusTest):
    def check_against_the_second_reader(self, path):
        theirs = sorted(tbs.Segment(path).events, key=lambda event: event['ts'])
        ours = self.events(path=path)
        self.assertEqual(len(ours), len(theirs))
        for our, their in zip(ours, theirs):
            if their.get('name') == 'function':
                del their['name'], their['fields']  # these depend on the symbols at hand
            our.setdefault('fields', {})
            self.assertEqual({key: our.get(key) for key in their}, their)

    def test_committed_segments_dump_as_they_always_have(self):
        """A later release may add keys."""
        segments = sorted(COMPAT.glob('*.tbs'))
        self.assertTrue(segments)
        for path in segments:
            expected = map(parse_json, path.with_suffix('.jsonl').read_text().splitlines())
            for old, new in zip(expected, self.events(path=path), strict=True):
                self.assertEqual({key: new.get(key) for key in old}, old)

    def test_a_reader_written_from_the_specification_agrees_on_every_kind(self):
        for name in 'specimen.tbs', 'specimen-2.tbs':
            self.check_against_the_second_reader(COMPAT / name)

    def test_both_versions_read_and_merge_together(self):
        paths = COMPAT / 'specimen.tbs', COMPAT / 'specimen-2.tbs'
        together = self.events(paths[0], path=paths[1])
        self.assertCountEqual(map(str, together),
                              [str(event) for path in paths for event in self.events(path=path)])
        self.tracebus('merge', '-o', self.dir, *paths)
        self.assertEqual(self.events(), together)
        copy, = map(tbs.Segment, self.segments())
        self.assertEqual(copy.evidence, tbs.Segment(paths[1]).evidence)
        self.assertEqual(len(copy.evidence), 1)

    def test_the_outline_has_each_loss_and_each_run_of_events(self):
        segment = tbs.Segment(COMPAT / 'specimen-2.tbs')
        data, = [tbs.Bytes(data) for _, kind, data in segment.blocks if kind == tbs.OUTLINE]
        outline = []
        while data:
            header = tbs.batch_header(data)
            outline.append((header['stream'], header['loss'], header['more_written']))
        first = sum(batch['more_written'] for batch in segment.batches if batch['stream'] == 0)
        self.assertEqual(sorted(outline), [(0, 0, first), (1, 0, 2),
                                           *((1, n, n) for n in range(7, 11)), (2, 0, 1)])

    def test_it_agrees_on_what_writerd_writes(self):
        for case in ['kinds'], ['limits'], ['count', 3000]:
            self.execute(program('api'), *case)
        self.drain_once('--compress', 'zstd')
        path, = self.segments()
        self.check_against_the_second_reader(path)

    def test_the_trailer_says_what_the_blocks_do(self):
        self.dir.mkdir()
        self.execute(BUILD / 'tests' / 'fabric' / 'fabricate', 'busy', self.dir, 150000, 3)
        segment = tbs.Segment(self.segments()[0])
        payloads = {kind: (offset, payload) for offset, kind, payload in segment.blocks}
        trailer, nesting, *times = struct.unpack_from('<QQ10q', payloads[tbs.FOOTER][1])
        self.assertEqual(trailer, payloads[tbs.DEFINITIONS][0])
        self.assertEqual(nesting, payloads[tbs.NESTING][0])
        stamps = [event['ts'] for event in segment.events]
        self.assertEqual((times[1], times[6]), (min(stamps), max(stamps)))

        index = list(struct.iter_unpack('<QQqq', payloads[tbs.INDEX][1]))
        self.assertGreater(len(index), 0)
        for batch in segment.batches:
            (first, last), = [period for offset, size, *period in index
                              if offset <= batch['offset'] < offset + size]
            self.assertLessEqual(first, segment.monotonic(batch, batch['ticks']))
            end = segment.monotonic(batch, batch['ticks'] + batch['length'])
            self.assertGreaterEqual(last, end)

    def test_nesting_blocks_name_the_batches_that_leave_spans_open(self):
        whole = self.tmp / 'whole'
        whole.mkdir()
        self.execute(BUILD / 'tests' / 'fabric' / 'fabricate', 'busy', whole, 1000)
        self.tracebus('merge', '-o', self.dir, '--to', '+1us', whole)
        segment = tbs.Segment(self.segments()[0])
        summary, = [tbs.Bytes(data) for _, kind, data in segment.blocks if kind == tbs.NESTING]
        offset = segment.batches[0]['offset']
        self.assertEqual([summary.number() for _ in range(10)],
                         [41, 0, 1, 0, len(segment.events), 0, 0, 1, offset, 1])
        self.assertFalse(summary)


class Library(BusTest):
    def test_the_example_reads_through_the_shared_library(self):
        path = COMPAT / 'specimen.tbs'
        lines = self.execute(BUILD / 'examples' / 'read', path).stdout.splitlines()
        self.assertEqual(len(lines), len(self.events(path=path)))
        self.assertEqual(lines[1], '1000000305 fabric types i=7 u=0 s=café"')

    def test_the_manual_s_program_compiles(self):
        self.require('cc')
        source = (SOURCE / 'docs' / 'reader.md').read_text().split('```c\n')[1].split('```')[0]
        self.execute('cc', '-Wall', '-Werror', '-fsyntax-only', '-I', SOURCE / 'include',
                     '-xc', '-', input=source)

    def test_it_exports_only_its_interface(self):
        self.require('nm')
        library = BUILD / 'libsegment' / 'libbus-reader.so.1'
        listing = self.execute('nm', '-D', '--defined-only', library).stdout.splitlines()
        names = 'event_field reader_close reader_next reader_open reader_totals reader_window'
        self.assertEqual([line.split()[2] for line in listing if line.split()[1] != 'A'],
                         [f'tbus_{name}@@TBUS_READER_1.0' for name in names.split()])
