"""Runs tests/system/vm_*.py on Debian's own kernel, under qemu, with systemd and no network.

usage: run.py [--show-console] [MODULE[.CLASS[.TEST]]...]

The guest has 2 of 8 possible CPUs online, stock settings and cgroup v2. The sources and the build
are read-only there, at the paths that they have here, and the build is installed in /usr/local.
Tests run as root, and may change anything: each boot starts from the same image.
"""
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import image

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get('TRACEBUS_BUILD', SOURCE / 'build')).resolve()
MOST_SECONDS = 3600

SCRIPT = '''
exec >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 raw
share() {{ mount --mkdir -t 9p -o trans=virtio,msize=512000,cache=loose,ro "$@"; }}
share source {source}
share build {build}
cp -r --preserve=mode /job/installed{prefix}/. /usr/local
sed -i s,^ExecStart=.*/writerd,ExecStart=/usr/local/bin/writerd, /usr/local/lib/systemd/system/*
ldconfig
cd {source}
PATH=/usr/local/bin:$PATH TRACEBUS_BUILD={build} python3 -B tests/system/run.py {tests}
echo $? >/job/status
'''


def prefix_of(installed):
    return Path('/', next(installed.glob('**/bin/writerd')).parents[1].relative_to(installed))


def can_use_kvm():
    flags = Path('/proc/cpuinfo').read_text().split()
    return os.access('/dev/kvm', os.R_OK | os.W_OK) and ('vmx' in flags or 'svm' in flags)


def qemu_command(job):
    files = image.cached()

    def share(tag, path, options=''):
        return ['-virtfs', f'local,mount_tag={tag},security_model=none,multidevs=remap,'
                f'path={str(path).replace(",", ",,")}{options}']

    return ['qemu-system-x86_64', '-nodefaults', '-no-reboot', '-display', 'none', '-nic', 'none',
            *(['-accel', 'kvm', '-cpu', 'host'] if can_use_kvm() else ['-accel', 'tcg']),
            '-m', '2G', '-smp', '2,maxcpus=8', '-device', 'virtio-rng-pci',
            '-kernel', files / 'vmlinuz', '-initrd', files / 'initrd.img',
            '-append', 'root=/dev/vda rw fsck.mode=skip console=ttyS0 panic=-1 quiet '
            'cryptomgr.notests systemd.wants=job.service systemd.mask=getty.target',
            '-drive', f'file={files}/root.ext4,format=raw,if=virtio,snapshot=on',
            '-serial', f'file:{job}/console', '-serial', 'stdio',
            *share('job', job), *share('source', SOURCE, ',readonly=on'),
            *share('build', BUILD, ',readonly=on')]


def main(arguments):
    if {'-h', '--help'} & set(arguments):
        print(__doc__)
        return 0
    tests = [word for word in arguments if word != '--show-console'] or sorted(
        path.stem for path in (SOURCE / 'tests' / 'system').glob('vm_*.py'))
    with tempfile.TemporaryDirectory(prefix='tracebus-vm-') as folder:
        job = Path(folder)
        subprocess.run(['meson', 'install', '-C', BUILD, '--no-rebuild', '--quiet', '--destdir',
                        job / 'installed'], check=True)
        paths = {'source': SOURCE, 'build': BUILD, 'prefix': prefix_of(job / 'installed')}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        (job / 'run').write_text(SCRIPT.format(tests=shlex.join(tests), **quoted))
        command = qemu_command(job)
        began = time.monotonic()
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=MOST_SECONDS, check=True)
        finished = (job / 'status').exists()
        if not finished or '--show-console' in arguments:
            print((job / 'console').read_text(errors='replace'), file=sys.stderr)
        print(f'vm: the tests {"ended" if finished else "did not end"} after '
              f'{time.monotonic() - began:.0f} s', file=sys.stderr)
        return int((job / 'status').read_text()) if finished else 1


if __name__ == '__main__':
    sys.exit(main(sys.argv[1:]))
