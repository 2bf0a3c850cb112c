"""Function tracing, through both adapters and with real compilers."""
import collections
import os
import re
import sys
from pathlib import Path

from compiled import call_tree, compiled
from harness import BUILD, BusTest, parse_json, wait_for

HAS_AVX = ' avx ' in Path('/proc/cpuinfo').read_text()
PRELOAD = {'LD_PRELOAD': str(BUILD / 'libbus' / 'adapters' / 'functions' / 'libbus-functions.so')}


class Adapter:
    """What holds for each adapter and compiler."""

    def program(self):
        return compiled(self.cc, 'calls.c', self.package, *['-mavx'] * HAS_AVX)

    def trace(self, case, **options):
        self.printed = self.record(self.program(), case, **options).stdout
        return [event for event in self.events() if not event['name'].startswith('tracebus.')]

    def check(self, case, inside):
        self.assertEqual(call_tree(self.trace(case)), f'main{{{case}{{{inside}}}}}')

    def test_longjmp_closes_the_calls_that_it_skips(self):
        self.check('jumping', 'skipped{jump!}! skipped{jump!}! roomy')

    def test_longjmp_within_a_recursion(self):
        self.check('jumping_in_recursion', 'catch_at{catch_at{catch_at{catch_at{jump!}!}!} leaf}')

    def test_exit_tells_the_calls_that_led_to_it_from_those_that_were_skipped(self):
        self.check('exiting', 'skipped{jump!}!')

    def test_a_skipped_call_is_incomplete_in_stats_also_with_a_minimum_duration(self):
        for minimum in '', '1ns':
            self.dir = self.tmp / f'trace{minimum}'
            self.record(self.program(), 'jumping', env={'TRACEBUS_MIN_DURATION': minimum})
            rows = parse_json(self.tracebus('stats', '--format', 'json', self.dir).stdout)['spans']
            self.assertEqual({row['name']: row['incomplete'] for row in rows},
                             {'main': 0, 'jumping': 0, 'skipped': 2, 'jump': 2, 'roomy': 0})

    def test_a_suspended_call_is_whole_or_cut_short(self):
        for higher, tree in ((0, 'fetch{yield{fetch{yield!}!} leaf}'),
                             (1, 'fetch{yield!}! fetch{yield{leaf}!}!')):
            self.dir = self.tmp / f'trace{higher}'
            self.record(compiled(self.cc, 'fibers.c', self.package), higher)
            self.assertEqual(call_tree(self.events()), f'main{{resume{{{tree}}}}}')

    def test_signal_handlers_nest_on_either_stack(self):
        self.check('signalling', ' '.join(['interrupted{handler{leaf} leaf}'] * 2))

    def test_signals_that_land_inside_the_hooks_are_stored_or_counted(self):
        self.printed = self.record(self.program(), 'storm').stdout
        rounds, signals = map(int, self.printed.split())
        self.assertGreaterEqual(signals, 100)
        totals = self.verify()
        self.assertEqual(totals['events'] + totals['lost'], 2 * (2 + 2 * rounds + 2 * signals))
        self.assertEqual(self.verify_name('recurse'), 4 * rounds)

    def verify_name(self, name):
        done = self.tracebus('verify', '--format', 'json', '--name', name, self.dir)
        return parse_json(done.stdout)['events']

    def test_tracing_goes_on_after_jumps_out_of_a_handler(self):
        self.record(self.program(), 'timeouts', flags=['--on-full', 'wait'])
        self.assertEqual(self.verify_name('roomy'), 2)
        folded = self.tracebus('export', '--format', 'folded', '-o', '-', self.dir).stdout
        self.assertRegex(folded, r'(?m)^calls;main;(timeouts;)?roomy ')

    def test_two_jumps_out_of_a_handler_with_no_call_in_between(self):
        self.check('two_timeouts', 'time_out{time_out!}! roomy')

    def test_threads_and_children_have_whole_calls_of_their_own(self):
        threads = collections.defaultdict(list)
        for event in self.trace('offspring'):
            threads[event['thread']].append(event)
        self.assertEqual([call_tree(events) for events in threads.values()],
                         ['main{offspring}', 'thread_main{leaf}', 'recurse'])

    def test_a_minimum_duration_keeps_long_calls_and_shows_a_move(self):
        events = self.trace('durations', env={'TRACEBUS_MIN_DURATION': '20ms'})
        self.assertEqual({event['kind'] for event in events}, {'span'})
        self.assertGreater(min(event['dur'] for event in events), 19_000_000)
        self.assertLess(len(events), 100)  # a short call may be preempted for long
        spans = {event['name']: event for event in events if event['name'] != 'leaf'}
        self.assertEqual(list(spans), ['nap', 'migrate', 'durations', 'main'])
        self.assertEqual(spans['nap']['fields'], {})
        if len(cpus := sorted(os.sched_getaffinity(0))) > 1:
            self.assertEqual([spans['migrate']['fields']['began_on_cpu'], spans['migrate']['cpu']],
                             cpus[:2])

    def test_vector_arguments_and_results_survive(self):
        if not HAS_AVX:
            self.skipTest('this CPU has no AVX')
        self.record(self.program(), 'vectors', flags=['--ring-size', '64k'])
        self.assertEqual(self.verify_name('twice'), 20000)

    def test_exceptions_and_cxx_names(self):
        self.record(compiled(self.cxx, 'throwing.cc', self.package))
        sale = 'shop::sell(int){shop::Till<int>::ring(int)}'
        # Only gcc calls the hook while it unwinds.
        failed = sale if self.cc == 'gcc' else sale.replace('}', '!}!')
        self.assertEqual(call_tree(self.events()),
                         f'main{{{failed} shop::apologise(char const*) {sale}}}')


class Instrumented(Adapter):
    package = 'libbus-functions'

    def test_recursion(self):
        self.check('recursion', 'recurse{recurse{recurse}} leaf')

    def test_inlined_functions(self):
        self.check('inlining', 'inlined{leaf} inlined{leaf}')

    def test_frames_that_grow_or_are_realigned(self):
        self.check('odd_frames', 'growing{inlined{leaf}} realigned{inlined{leaf}} roomy')

    def test_code_with_no_unwind_tables(self):
        binary = compiled(self.cc, 'calls.c', self.package, '-fno-asynchronous-unwind-tables')
        for case, inside in (
                ('jumping_in_recursion', 'catch_at{catch_at{catch_at{catch_at{jump!}!}!} leaf}'),
                ('odd_frames', 'growing{inlined{leaf}} realigned{inlined{leaf}} roomy')):
            self.dir = self.tmp / case
            self.record(binary, case)
            self.assertEqual(call_tree(self.events()), f'main{{{case}{{{inside}}}}}')


class Clang(Instrumented, BusTest):
    cc, cxx = 'clang', 'clang++'


class Gcc(Instrumented, BusTest):
    cc, cxx = 'gcc', 'g++'

    def test_recursion_past_the_depth_that_is_followed(self):
        self.record(self.program(), 'abyss')
        self.assertEqual(self.verify_name('recurse'), 80000)
        self.assertEqual(call_tree(self.events('--name', '-recurse')), 'main{abyss{leaf}}')

    def test_a_thread_that_is_short_of_address_space_loses_no_call_silently(self):
        self.record(self.program(), 'cramped')
        self.assertEqual(self.verify_name('recurse') + self.verify()['lost'], 600)

    def test_calls_are_ordinary_spans_in_every_command(self):
        self.record(self.program(), 'recursion')
        self.assertIn('recurse', self.tracebus('stats', self.dir).stdout)
        self.assertIn('recurse', self.tracebus('explain', '--name', 'recursion', self.dir).stdout)
        self.assertIn('calls;main;recursion;recurse;recurse ',
                      self.tracebus('export', '--format', 'folded', '-o', '-', self.dir).stdout)
        chrome = parse_json(self.tracebus('export', '--format=chrome', '-o', '-', self.dir).stdout)
        self.assertIn('recursion', [event.get('name') for event in chrome['traceEvents']])

    def test_a_flight_recorder_names_calls_after_its_ring_has_wrapped(self):
        daemon = self.start_writerd('--flight', '--ring-size', '64k')
        process = self.spawn(self.program(), 'interactive')
        process.stdin.write('\n' * 5000)
        process.stdin.flush()
        for _ in range(5000):
            process.stdout.readline()
        self.tracebus('snapshot')
        self.stop_writerd(daemon)
        names = collections.Counter(event.get('name') for event in self.events()
                                    if event['kind'] == 'begin')
        self.assertEqual(list(names), ['leaf'])
        self.assertLess(names['leaf'], 5000)

    def test_the_filter_turns_calls_off(self):
        done = self.record(self.program(), 'recursion', env={'TRACEBUS_ENABLE': '-function'})
        self.assertIn('no events', done.stderr)

    def test_a_bad_minimum_duration_is_explained(self):
        done = self.execute(self.program(), 'recursion', env={'TRACEBUS_MIN_DURATION': '5'})
        self.assertRegex(done.stderr, r'^tracebus: .*TRACEBUS_MIN_DURATION.* such as 5us\n$')

    def test_preloading_counts_the_calls_that_uftrace_does(self):
        self.require('uftrace')
        binary = compiled('gcc', 'hashing.c', None, '-O1', '-finstrument-functions')
        self.record('env', *(f'{key}={value}' for key, value in PRELOAD.items()), binary)
        ours = collections.Counter(e['name'] for e in self.events() if e['kind'] == 'begin')
        data = self.tmp / 'uftrace'
        self.execute('uftrace', 'record', '--no-libcall', '--no-event', '-d', data, binary)
        report = self.execute('uftrace', 'report', '-f', 'call', '-d', data).stdout
        theirs = {name: int(calls) for calls, name in re.findall(r'^ *(\d+) +(\w+)$', report, re.M)}
        self.assertGreater(len(theirs), 30)
        self.assertEqual(ours, theirs)
        self.assertLessEqual(self.segments()[0].stat().st_size, 8 * ours.total() + 8192)


class XRay(Adapter, BusTest):
    cc, cxx, package = 'clang', 'clang++', 'libbus-xray'

    def check(self, case, inside):
        """A case's last call may be a tail call, and is then not within it."""
        head, _, last = inside.rpartition(' ')
        self.assertIn(call_tree(self.trace(case)),
                      [f'main{{{case}{{{inside}}}}}', f'main{{{case}{{{head}}} {last}}}'])

    def test_a_refusal_to_patch_is_explained(self):
        deny = ('import ctypes, os, sys; '  # PR_SET_MDWE, as systemd's MemoryDenyWriteExecute does
                'ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77); '
                'os.execv(sys.argv[1], sys.argv[1:])')
        done = self.execute(sys.executable, '-c', deny, self.program(), 'recursion', status=None)
        if done.returncode == 77:
            self.skipTest('this kernel has no PR_SET_MDWE')
        self.assertEqual(done.returncode, 0)
        self.assertIn('XRay may not patch the code', done.stderr)

    def test_tail_calls_and_the_first_argument(self):
        events = self.trace('tail_calls')
        self.assertEqual(call_tree(events), 'main{tail_calls{tail_caller with_argument}}')
        self.assertEqual([event['fields'] for event in events if event['fields']], [{'arg1': 42}])

    def test_sleds_are_patched_only_while_calls_are_wanted(self):
        daemon = self.start_writerd('--enable', '-function')
        process = self.spawn(self.program(), 'interactive', env={'TRACEBUS_XRAY_POLL': '5ms'})

        def sled():
            print(file=process.stdin, flush=True)
            return process.stdout.readline()

        unpatched = sled()
        self.tracebus('enable', 'function')
        wait_for(lambda: sled() != unpatched, 'patching')
        wait_for(lambda: sled() and self.events('--name', 'leaf', status=None), 'a call')
        self.tracebus('disable', 'function')
        wait_for(lambda: sled() == unpatched, 'unpatching')
        self.stop_writerd(daemon)
