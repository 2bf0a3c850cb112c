"""tracebus merge, and tracebus verify's own output."""
import os
import shutil
import signal

import tbs
from harness import BUILD, PATIENCE, SOURCE, BusTest, program

SPECIMEN = SOURCE / 'tests' / 'compat' / 'specimen.tbs'


class Merge(BusTest):
    def setUp(self):
        super().setUp()
        self.out = self.tmp / 'out'

    def record_a_mix(self):
        """Every kind, several processes, real losses and several segments."""
        daemon = self.start_writerd('--ring-size', '32K', '--segment-size', '8K')
        for case in ['kinds'], ['limits'], ['names', 50]:
            self.execute(program('api'), *case)
        producers = [self.spawn(program('api'), 'on-demand') for _ in range(2)]
        for _ in range(4):
            daemon.send_signal(signal.SIGSTOP)
            for producer in producers:
                print(2000, file=producer.stdin, flush=True)
            for producer in producers:
                producer.stdout.readline()
            daemon.send_signal(signal.SIGCONT)
        for producer in producers:
            producer.communicate(timeout=PATIENCE)
        self.stop_writerd(daemon)
        self.assertGreater(self.verify()['lost'], 0)

    def merge(self, *arguments, **options):
        return self.tracebus('merge', '-o', self.out, *arguments, **options)

    def check_same(self, copy, original):
        """Times beyond a segment's clock samples may move: a span's start, or a loss."""
        for ours, theirs in zip(copy, original, strict=True):
            for key in {'span': ['start', 'dur'], 'lost': ['ts', 'start']}.get(theirs['kind'], []):
                self.assertAlmostEqual(ours[key], theirs[key], delta=10000)
                ours[key] = theirs[key]
            self.assertEqual(ours, theirs)

    def test_the_copy_dumps_the_same_and_reads_with_the_original(self):
        self.record_a_mix()
        for flags in [], ['--compress', 'zstd', '--segment-size', '4K']:
            self.merge(*flags, self.dir)
            for clock in 'mono', 'real':
                expected = self.events('--clock', clock)
                self.check_same(self.events('--clock', clock, path=self.out), expected)
                self.check_same(self.events('--clock', clock, self.out), expected)
            shutil.rmtree(self.out)

    def test_notices_annotations_losses_and_the_ends_of_threads_are_kept(self):
        self.merge(SPECIMEN)
        self.assertEqual(self.events(path=self.out), self.events(path=SPECIMEN))
        copy = tbs.Segment(self.out / 'merged-000001.tbs')
        self.assertEqual(copy.annotations, tbs.Segment(SPECIMEN).annotations)
        self.assertEqual({kind for _, kind, _ in copy.annotations}, {16, 17, 18, 999})
        self.assertEqual([b['source'] for b in copy.batches if b['flags'] & 4], [41])

    def test_two_windows_make_the_whole(self):
        self.record_a_mix()
        events = self.events()
        middle = events[len(events) // 2]['ts']
        moment = f'{middle // 10**9}.{middle % 10**9:09}'
        self.merge('--to', moment, self.dir)
        overlapping = [e for e in events
                       if e['ts'] <= middle or (e['kind'] == 'lost' and e['start'] < middle)]
        self.check_same(self.events(path=self.out), overlapping)
        self.merge('--from', moment, self.dir)
        self.check_same(self.events(path=self.out), events)

    def test_filters_leave_no_false_loss_and_their_copies_do_not_collide(self):
        self.merge('--name', 'work,io', SPECIMEN)
        expected = self.events('--name', 'work,io', path=SPECIMEN)
        self.assertEqual(self.events(path=self.out), expected)
        self.merge('--name', 'request', SPECIMEN)
        self.assertEqual(self.verify(self.out)['events'], 5 + 2 + 3)

    def test_it_overwrites_nothing(self):
        self.out.mkdir()
        theirs = [self.out / 'merged-000001.tbs', self.out / 'merged-000002.tbs.open']
        for path in theirs:
            path.write_text('mine')
        self.merge(SPECIMEN)
        self.assertEqual(sorted(self.out.iterdir()), [*theirs, self.out / 'merged-000003.tbs'])
        self.assertEqual([path.read_text() for path in theirs], ['mine', 'mine'])

    def test_segments_keep_to_their_size(self):
        self.record(program('api'), 'count', 30000, flags=['--ring-size', '32K'])
        self.merge('--segment-size', '32K', self.dir)
        sizes = [path.stat().st_size for path in self.out.iterdir()]
        self.assertGreater(len(sizes), 2)
        self.assertLess(max(sizes), 33 << 10)

    def test_the_copy_of_damaged_input_is_sound(self):
        damaged = self.tmp / 'damaged.tbs'
        damaged.write_bytes(SPECIMEN.read_bytes()[:-300])
        self.merge(damaged, status=3)
        self.assertEqual(self.events(path=self.out), self.events(path=damaged, status=3))

    def test_mistakes_get_one_line(self):
        self.assertIn('-o DIR', self.tracebus('merge', SPECIMEN, status=2).stderr)
        self.out.write_text('a file')
        self.assertRegex(self.merge(SPECIMEN, status=1).stderr, r'^[^\n]*give -o a folder[^\n]*\n$')


class Verify(BusTest):
    def test_it_counts_what_programs_emitted_and_the_filters_select(self):
        self.assertEqual(self.verify(SPECIMEN), {'segments': 1, 'events': 30, 'lost': 110,
                                                 'unknown_losses': 1, 'damaged_blocks': 0})
        self.assertRegex(self.tracebus('verify', '--pid', 42, SPECIMEN).stdout,
                         r'^segments +1\nevents +6\nlost +0\ndamaged blocks +0\n$')

    def test_all_cores_say_what_one_does(self):
        self.require('taskset')
        self.dir.mkdir()
        self.execute(BUILD / 'tests' / 'fabric' / 'fabricate', 'busy', self.dir, 4000000, 2)
        path, = self.segments()
        self.assertGreater(path.stat().st_size, 2 << 20)
        one_core = ['taskset', '-c', min(os.sched_getaffinity(0)), BUILD / 'tools' / 'tracebus']

        def check(status):
            ours = self.tracebus('verify', self.dir, status=status)
            theirs = self.execute(*one_core, 'verify', self.dir, status=status)
            self.assertEqual((ours.stdout, ours.stderr), (theirs.stdout, theirs.stderr))
            return ours.stdout

        self.assertRegex(check(0), r'events +4,000,004\n')
        with path.open('r+b') as file:
            file.seek(1 << 20)
            file.write(b'damage')
        self.assertRegex(check(3), r'damaged blocks +1\n')
        (self.dir / 'copy.tbs').write_bytes(path.read_bytes())
        self.assertRegex(check(3), r'damaged blocks +2\n')
