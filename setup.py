"""Builds the Python package for pip, with a static libbus that meson makes."""
import re
import subprocess
from pathlib import Path

from setuptools import Extension, setup  # type: ignore
from setuptools.command.build_ext import build_ext  # type: ignore

BUILD = Path('build-pip')
LIBBUS = 'libbus/libbus.a'


class BuildWithLibbus(build_ext):  # type: ignore
    def run(self) -> None:
        if not (BUILD / 'meson' / 'build.ninja').exists():
            subprocess.run(['meson', 'setup', BUILD / 'meson', '-Dauto_features=disabled'],
                           check=True)
        subprocess.run(['ninja', '-C', BUILD / 'meson', LIBBUS], check=True)
        super().run()


BUILD.mkdir(exist_ok=True)
setup(
    version=re.findall(r"^  version: '(.*)'", Path('meson.build').read_text(), re.MULTILINE)[0],
    ext_modules=[Extension(
        'tracebus._native',
        sorted(map(str, Path('bindings/python').glob('*.c'))),
        include_dirs=['include'],
        extra_compile_args=['-fvisibility=hidden'],
        extra_objects=[str(BUILD / 'meson' / LIBBUS)],
        extra_link_args=['-Wl,--exclude-libs,ALL'],
    )],
    cmdclass={'build_ext': BuildWithLibbus},
    options={'build': {'build_base': str(BUILD), 'force': True},
             'egg_info': {'egg_base': str(BUILD)}},
)
