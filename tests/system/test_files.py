"""Whatever has happened to the files, what is sound in them is read."""
import gzip
import os
import pty
import random
import resource
import select
import shutil
import struct
import subprocess

import tbs
from harness import BUILD, PATIENCE, TRACEBUS, BusTest, parse_json, program, wait_for

FABRICATE = BUILD / 'tests' / 'fabric' / 'fabricate'


class Recorded(BusTest):
    """Starts from a real recording of three processes, in many segments."""

    COUNT = 6000

    def setUp(self):
        super().setUp()
        daemon = self.start_writerd('--on-full', 'wait', '--ring-size', '32K',
                                    '--segment-size', '8K')
        for producer in [self.spawn(program('api'), 'count', self.COUNT) for _ in range(3)]:
            self.assertEqual(producer.wait(PATIENCE), 0)
        self.stop_writerd(daemon)
        self.assertGreater(len(self.segments()), 5)

    def dump(self, *paths):
        done = self.tracebus('dump', '--format', 'jsonl', *paths)
        self.assertEqual(done.stderr, '')
        return done.stdout

    def middle(self):
        """A segment with events, none of them the first or last of their thread."""
        for path in self.segments():
            segment = tbs.Segment(path)
            ends = {0, self.COUNT - 1}
            if segment.events and not ends & {e['fields'].get('n') for e in segment.events}:
                return path, segment
        raise AssertionError('every segment holds the start or the end of a thread')


class Damage(Recorded):
    def check_damage(self, path, offset, missing):
        done = self.tracebus('verify', self.dir, status=3)
        self.assertRegex(done.stderr, rf'^tracebus: {path}: .* at offset {offset}; ')
        totals = self.verify(status=3)
        self.assertEqual((totals['events'], totals['lost']), (3 * self.COUNT - missing, missing))

    def test_a_cut_or_a_zeroed_tail_costs_only_the_blocks_after_it(self):
        path, segment = self.middle()
        data = path.read_bytes()
        for cut in random.Random(1).sample(range(120, len(data) - 100), 8):
            offset = max(start for start, _, _ in segment.blocks if start <= cut)
            missing = sum(b['more_written'] for b in segment.batches if b['offset'] >= offset)
            for tail in b'', bytes(len(data)):
                if not (tail and data[cut] == 0):
                    path.write_bytes(data[:cut] + tail)
                    self.check_damage(path, offset, missing)

    def test_a_flipped_bit_costs_only_its_block(self):
        path, segment = self.middle()
        data = path.read_bytes()
        for offset, _, payload in segment.blocks:
            damaged = bytearray(data)
            damaged[offset + random.Random(offset).randrange(17 + len(payload))] ^= 4
            path.write_bytes(damaged)
            missing = sum(b['more_written'] for b in segment.batches if b['offset'] == offset)
            self.check_damage(path, offset, missing)

    def test_a_segment_stands_alone_and_its_absence_is_a_loss(self):
        path, segment = self.middle()
        alone = path.rename(self.tmp / 'alone')
        events = self.events(path=alone)
        self.assertEqual([e['name'] for e in events], ['count'] * len(segment.events))
        self.assertIn(' api', self.tracebus('dump', alone).stdout)
        self.assertEqual(self.verify()['lost'], len(events))
        self.tracebus('verify', '--strict', self.dir, status=3)


class Duplicates(Recorded):
    def test_names_order_copies_and_strays_change_nothing(self):
        clean, totals = self.dump(self.dir), self.verify()
        messy = self.tmp / 'mes données' / 'à trier'
        messy.mkdir(parents=True)
        paths = self.segments() * 2
        random.Random(2).shuffle(paths)
        for number, path in enumerate(paths):
            shutil.copy(path, messy / f'copie {number}')
        (messy / 'notes.txt').write_text('not a segment\n')
        (messy / 'empty').touch()
        (messy / 'just created.tbs.open').touch()
        (messy / 'loop').symlink_to(messy.parent)
        (messy / 'dangling').symlink_to('nowhere')
        os.mkfifo(messy / 'pipe')
        self.assertEqual(self.dump(messy.parent), clean)
        self.assertEqual(self.dump(*paths, self.dir, messy), clean)
        self.assertEqual(self.verify(messy), totals)


class Window(BusTest):
    def test_spans_from_many_segments_before_are_open_in_it(self):
        self.record(program('long_span'), flags=['--segment-size', '1M'])
        here, = self.events('--name', 'here')
        moment = f'{here["ts"] // 10**9}.{here["ts"] % 10**9:09}'
        exported = self.tracebus('export', '--format', 'chrome', '-o', '-', '--from', moment,
                                 '--to', moment, self.dir).stdout
        spans = [e['name'] for e in parse_json(exported)['traceEvents'] if e['ph'] in 'BX']
        self.assertEqual(sorted(spans), ['inner', 'inner', 'outer'])


class Refusals(BusTest):
    def setUp(self):
        super().setUp()
        self.dir.mkdir()
        self.execute(FABRICATE, 'specimen', self.dir)
        self.data = (self.dir / 'specimen.tbs').read_bytes()

    def with_header(self, offset, number):
        header = bytearray(self.data[:120])
        struct.pack_into('<I', header, offset, number)
        struct.pack_into('<Q', header, 8, tbs.checksum(bytes(header[16:])))
        return bytes(header) + self.data[120:]

    def test_a_file_that_cannot_be_read_gets_its_cause_and_remedy(self):
        path = self.dir / 'odd.tbs'
        for data, message in [(gzip.compress(self.data), 'compressed; unpack it with gunzip'),
                              (b'\x28\xb5\x2f\xfd' + bytes(300), 'unpack it with unzstd'),
                              (b'{"traceEvents": []}', 'not a tracebus segment; give '),
                              (self.with_header(16, 3), 'newer tracebus; upgrade'),
                              (self.with_header(24, 1 << 9), 'newer tracebus; upgrade')]:
            path.write_bytes(data)
            for given, status in (path, 1), (self.dir, 3):
                self.assertRegex(self.tracebus('verify', given, status=status).stderr,
                                 rf'^tracebus: {path}: [^\n]*{message}[^\n]*\n$')

    def test_unknown_optional_features_and_blocks_are_passed_over(self):
        expected = self.events()
        block = struct.pack('<IIQ', 0xb17bc5f5, 4, tbs.checksum(b'\x63new', 4)) + b'\x63new'
        end = tbs.Segment(self.dir / 'specimen.tbs').blocks[-1][0]
        data = self.with_header(28, 1 << 9)
        (self.dir / 'specimen.tbs').write_bytes(data[:end] + block + data[end:])
        self.assertEqual(self.events(), expected)

    def test_no_segments_and_no_events_are_explained(self):
        (self.dir / 'specimen.tbs').unlink()
        self.assertIn('no segments in', self.tracebus('verify', self.dir, status=1).stderr)
        self.assertIn('No such file', self.tracebus('verify', self.tmp / 'no', status=1).stderr)
        (self.dir / 'new.tbs.open').write_bytes(self.data[:120])
        self.assertIn('holds no events', self.tracebus('verify', self.dir).stderr)


class Scale(BusTest):
    def peak_kib(self, *arguments, status=0, descriptors=32):
        """Runs tracebus with few descriptors, and without the option that dirties every page."""
        def limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
        self.require('time')
        done = self.execute('env', '-u', 'MALLOC_PERTURB_', 'time', '-f', '%M', TRACEBUS,
                            *arguments, status=status, preexec_fn=limit, capture_output=False,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        return int(done.stderr.split()[-1])

    def fabricate(self, what, *counts):
        folder = self.tmp / f'{what}{counts[0]}'
        folder.mkdir()
        self.execute(FABRICATE, what, folder, *counts)
        return folder

    def check_memory(self, limit_mib, *arguments, **options):
        peak = self.peak_kib(*arguments, **options)
        if b'__asan_init' not in TRACEBUS.read_bytes():  # it holds on to freed memory
            self.assertLess(peak, limit_mib << 10)

    def check_readers(self, limit_mib, folder):
        exports = [['export', '--format', to, '-o', '-'] for to in ('perfetto', 'chrome', 'folded')]
        for command in ['dump'], ['stats'], *exports:
            with self.subTest(command):
                self.check_memory(limit_mib, *command, folder)
        self.check_memory(limit_mib, 'export', '-o', self.tmp / 'out.ctf', folder, descriptors=96)

    def test_ten_thousand_segments_with_a_hundred_thousand_threads(self):
        folder = self.fabricate('segments', 10000)
        self.check_memory(16, 'merge', '-o', self.dir, folder)
        self.assertEqual(self.verify(folder), {**self.verify(), 'segments': 10000})
        self.assertEqual(self.verify()['events'], 1000000)
        self.check_memory(16, 'verify', self.dir)
        self.check_readers(32, folder)

    def test_sixty_four_busy_threads(self):
        folder = self.fabricate('busy', 6400000, 64)
        self.check_memory(40, 'merge', '-o', self.dir, folder)
        self.assertEqual(self.verify()['events'], 6400000 + 2 * 64)
        self.check_readers(64, folder)
        self.check_memory(64, 'explain', '--name', 'work', folder)

    def test_long_work_shows_its_progress_on_a_terminal_and_then_clears_it(self):
        """The export lasts as long as its reader dawdles. With `-o -` it would show none."""
        ours, theirs = pty.openpty()
        for fd in ours, theirs:
            self.addCleanup(os.close, fd)
        export = self.spawn(TRACEBUS, 'export', '--format', 'chrome', '-o', '/dev/fd/1',
                            self.fabricate('busy', 500000), stderr=theirs, text=False)
        shown = bytearray()

        def shows(ending):
            export.stdout.read(1 << 16)
            if select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 4096))
            return shown.endswith(ending)
        wait_for(lambda: shows(b' events\033[K'), 'the progress line')
        self.assertRegex(shown.decode(), r'^\rread [\d.]+ \w+ of [\d.]+ \w+, [\d,]+ events')
        export.stdout.read()
        wait_for(lambda: shows(b'\r\033[K'), 'the line to be cleared')

    def test_hundreds_of_hosts_at_once_merge_on_the_wall_clock(self):
        folder = self.fabricate('hosts', 300)
        self.check_memory(32, 'merge', '-o', self.dir, folder)
        events = self.events(path=folder)
        self.assertEqual([e['host'] for e in events], [f'host{n}' for n in range(300)] * 5)
        self.assertEqual({b['ts'] - a['ts'] for a, b in zip(events, events[1:])}, {10**6})
        self.assertEqual(self.events(), events)
        shifted = self.events('--offset', 'host2=-1500us', '--host', 'host?')
        self.assertEqual([e['host'] for e in shifted[:4]], ['host0', 'host2', 'host1', 'host3'])

    def test_frames_that_claim_too_much_are_passed_quickly(self):
        """Without a bound on the search, this is terabytes of hashing."""
        folder = self.fabricate('specimen', 1)
        path = folder / 'specimen.tbs'
        claims = struct.pack('<IIII', 0xb17bc5f5, 1 << 20, 0xb17bc5f5, 0xffffffff)
        path.write_bytes(path.read_bytes()[:120] + claims * (1 << 20))
        self.check_memory(16, 'verify', path, status=3)
