"""docs/fleet.md: shipping segments with rclone, and reading several hosts as one."""
import signal
import socket
import struct
import time
import uuid

from faults import FaultTest
from harness import BUILD, TRACEBUS, parse_json, program, recipe, wait_for

DEMO, SCRIPT = BUILD / 'examples' / 'demo', program('script')
SKEW = program('libskew.so')
HOUR = 3600 * 10**9


class Rclone(FaultTest):
    def test_the_recipe_outlasts_an_outage(self):
        self.require('rclone')
        ship = self.tmp / 'ship-segment'
        ship.write_text(recipe('fleet', 'exec timeout'))
        ship.chmod(0o755)
        # Bound and not listening, it refuses connections and keeps the port for the server.
        placeholder = socket.socket()
        self.addCleanup(placeholder.close)
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(('127.0.0.1', 0))
        address = '%s:%d' % placeholder.getsockname()
        config = self.tmp / 'rclone.conf'
        config.write_text(f'[archive]\ntype = webdav\nurl = http://{address}\n')
        self.env.update(RCLONE_CONFIG=str(config), RCLONE_CACHE_DIR=str(self.tmp / 'cache'))

        options = recipe('fleet', 'WRITERD_OPTIONS').split('\n')[0].partition('=')[2]
        daemon = self.start_writerd(*options.replace('/usr/local/bin', str(self.tmp)).split())
        self.hazard('count', 100)
        daemon.send_signal(signal.SIGHUP)
        self.await_message('it will be tried again')

        (self.tmp / 'remote').mkdir()
        self.spawn('rclone', 'serve', 'webdav', '-q', '--addr', address, self.tmp / 'remote')
        self.hazard('count', 50)
        daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: len(self.segments()) == 2 and not list(self.dir.glob('.*.pending')),
                 'both uploads')
        self.stop_writerd(daemon)
        self.execute('sh', '-ec', recipe('fleet', 'copy archive:'), cwd=self.tmp,
                     env={'PATH': f'{TRACEBUS.parent}:{self.env["PATH"]}'})
        self.assertEqual(self.events(path=self.tmp / 'traces'), self.events())
        self.assertEqual(self.verify(self.tmp / 'traces' / socket.gethostname())['events'], 150)


class Hosts(FaultTest):
    def record_on(self, host, *command, ahead=0, **options):
        """On a new boot of that host, whose wall clock is that far ahead."""
        boot, skew = self.tmp / 'boot_id', self.tmp / 'skew'
        boot.write_text(f'{uuid.uuid4()}\n')
        offsets = [ahead * (clock == time.CLOCK_REALTIME) for clock in range(8)]
        skew.write_bytes(struct.pack('9q', 0, *offsets))
        self.require('hostname')
        self.execute(*self.unshare('--uts', '--mount', '--pid', '--fork', '--mount-proc'),
                     'sh', '-ec', f'hostname {host}; mount --bind {boot} '
                     '/proc/sys/kernel/random/boot_id; exec "$@"', '-',
                     'env', f'LD_PRELOAD={SKEW}', f'SKEW={skew}',
                     'ASAN_OPTIONS=verify_asan_link_order=0',
                     TRACEBUS, 'record', '-o', self.dir / host, *command, **options)

    def test_a_flow_crosses_hosts_and_boots_once_the_clock_is_corrected(self):
        started = time.time_ns()
        self.record_on('web1', SCRIPT, 'web', input='flow_begin request 7\n')
        self.record_on('db1', SCRIPT, 'db', input='flow_step request 7\n', ahead=HOUR)
        self.record_on('web1', SCRIPT, 'web', input='flow_end request 7\n')
        ended = time.time_ns()

        def story(*arguments):
            return [(e['host'], e['kind']) for e in self.events('--name', 'request', *arguments)]

        begin, step, end = ('web1', 'flow_begin'), ('db1', 'flow_step'), ('web1', 'flow_end')
        self.assertEqual(story(), [begin, end, step])
        self.assertEqual(story('--offset', 'db1=-1h'), [begin, step, end])
        self.assertEqual(story('--host', 'web*,-web3'), [begin, end])
        events = self.events('--name', 'request', '--offset', 'db1=-1h')
        self.assertTrue(started < events[0]['ts'] < events[2]['ts'] < ended)
        stats = self.tracebus('stats', '--format', 'json', '--offset', 'db1=-1h', self.dir)
        flow, = parse_json(stats.stdout)['flows']
        self.assertEqual((flow['count'], flow['incomplete']), (1, 0))
        told = self.tracebus('explain', '--name', 'request', '--offset', 'db1=-1h', self.dir)
        self.assertIn('db1', told.stdout)

    def test_twin_processes_on_two_hosts_make_different_flow_ids(self):
        for host in 'ab':
            self.record_on(host, DEMO, 5)
        begins = [event for event in self.events() if event['kind'] == 'flow_begin']
        self.assertEqual(len({event['pid'] for event in begins}), 1)
        self.assertEqual(len({event['id'] for event in begins}), 10)
