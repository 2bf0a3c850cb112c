"""docs/service.md: readiness, the systemd unit, and containers."""
import os
import re
import shutil
import signal
import socket
from pathlib import Path

from faults import HAZARDS, FaultTest
from harness import BUILD, PATIENCE, WRITERD, program, recipe, wait_for

UNIT = BUILD / 'packaging' / 'tracebus.service'
REFUSE_URING = program('refuse_uring')


def as_user(uid, group, *options):
    return ['setpriv', f'--reuid={uid}', f'--regid={uid}', f'--groups={group}', '--no-new-privs',
            *options]


class ServiceTest(FaultTest):
    def listen(self, name):
        """Plays the service manager."""
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(manager.close)
        manager.bind(re.sub('^@', '\0', name))
        manager.settimeout(PATIENCE)
        self.env['NOTIFY_SOCKET'] = name
        return manager

    def share_programs(self, *paths):
        """The build folder may be closed to other users."""
        self.require_root()
        self.tmp.chmod(0o1777)
        return [shutil.copy(path, self.tmp) for path in paths]


class Readiness(ServiceTest):
    def test_the_manager_hears_of_start_and_stop(self):
        for name in str(self.tmp / 'notify'), f'@{self.bus}':
            manager = self.listen(name)
            daemon = self.spawn(WRITERD, '--dir', self.dir, '--on-rotate', 'env # $1')
            self.assertEqual(manager.recv(99), b'READY=1')
            self.assertRegex(self.tracebus('status').stdout, f'writerd +pid {daemon.pid},')
            self.hazard('count', 1)
            daemon.terminate()
            self.assertEqual(manager.recv(99), b'STOPPING=1')
            inherited = [line.partition('=')[0] for line in daemon.stdout]
            self.assertIn('TRACEBUS_BUS', inherited)
            self.assertNotIn('NOTIFY_SOCKET', inherited)

    def test_record_leaves_the_manager_to_its_command(self):
        manager = self.listen(f'@{self.bus}')
        self.assertEqual(self.record('printenv', 'NOTIFY_SOCKET').stdout, f'@{self.bus}\n')
        manager.setblocking(False)
        self.assertRaises(BlockingIOError, manager.recv, 99)

    def test_a_bad_socket_gets_a_line_and_stops_nothing(self):
        for name in str(self.tmp / 'absent'), 'relative', f'{self.tmp}/{"x" * 200}':
            self.stop_writerd(self.start_writerd(env={'NOTIFY_SOCKET': name}))
            self.assertIn(f"cannot send READY=1 to '{name}'", self.writerd_log())


class Unit(ServiceTest):
    def analyze(self, *arguments):
        self.require('systemd-analyze')
        return self.execute('systemd-analyze', *arguments)

    def test_systemd_accepts_it_with_each_drop_in(self):
        unit = self.tmp / UNIT.name
        text = re.sub(r'(?m)^ExecStart=\S+', f'ExecStart="{WRITERD}"', UNIT.read_text())
        unit.write_text(text)
        self.analyze('security', '--offline=true', '--threshold=30', unit)
        unit.write_text(text + recipe('service', 'AmbientCapabilities=\n') +
                        recipe('service', 'CAP_DAC_OVERRIDE') + recipe('fleet', 'AF_INET'))
        self.assertNotIn(UNIT.name, self.analyze('verify', '--man=no', unit).stderr)

    def allowed_calls(self, unit):
        listing = re.sub(r'(?m)^ *#.*', '', self.analyze('syscall-filter').stdout)
        sets = {name: members.split() for name, members in
                re.findall(r'(?m)^(@\S+)\n((?:(?: .*)?\n)*)', listing)}

        def expand(names):
            return {call for name in names
                    for call in (expand(sets[name]) if name in sets else [name])}

        allowed = set()
        for deny, names in re.findall(r'(?m)^SystemCallFilter=(~?)(.*)', unit):
            calls = expand(names.split())
            allowed = allowed - calls if deny else allowed | calls
        return allowed

    def calls_made(self, *options):
        self.require('strace')
        if self.execute('strace', 'true', status=None).returncode != 0:
            self.skipTest('ptrace is not allowed')
        log = self.tmp / 'calls'
        tracer = self.start_writerd('--group', os.getgid(), *options,
                                    prefix=['strace', '-f', '-o', log],
                                    env={'ASAN_OPTIONS': 'detect_leaks=0'})
        self.hazard('count', 100)
        os.kill(int((self.dir / '.writerd.lock').read_text().split()[1]), signal.SIGTERM)
        self.assertEqual(tracer.wait(PATIENCE), 0, self.writerd_log())
        return set(re.findall(r'(?m)^\d+ +(\w+)\(', log.read_text()))

    def test_its_filter_lets_through_every_call_that_writerd_makes(self):
        self.listen(f'@{self.bus}')
        cpus = ','.join(map(str, os.sched_getaffinity(0)))
        made = self.calls_made('--cpus', cpus, '--threads', 2, '--keep-age', '1ns', '--causes',
                               '--compress', 'zstd', '--on-rotate', 'true')
        made |= self.calls_made('--io', 'pwrite', '--flight')
        self.assertLessEqual({'set_robust_list', 'io_uring_setup', 'sendto'}, made)
        self.assertEqual(made - self.allowed_calls(UNIT.read_text()), set())

    def as_service(self):
        names = re.search('AmbientCapabilities=(.*)', UNIT.read_text())[1]
        caps = ','.join('+' + name[4:].lower() for name in names.split())
        service = as_user(61001, 61001, f'--inh-caps={caps}', f'--ambient-caps={caps}')
        if self.execute(*service, 'true', status=None).returncode != 0:
            self.skipTest(f'{names} is not ours to give')
        return service

    def test_capabilities_are_kept_only_for_watching_and_never_passed_on(self):
        writerd, hazards = self.share_programs(WRITERD, HAZARDS)
        manager = self.listen(f'@{self.bus}')
        for options in [], ['--sched']:
            daemon = self.spawn(*self.as_service(), writerd, '--dir', self.dir, *options,
                                '--on-rotate', 'grep ^CapPrm /proc/self/status # $1')
            self.assertEqual(manager.recv(99), b'READY=1')
            held = re.search(r'CapPrm:\t(.*)', Path(f'/proc/{daemon.pid}/status').read_text())[1]
            self.assertEqual(int(held, 16) != 0, bool(options))
            self.execute(*as_user(61001, 61001), hazards, 'count', 1)
            daemon.terminate()
            self.assertEqual(set(daemon.stdout), {f'CapPrm:\t{0:016}\n'})
            manager.recv(99)

    def test_its_capabilities_are_enough_for_another_user_s_threads(self):
        writerd, hazards = self.share_programs(WRITERD, HAZARDS)
        service = self.as_service()
        manager = self.listen(f'@{self.bus}')
        daemon = self.spawn(*service, writerd, '--dir', self.dir, '--group', 61001, '--sched')
        manager.recv(99)
        producer = self.spawn(*as_user(61002, 61001), hazards, 'on-demand')
        for emitted in 1, 2, 3:
            self.ask(producer, 1)
            self.await_accounted(emitted)
        daemon.terminate()
        self.assertEqual(daemon.wait(PATIENCE), 0)
        self.assertIn(producer.pid, {e['pid'] for e in self.events() if e['kind'] == 'switch_out'})


class Containers(ServiceTest):
    def test_the_recipe(self):
        writerd, hazards, refuse = self.share_programs(WRITERD, HAZARDS, REFUSE_URING)
        pod, root = self.private_mounts('mount -t tmpfs -o size=64M,mode=1777 shm /dev/shm')
        container = [*pod, *self.unshare('--pid', '--kill-child', '--mount-proc', '--net', '--uts')]
        compose = recipe('service', 'services:')
        options = re.search('command: writerd (.*)', compose)[1].split()
        self.env['TRACEBUS_BUS'] = re.search(r'TRACEBUS_BUS: (\w+)', compose)[1]

        with open(self.tmp / 'writerd.log', 'w') as log:
            outside = self.spawn(*container, *as_user(4000, 4000, '--pdeathsig=KILL'), refuse,
                                 'setup', 1, writerd, *options, '--dir', self.dir, '--ready-fd', 1,
                                 stderr=log)
        self.assertEqual(outside.stdout.readline(), '\n', self.writerd_log())
        self.assertTrue(os.path.exists(root + re.search(r'test -e (\S+)"', compose)[1]))
        apps = [self.spawn(*container, *as_user(uid, 4000), hazards, 'on-demand')
                for uid in (4001, 4002)]
        for app in apps:
            self.ask(app, 1000)
            app.stdin.close()
            self.assertEqual(app.wait(PATIENCE), 0)
        wait_for(lambda: not any(path.stat().st_blocks for path in Path(root, 'dev/shm').iterdir()
                                 if path.suffix != '.control'), 'the memory to come back')
        inside = Path(f'/proc/{outside.pid}/task/{outside.pid}/children').read_text()
        os.kill(int(inside), signal.SIGTERM)
        self.assertEqual(outside.wait(PATIENCE), 0)

        self.assertRegex(self.writerd_log(), r'\Awriterd: io_uring is refused.*pwrite.*\n\Z')
        events = self.check(2000)
        self.assertEqual({event['pid'] for event in events}, {1})
        self.assertEqual(len({event['process'] for event in events}), 2)
