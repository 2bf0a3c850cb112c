"""Runs the commands of docs/tutorial.md."""
import os
import shutil

from harness import BUILD, SOURCE, BusTest, sanitizers
from test_docs import blocks


class Tutorial(BusTest):
    def test_it_leads_from_the_cause_to_the_confirmed_fix(self):
        shutil.copy(SOURCE / 'examples/cache.c', self.tmp)
        self.env.update(PATH=f'{BUILD}/tools:{os.environ["PATH"]}',
                        PKG_CONFIG_PATH=str(BUILD / 'meson-uninstalled'),
                        LD_LIBRARY_PATH=str(BUILD / 'libbus'))
        steps = blocks((SOURCE / 'docs/tutorial.md').read_text(), 'sh')
        _, stats, why, tail, fixed = (
            self.execute('sh', '-ec', step.replace('cc -O2', ' '.join(['cc -O2', *sanitizers()])),
                         cwd=self.tmp).stdout for step in steps)
        self.assertRegex(stats, r'request +500 ')
        self.assertRegex(why, 'waiting for a mutex in cache_get, held by janitor')
        self.assertIn('waiting for a mutex in cache_get, held by janitor', tail)
        self.assertIn('<html', (self.tmp / 'report.html').read_text())
        self.assertRegex(fixed, r'-[\d.]+ ms +waiting for a mutex in cache_get')
