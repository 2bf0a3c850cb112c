"""Lets pip build the package (PEP 517): meson builds it, and this packs the folder as a wheel.

meson-python would pack everything that the project installs, and pip would have to fetch it. This
needs no network where meson and ninja are installed.
"""
import base64
import hashlib
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return [tool for tool in ('meson', 'ninja') if not shutil.which(tool)]


get_requires_for_build_sdist = get_requires_for_build_wheel


def describe() -> tuple[str, str]:
    """The name and version as file names have them, and the package's metadata."""
    project = subprocess.check_output(['meson', 'introspect', '--projectinfo', 'meson.build'])
    version = json.loads(project)['version']
    return f'tracebus-{version}', (
        f'Metadata-Version: 2.1\nName: tracebus\nVersion: {version}\nLicense: MIT\n'
        'Summary: Record spans, marks, counters and flows on a shared-memory trace bus\n'
        'Requires-Python: >=3.10\n')


def build_package() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as build:
        machine = Path(build, 'python.ini')
        machine.write_text(f"[binaries]\npython3 = '{sys.executable}'\n")
        subprocess.run(['meson', 'setup', build, f'--native-file={machine}', '-Ddebug=false',
                        '-Dauto_features=disabled', '-Dpython=enabled'], check=True)
        subprocess.run(['ninja', '-C', build, 'python-package'], check=True)
        return {f'tracebus/{path.name}': path.read_bytes()
                for path in sorted(Path(build, 'bindings/python/tracebus').glob('*.*'))
                if path.is_file()}


def record_line(path: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')
    return f'{path},sha256={digest},{len(data)}\n'


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: object = None) -> str:
    name, metadata = describe()
    python = f'cp{sysconfig.get_config_var("py_version_nodot")}'
    tag = f'{python}-{python}{sys.abiflags}-{sysconfig.get_platform().replace("-", "_")}'
    info = f'{name}.dist-info'
    files = build_package()
    files[f'{info}/METADATA'] = metadata.encode()
    files[f'{info}/LICENSE'] = Path('LICENSE').read_bytes()
    files[f'{info}/WHEEL'] = \
        f'Wheel-Version: 1.0\nGenerator: tracebus\nRoot-Is-Purelib: false\nTag: {tag}\n'.encode()
    record = ''.join(record_line(path, data) for path, data in files.items())
    files[f'{info}/RECORD'] = f'{record}{info}/RECORD,,\n'.encode()
    with zipfile.ZipFile(Path(wheel_directory, f'{name}-{tag}.whl'), 'w') as wheel:
        for path, data in files.items():
            wheel.writestr(path, data, zipfile.ZIP_DEFLATED)
    return f'{name}-{tag}.whl'


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name, metadata = describe()
    subprocess.run(['git', 'archive', f'--prefix={name}/', '-o', f'{sdist_directory}/{name}.tar.gz',
                    f'--add-virtual-file={name}/PKG-INFO:{metadata}', 'HEAD'], check=True)
    return f'{name}.tar.gz'
