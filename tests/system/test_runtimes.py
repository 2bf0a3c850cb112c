"""GHC's garbage collections."""
import json

from compiled import CODE, FOLDER, flags_of, output_of, pkg_config
from harness import BusTest


class Haskell(BusTest):
    def collect(self, *options, runtime=('-threaded',)):
        self.require('ghc')
        binary = FOLDER / ''.join(['collect', *runtime])
        if not binary.exists():
            # The manual's flags go to ghc itself. The rest stand in for an installation.
            link = [*pkg_config('--libs', 'libbus-ghc'), '-Werror=unrecognised-warning-flags',
                    *(f'-optl{flag}' for flag in flags_of('libbus') if not flag.startswith('-I'))]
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
