# The build folder holds the whole package, so PYTHONPATH=build/bindings/python finds it.
python_module = shared_module('_native', python_sources,
  name_prefix: '',
  name_suffix: python_suffix,
  dependencies: [python_headers, bus_static],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--exclude-libs,ALL',
  install: true,
  install_dir: python_folder,
)
alias_target('python-package', python_module)

foreach name : ['__init__.py', '_decorator.py', '_native.pyi', '_setup.py', '_tasks.py', 'py.typed']
  configure_file(input: name, output: name, copy: true, install_dir: python_folder)
endforeach
