"""The guest of tests/vm/run.py is what the other vm_ modules take it for."""
import os
import unittest
from pathlib import Path


class Machine(unittest.TestCase):
    def test_it_is_stock_debian_with_systemd_and_no_network(self):
        self.assertIn('Debian', os.uname().version)
        self.assertEqual(Path('/proc/1/comm').read_text(), 'systemd\n')
        self.assertEqual(Path('/proc/sys/kernel/perf_event_paranoid').read_text(), '3\n')
        self.assertIn('memory', Path('/sys/fs/cgroup/cgroup.controllers').read_text().split())
        self.assertEqual(os.listdir('/sys/class/net'), ['lo'])

    def test_few_of_its_possible_cpus_are_online(self):
        cpus = Path('/sys/devices/system/cpu')
        self.assertEqual(((cpus / 'online').read_text(), (cpus / 'possible').read_text()),
                         ('0-1\n', '0-7\n'))
