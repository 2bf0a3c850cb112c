"""What the tests of installing share: a user's own project, outside the checkout."""
import shutil
import tempfile
from pathlib import Path

from harness import SOURCE, BusTest


class InstalledTest(BusTest):
    def project(self, files, suffix='c'):
        """A new folder with examples/hello.c, as C or C++, and these files."""
        folder = Path(tempfile.mkdtemp(dir=self.tmp))
        shutil.copy(SOURCE / 'examples' / 'hello.c', folder / f'hello.{suffix}')
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text.replace('hello.c', f'hello.{suffix}'))
        return folder

    def check_hello(self, tracebus, hello, shared):
        self.assertEqual('[libbus.so.1]' in self.execute('readelf', '-d', hello).stdout, shared)
        done = self.execute(tracebus, 'record', '-o', tempfile.mkdtemp(dir=self.tmp), hello)
        self.assertIn('recorded 6 events', done.stderr)
