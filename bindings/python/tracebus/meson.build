python_folder = python_installation.get_install_dir(pure: false, subdir: 'tracebus')
# Meson chooses a folder beneath /usr/local in which Debian's Python does not look.
if python_folder.startswith('/usr/local/lib/python3/')
  python_folder = python_folder.replace('python3', 'python' + python_installation.language_version())
endif

# The build folder holds the whole package, so PYTHONPATH=build/bindings/python finds it.
python_module = python_installation.extension_module('_native', python_sources,
  dependencies: [python_headers.as_system(), bus_static],
  link_args: '-Wl,--exclude-libs,ALL',
  install: true,
  install_dir: python_folder,
)
alias_target('python-package', python_module)

foreach name : ['__init__.py', '_decorator.py', '_native.pyi', '_setup.py', '_tasks.py', 'py.typed']
  configure_file(input: name, output: name, copy: true, install_dir: python_folder)
endforeach
