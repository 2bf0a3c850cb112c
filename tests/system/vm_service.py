"""The shipped unit and the manual's recipes, under systemd on stock Debian."""
import http.server
import json
import shutil
import threading
from pathlib import Path

from harness import TRACEBUS, BusTest, program, recipe, wait_for

OPTIONS = Path('/etc/default/tracebus')
DROP_IN = Path('/etc/systemd/system/tracebus.service.d/override.conf')
STORE = Path('/var/lib/tracebus')


class SystemdTest(BusTest):
    def setUp(self):
        super().setUp()
        self.execute('sh', '-ec', recipe('service', 'systemd-sysusers').replace('sudo ', ''))
        self.env['TRACEBUS_BUS'] = 'system'
        self.dir = STORE
        self.tmp.chmod(0o755)
        self.specimens = shutil.copy(program('specimens'), self.tmp)

    def start(self, options='', drop_in=''):
        shutil.rmtree(STORE, ignore_errors=True)
        OPTIONS.write_text(options)
        DROP_IN.parent.mkdir(exist_ok=True)
        DROP_IN.write_text(drop_in)
        self.execute('systemctl', 'daemon-reload')
        self.addCleanup(self.execute, 'systemctl', 'stop', 'tracebus')
        self.assertEqual(self.execute('systemctl', 'start', 'tracebus', status=None).returncode, 0,
                         self.journal())

    def journal(self):
        return self.execute('journalctl', '-u', 'tracebus', '-o', 'cat', '-n', 20).stdout

    def stop(self):
        self.execute('systemctl', 'stop', 'tracebus')
        result = self.execute('systemctl', 'show', '--value', '-p', 'Result', 'tracebus').stdout
        self.assertEqual(result, 'success\n', self.journal())

    def start_application(self):
        return self.spawn('setpriv', '--reuid=61002', '--regid=61002', '--groups=tracebus',
                          self.specimens, 'echo')

    def await_dump(self, application, *words):
        def is_there():
            print('text', file=application.stdin, flush=True)
            application.stdout.readline()
            shown = self.tracebus('dump', '--kernel', STORE, status=None).stdout
            return all(word in shown for word in words)

        try:
            wait_for(is_there, words)
        except AssertionError as failure:
            self.fail(f'{failure}\n{self.journal()}')


class Unit(SystemdTest):
    def test_it_stores_events_with_no_capability_at_all(self):
        self.start(drop_in=recipe('service', 'AmbientCapabilities=\n'))
        self.await_dump(self.start_application(), 'text')
        self.stop()

    def test_causes_get_the_top_tier_for_another_user_s_process(self):
        self.start(recipe('service', 'WRITERD_OPTIONS'))
        self.await_dump(self.start_application(), 'kernel.wakeup', 'kernel.wait', 'main')
        self.stop()
        tier, *_ = self.events('--kernel', '--name', 'kernel.tier')
        self.assertIn('privileged', tier['fields'].values())

    def test_the_drop_in_for_span(self):
        self.start('WRITERD_OPTIONS=--span reply=fflush', recipe('service', 'CAP_DAC_OVERRIDE'))
        self.await_dump(self.start_application(), 'reply')
        self.stop()

    def test_record_as_a_service_keeps_the_shutdown(self):
        self.dir = self.tmp / 'trace'
        script = self.tmp / 'serve'
        script.write_text(f'trap \'trap "" TERM; sleep 1; {self.specimens} kinds; exit 0\' TERM\n'
                          f'touch {self.tmp}/ready; while :; do sleep 1; done\n')
        self.execute('systemd-run', '--unit', self.bus, TRACEBUS, 'record', '-o', self.dir,
                     'sh', script)
        wait_for((self.tmp / 'ready').exists, 'the service')
        self.execute('systemctl', 'stop', self.bus)
        self.assertEqual(self.verify()['events'], 11)


class TokenServer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers['Content-Length']))
        self.send_response(200)
        self.send_header('Content-Type', 'application/json')
        self.end_headers()
        self.wfile.write(b'{"access_token": "new", "refresh_token": "renewed", "expires_in": 3600}')

    def log_message(self, *_):
        pass


class Rclone(SystemdTest):
    def test_a_renewed_token_is_saved(self):
        """The remote is a stand-in on loopback, which renews tokens and stores nothing."""
        server = http.server.HTTPServer(('127.0.0.1', 0), TokenServer)
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        threading.Thread(target=server.serve_forever).start()
        make_folder, configure = recipe('fleet', 'rclone config').replace('sudo ', '').splitlines()
        self.execute('sh', '-ec', make_folder)
        config = Path(configure.split()[-1])
        token = json.dumps({'access_token': 'old', 'refresh_token': 'first',
                            'expiry': '2001-01-01T00:00:00Z'})
        address = f'http://127.0.0.1:{server.server_port}'
        config.write_text(f'[archive]\ntype = pcloud\ntoken = {token}\ntoken_url = {address}\n'
                          f'hostname = 127.0.0.1:{server.server_port}\n')
        shutil.chown(config, 'tracebus', 'tracebus')
        ship = Path('/usr/local/bin/ship-segment')
        ship.write_text(recipe('fleet', 'exec timeout'))
        ship.chmod(0o755)

        self.start(recipe('fleet', 'WRITERD_OPTIONS'), recipe('fleet', 'AF_INET'))
        self.await_dump(self.start_application(), 'text')
        self.execute('systemctl', 'reload', 'tracebus')
        wait_for(lambda: config.exists() and 'renewed' in config.read_text(), 'the new token')
