"""Two real ClickHouse servers, the shards of a cluster named `tracebus`."""
import contextlib
import json
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from harness import PATIENCE, wait_for

PORTS = [(18123, 19000), (28123, 29000)]  # HTTP and native; the network is private
PASSWORD = 'loader-password'

SHARD = '<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>'
CONFIG = '''<yandex>
    <logger><level>warning</level><console>1</console></logger>
    <listen_host>127.0.0.1</listen_host>
    <http_port>{http}</http_port>
    <tcp_port>{native}</tcp_port>
    <path>{folder}/</path>
    <mark_cache_size>67108864</mark_cache_size>
    <send_crash_reports><enabled>false</enabled></send_crash_reports>
    <remote_servers><tracebus>{shards}</tracebus></remote_servers>
    <users_config>config.xml</users_config>
    <profiles><default/></profiles>
    <quotas><default/></quotas>
    <users><default><password/>{rights}</default>
           <loader><password>{password}</password>{rights}</loader></users>
</yandex>'''
RIGHTS = '<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>'


class Cluster(contextlib.ExitStack):
    urls = [f'http://127.0.0.1:{http}' for http, _ in PORTS]

    def start(self):
        assert [name for _, name in socket.if_nameindex()] == ['lo'], 'run ./dev clickhouse'
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix='tracebus-test-')))
        self.servers = {}
        for shard in range(len(PORTS)):
            self.callback(self.stop_shard, shard)
            self.start_shard(shard)

    def start_shard(self, shard):
        folder = self.folder / str(shard)
        folder.mkdir(exist_ok=True)
        (folder / 'config.xml').write_text(CONFIG.format(
            http=PORTS[shard][0], native=PORTS[shard][1], folder=folder, password=PASSWORD,
            rights=RIGHTS, shards=''.join(SHARD.format(native) for _, native in PORTS)))
        with open(folder / 'log', 'w') as log:
            server = self.servers[shard] = subprocess.Popen(
                ['clickhouse-server', f'--config-file={folder}/config.xml'], cwd=folder,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def answers():
            assert server.poll() is None, (folder / 'log').read_text()
            with contextlib.suppress(OSError):
                return self.select('SELECT 1', shard)
        wait_for(answers, 'ClickHouse')

    def stop_shard(self, shard):
        if server := self.servers.pop(shard, None):
            server.terminate()
            server.wait(PATIENCE)

    def run_everywhere(self, script):
        for _, native in PORTS:
            subprocess.run(['clickhouse-client', '--host', '127.0.0.1', '--port', str(native),
                            '--multiquery'], input=script, text=True, check=True, timeout=PATIENCE)

    def select(self, query, shard=0):
        url = f'{self.urls[shard]}/?output_format_json_quote_64bit_integers=0'
        try:
            with urllib.request.urlopen(url, f'{query} FORMAT JSONEachRow'.encode()) as response:
                return [json.loads(line) for line in response]
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None
