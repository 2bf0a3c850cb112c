"""Who may read, write and control a bus. The users here are numbers with no account."""
import os
import shutil
import stat

from faults import HAZARDS, FaultTest
from harness import TRACEBUS, WRITERD, wait_for

GROUP = 61000


def user(uid, *groups):
    return {'user': uid, 'group': uid, 'extra_groups': groups}


OWNER, MEMBER, STRANGER = user(61001, GROUP), user(61002, GROUP), user(61003)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


class OwnTest(FaultTest):
    def test_everything_is_private_whatever_the_umask(self):
        self.hazard('count', 1, umask=0)
        self.assertEqual([mode(path) for path in self.shared_memory()], [0o600] * 2)
        self.drain_once(umask=0)
        self.assertEqual([mode(path) for path in (self.dir, *self.segments())], [0o700, 0o600])


class OthersTest(FaultTest):
    def setUp(self):
        super().setUp()
        self.require_root()
        self.tmp.chmod(0o1777)
        for path in (HAZARDS, WRITERD, TRACEBUS):
            shutil.copy(path, self.tmp)

    def acting(self, who, path):
        """The build folder may be closed to them."""
        return {**who, 'executable': self.tmp / path.name}

    def emit_as(self, who):
        return self.execute(HAZARDS, 'count', 5, **self.acting(who, HAZARDS)).stdout.split()[0]

    def can_read(self, who, path):
        return self.execute('head', '-c1', path, status=None, text=False, **who).returncode == 0

    def test_a_private_bus(self):
        daemon = self.start_writerd(**self.acting(OWNER, WRITERD))
        self.assertEqual([self.emit_as(who) for who in (OWNER, MEMBER)], ['5', 'EACCES'])
        self.assertIn('another user', self.tracebus('disable', '*', status=1,
                                                    **self.acting(MEMBER, TRACEBUS)).stderr)
        self.stop_writerd(daemon)
        self.check(5)
        self.assertFalse(self.can_read(MEMBER, self.segments()[0]))

    def serve_the_group(self, **runner):
        daemon = self.start_writerd('--group', GROUP, **runner)
        member = self.producer(**self.acting(MEMBER, HAZARDS))
        self.ask(member, 5)
        self.assertEqual(self.emit_as(STRANGER), 'EACCES')
        self.assertEqual([self.can_read(STRANGER, p) for p in self.shared_memory()], [False] * 2)
        self.tracebus('disable', 'x', **self.acting(MEMBER, TRACEBUS))
        self.tracebus('disable', '*', status=1, **self.acting(STRANGER, TRACEBUS))
        self.await_accounted(5)
        self.end(member)
        return daemon

    def check_segment(self, daemon, emitted):
        self.stop_writerd(daemon)
        self.check(emitted)
        self.assertEqual([self.can_read(who, self.segments()[0]) for who in (MEMBER, STRANGER)],
                         [True, False])

    def test_a_root_daemon(self):
        self.check_segment(self.serve_the_group(), 5)
        self.assertEqual(self.regions(), [])

    def test_the_sticky_bit_keeps_names_but_no_memory(self):
        daemon = self.serve_the_group(**self.acting(OWNER, WRITERD))
        region, = self.regions()
        wait_for(lambda: os.stat(region).st_blocks == 0, 'the memory')
        self.emit_as(MEMBER)
        self.assertNotIn(region, self.regions())
        self.check_segment(daemon, 10)

    def test_another_member_takes_over(self):
        self.end(self.start_writerd('--group', GROUP, **self.acting(OWNER, WRITERD)))
        self.emit_as(OWNER)
        self.dir = self.tmp / 'second'
        self.check_segment(self.start_writerd('--group', GROUP, **self.acting(MEMBER, WRITERD)), 5)

    def test_a_member_starts_before_a_root_daemon(self):
        self.emit_as({**MEMBER, 'group': GROUP})
        self.check_segment(self.start_writerd('--group', GROUP), 5)

    def test_a_squatted_name(self):
        self.emit_as(STRANGER)
        os.chmod(self.shared_memory()[-1], 0o666)
        os.chmod(self.shared_memory()[0], 0o666)
        self.assertEqual([self.emit_as(OWNER), self.emit_as({})], ['EACCES'] * 2)
        for number, (who, options) in enumerate([(OWNER, []), ({}, []), ({}, ['--group', GROUP])]):
            done = self.execute(WRITERD, '--dir', self.tmp / str(number), *options, status=1,
                                **self.acting(who, WRITERD))
            self.assertIn('another user', done.stderr)

    def test_a_stranger_s_region_is_not_read(self):
        self.hazard('count', 5)
        os.chown(self.regions()[0], STRANGER['user'], STRANGER['group'])
        self.hazard('count', 3)
        self.drain_once()
        self.check(3)
