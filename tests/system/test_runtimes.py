"""Other languages: GHC's collections, and Python through ctypes."""
import json
import sys

from compiled import CODE, FOLDER, flags_of, output_of
from harness import BUILD, SOURCE, BusTest


class Haskell(BusTest):
    def collect(self, *options, runtime=('-threaded',)):
        self.require('ghc')
        binary = FOLDER / ''.join(['collect', *runtime])
        if not binary.exists():
            link = [f'-optl{flag}' for flag in flags_of('libbus-ghc') if not flag.startswith('-I')]
            output_of('ghc', *runtime, '-rtsopts', '-outputdir', FOLDER, '-o', binary,
                      'Collect.hs', 'earlier_hook.c', *link, cwd=CODE)
        done = self.record(binary, '+RTS', *options)
        spans = self.events('--name', 'ghc.gc')
        self.assertEqual(len(spans), int(done.stderr.split()[0]), 'the earlier hook was kept')
        for span in spans:
            pause = span['fields']['elapsed_ns'] + span['fields']['sync_elapsed_ns']
            self.assertAlmostEqual(span['dur'], pause, delta=1000 + pause / 100)
        return done.stdout, [span['fields'] for span in spans]

    def test_collections_agree_with_the_runtime_s_own_account(self):
        printed, collections = self.collect('-T', '-N2')
        count, major, elapsed, copied, allocated = json.loads(printed)
        counted = collections[:count]  # more follow as the program ends
        self.assertGreater(count, 10)
        self.assertGreaterEqual(len(counted[0]), 18)
        self.assertEqual([sum(fields[key] for fields in counted)
                          for key in ('gen', 'elapsed_ns', 'copied_bytes', 'allocated_bytes')],
                         [major, elapsed, copied, allocated])
        self.assertEqual([event['value'] for event in self.events('--name', 'ghc.heap.live_bytes')],
                         [fields['live_bytes'] for fields in collections])

    def test_it_needs_no_runtime_flag(self):
        _, collections = self.collect()
        self.assertGreater(len(collections), 10)
        self.assertTrue(all(0 < fields['elapsed_ns'] < 100e9 for fields in collections))

    def test_without_threads_a_collection_waits_for_nobody(self):
        _, collections = self.collect(runtime=())
        self.assertEqual({fields['sync_elapsed_ns'] for fields in collections}, {0})


class Python(BusTest):
    def test_the_example_shares_a_timeline_with_a_c_process(self):
        self.record(sys.executable, SOURCE / 'examples' / 'python' / 'client.py',
                    BUILD / 'examples' / 'squares',
                    env={'LD_LIBRARY_PATH': str(BUILD / 'libbus')})
        flows = [(event['kind'], event['process_name'], event['id'])
                 for event in self.events('--name', 'square')]
        self.assertEqual(len(flows), 9)
        for begin, step, end in zip(flows[::3], flows[1::3], flows[2::3]):
            self.assertEqual([begin, step, end], [('flow_begin', 'client.py', begin[2]),
                                                  ('flow_step', 'squares', begin[2]),
                                                  ('flow_end', 'client.py', begin[2])])
        self.assertEqual([event['fields'] for event in self.events('--name', 'client.answer')],
                         [{'text': str(n * n)} for n in (1, 2, 3)])
