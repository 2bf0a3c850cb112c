"""libbus, as docs/api.md describes it."""
import errno
import os
import signal

from harness import BUILD, PATIENCE, SOURCE, BusTest, program, sanitizers

API = program('api')
STRICT = ['-O2', '-Wall', '-Wextra', '-Wshadow', '-Wconversion', '-pedantic', '-Werror',
          f'-I{SOURCE}/include']
LANGUAGES = [('gcc', '-std=c11'), ('clang', '-std=c11'),
             ('g++', '-std=c++17', '-xc++'), ('clang++', '-std=c++17', '-xc++')]

EVERY_KIND = [
    ('mark', 'bare', {}),
    ('mark', 'numbers', {'low': -2**63, 'high': 2**64 - 1, 'ratio': 0.1, 'nan': 'NaN',
                         'yes': True, 'no': False, 'nowhere': '0x0'}),
    ('mark', 'texts', {'peer': 'héllo', 'empty': '', 'between': 5, 'part': 'abc', 'raw': '00ff'}),
    ('begin', 'outer', {'shard': -2}), ('begin', 'inner', {}),
    ('end', 'inner', {}), ('end', 'outer', {}),
    ('begin', 'parse', {}), ('end', 'parse', {'ratio': 0.5}),
    ('span', 'gc', {'copied': 9}), ('span', 'backwards', {}),
    ('counter', 'signed', {}), ('counter', 'unsigned', {}), ('counter', 'floating', {'unit': 'ms'}),
    ('async_begin', 'io', {}), ('async_end', 'io', {'ok': True}),
    ('flow_begin', 'request', {}), ('flow_step', 'request', {}), ('flow_end', 'request', {}),
    ('mark', 'deadline.missed', {}),
]


class ApiTest(BusTest):
    def emit(self, *arguments, binary=API, **options):
        """Returns what the program printed, and its events."""
        printed = self.execute(binary, *arguments, **options).stdout.splitlines()
        self.drain_once()
        return printed, self.events() if self.segments() else []

    def check_every_kind(self, events):
        self.assertEqual([(e['kind'], e['name'], e.get('fields', {})) for e in events], EVERY_KIND)
        by_name = {e['name']: e for e in events}
        self.assertAlmostEqual(by_name['gc']['dur'], 2e6, delta=2e4)
        self.assertLessEqual(by_name['gc']['start'] + by_name['gc']['dur'], by_name['gc']['ts'] + 1)
        self.assertEqual(by_name['backwards']['dur'], 0)
        self.assertEqual([e['value'] for e in events if 'value' in e], [-3, 2**64 - 1, 2.5])
        self.assertEqual([int(e['id']) for e in events if 'id' in e], [7, 7, 42, 42, 42])
        self.assertEqual({e['thread_name'] for e in events}, {'main thread'})

    def test_every_kind_and_field(self):
        self.check_every_kind(self.emit('kinds')[1])

    def test_every_kind_on_the_monotonic_clock(self):
        self.check_every_kind(self.emit('kinds', env={'TRACEBUS_CLOCK': 'monotonic'})[1])

    def test_cpu_number_with_and_without_rseq(self):
        cpu = max(os.sched_getaffinity(0))
        for rseq in (0, 1):
            self.execute('taskset', '-c', cpu, API, 'kinds',
                         env={'GLIBC_TUNABLES': f'glibc.pthread.rseq={rseq}'})
        self.drain_once()
        known = [e['cpu'] for e in self.events() if 'cpu' in e]
        self.assertEqual(set(known), {cpu})
        self.assertEqual(len(known), len(EVERY_KIND) * (2 if os.uname()[4] == 'x86_64' else 1))

    def test_limits(self):
        long, wide, span, null = self.emit('limits')[1]
        text = long['fields']['text']
        self.assertEqual(set(text.rstrip('…')), {'€'})
        self.assertTrue(4000 < len(text.encode()) <= 4096)
        self.assertEqual(long['cut'], ['text'])
        self.assertEqual(long['fields']['after'], 'kept')
        self.assertEqual(list(wide['fields'].values()), list(range(32)))
        self.assertEqual(span['fields'], wide['fields'])
        self.assertIsNone(null['fields']['text'])

    def test_names_made_at_run_time(self):
        printed, events = self.emit('names', 10000)
        self.assertEqual(printed, [os.strerror(errno.EINVAL)])
        self.assertEqual([(e['kind'], e['name'], e.get('fields', {})) for e in events],
                         [event for n in range(10000) for event in (
                             ('begin', f'made.{n}', {'n': n, 'text': f'made.{n}'}),
                             ('end', f'made.{n}', {}))])

    def test_a_disabled_site_evaluates_nothing(self):
        printed, events = self.emit('filtered', env={'TRACEBUS_ENABLE': 'db.*, -db.lock.*'})
        self.assertEqual(printed, ['db.query'])
        self.assertEqual([e['name'] for e in events], ['db.query'])

    def test_options_outrank_the_environment(self):
        printed, events = self.emit('options', env={'TRACEBUS_ENABLE': 'db.*'})
        self.assertEqual(printed, [str(-errno.EINVAL), str(-errno.E2BIG), '0',
                                   'net.depth', 'net.send'])
        self.assertEqual({e['process_name'] for e in events}, {'renamed'})

    def test_the_environment_outranks_the_bus(self):
        self.start_writerd('--enable', 'net.send')
        self.assertEqual(self.execute(API, 'filtered').stdout, 'net.send\n')
        own = self.execute(API, 'filtered', env={'TRACEBUS_ENABLE': 'db.query'})
        self.assertEqual(own.stdout, 'db.query\n')

    def test_a_bad_setting_leaves_the_program_running_untraced(self):
        for name, value in [('RING_SIZE', 'big'), ('RING_SIZE', '2G'), ('BUDGET', '1x'),
                            ('ON_FULL', 'spin'), ('CLOCK', 'sun'), ('BUS', 'a/b'),
                            ('ENABLE', 'x' * 3000)]:
            done = self.execute(API, 'filtered', env={f'TRACEBUS_{name}': value})
            self.assertEqual((done.stdout, done.stderr), (os.strerror(errno.EINVAL) + '\n', ''))
        self.assertEqual(self.shared_memory(), [])

    def test_open_and_close_nest_and_may_change_the_bus(self):
        other = f'{self.bus}.other'
        self.execute(API, 'reopening', other)
        for bus, phases in [(self.bus, [1, 2, 4]), (other, [5])]:
            self.dir = self.tmp / bus
            self.drain_once('--bus', bus)
            self.assertEqual([e['fields']['n'] for e in self.events()], phases)

    def test_the_header_in_every_language(self):
        for compiler, *flags in LANGUAGES:
            with self.subTest(compiler):
                self.require(compiler)
                binary = self.tmp / compiler
                self.dir = self.tmp / f'{compiler}.trace'
                self.execute(compiler, *flags, *STRICT, '-c', '-o', f'{binary}.o',
                             SOURCE / 'tests/programs/api.c')
                self.execute('gcc' if sanitizers() else compiler, '-o', binary, f'{binary}.o',
                             BUILD / 'libbus/libbus.a', '-lstdc++', *sanitizers())
                self.check_every_kind(self.emit('kinds', binary=binary)[1])

    def test_compiled_out_it_needs_no_library(self):
        for compiler, *flags in (LANGUAGES[0], LANGUAGES[2]):
            binary = self.tmp / compiler
            self.execute(compiler, *flags, *STRICT, '-DTBUS_DISABLE', '-o', binary,
                         SOURCE / 'tests/programs/api.c')
            self.assertEqual(self.execute(binary, 'filtered').stdout, '')
        self.assertEqual(self.shared_memory(), [])


class NoSystemCallTest(BusTest):
    """New sites, strings, wrap-around and a full ring, with every system call fatal."""

    def run_silently(self, **settings):
        producer = self.spawn(program('silent'), 20000,
                              env={f'TRACEBUS_{k}': v for k, v in settings.items()})
        emitted = int(producer.stdout.readline())
        if producer.wait(PATIENCE) == 77:
            self.skipTest('seccomp filters are not available')
        self.assertEqual(producer.returncode, 0)
        return emitted

    def check_accounts(self, emitted):
        totals = self.verify()
        self.assertEqual(totals['events'] + totals['lost'], emitted)
        return totals

    def test_while_writerd_drains(self):
        daemon = self.start_writerd()
        emitted = self.run_silently()
        self.stop_writerd(daemon)
        self.check_accounts(emitted)

    def test_on_a_full_ring(self):
        for policy in ('drop', 'wait', 'overwrite'):
            for clock in ('auto', 'monotonic'):
                self.dir = self.tmp / f'{policy}-{clock}'
                emitted = self.run_silently(RING_SIZE='64K', ON_FULL=policy, CLOCK=clock)
                self.drain_once()
                self.assertGreater(self.check_accounts(emitted)['lost'], 0)

    def test_the_filter_does_kill(self):
        done = self.execute(program('silent'), 1, 'control', status=None)
        if done.returncode == 77:
            self.skipTest('seccomp filters are not available')
        self.assertEqual(done.returncode, -signal.SIGSYS)
