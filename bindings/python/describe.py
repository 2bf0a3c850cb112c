"""Prints what meson needs to know of this interpreter: describe.py PREFIX.

Meson's own module for Python does not serve. In meson 1.0 it fails on Python 3.12, and beneath
/usr/local it installs where Debian's Python does not look.
"""
import os
import site
import sys
import sysconfig

libraries = os.path.join(sys.argv[1], 'lib')
searched = [folder for folder in site.getsitepackages() if folder.startswith(libraries)]
usual = f'{libraries}/python{sysconfig.get_python_version()}/site-packages'

print(sysconfig.get_path('include'))
print(sysconfig.get_config_var('EXT_SUFFIX')[1:])
print(searched[0] if searched else usual)
