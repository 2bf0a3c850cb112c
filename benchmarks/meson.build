# Built with everything else so that they cannot rot; `./dev bench` runs them.
executable('load', 'load.c', include_directories: project_include, dependencies: bus_static)
executable('load-shared', 'load.c', include_directories: project_include, dependencies: bus_shared,
  c_args: '-fPIC')
executable('load-fprintf', 'load.c', include_directories: project_include, c_args: '-DWITH_FPRINTF')
executable('setup', 'setup.c', include_directories: project_include, dependencies: bus_static)
executable('calls', 'calls.c', dependencies: bus_functions)
