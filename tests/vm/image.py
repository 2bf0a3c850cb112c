"""Debian's own kernel and a root with systemd, built once and kept in the user's cache folder."""
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = 'bookworm'
PACKAGES = '''linux-image-amd64 systemd-sysv udev dbus python3 procps strace rclone
              liburing2 libdw1 libxxhash0 libzstd1 libzydis4.0 libstdc++6'''.split()

# The runner shares a folder under the tag "job". Its script `run` is all that the guest does.
JOB_UNIT = '''[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStartPre=/bin/mount --mkdir -t 9p -o trans=virtio,msize=512000 job /job
ExecStart=/bin/sh /job/run
StandardOutput=journal+console
'''

# Before any package is unpacked, so that the initramfs is small and quick under emulation.
INITRAMFS = {
    'etc/initramfs-tools/conf.d/small': 'MODULES=list\nRESUME=none\n',
    'usr/share/initramfs-tools/modules.d/virtio': 'virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n',
}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def build(folder):
    print(f'vm: building a Debian root in {folder}, which takes some minutes', file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        early, root, done = (Path(scratch, name) for name in ('early', 'root', 'done'))
        write_files(early, INITRAMFS)
        subprocess.run(['nice', 'mmdebstrap', '--quiet', '--variant=apt',
                        f'--include={",".join(PACKAGES)}', f'--setup-hook=sync-in {early} /',
                        SUITE, root], check=True)
        write_files(root, {'etc/systemd/system/job.service': JOB_UNIT, 'etc/hostname': 'vm\n',
                           'etc/fstab': '/dev/vda / ext4 rw 0 0\n'})
        done.mkdir()
        for name in 'vmlinuz', 'initrd.img':
            shutil.copy(root / name, done)
        subprocess.run(['mke2fs', '-q', '-t', 'ext4', '-d', root, done / 'root.ext4', '4G'],
                       check=True, stdout=subprocess.DEVNULL)
        done.rename(folder)


def cached():
    """The folder with vmlinuz, initrd.img and root.ext4. A change of recipe makes a new one."""
    cache = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache', 'tracebus')
    recipe = repr((SUITE, PACKAGES, JOB_UNIT, INITRAMFS)).encode()
    folder = cache / f'vm-{hashlib.sha256(recipe).hexdigest()[:12]}'
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / 'vm.lock', 'w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if os.geteuid() != 0:
                sys.exit('vm: only root can build the image; run this once with sudo -E')
            build(folder)
    return folder
