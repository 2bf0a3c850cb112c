# Built with everything else so that they cannot rot; `./dev bench` runs them.
load = files('load.c', 'callee.c')
executable('load', load, include_directories: project_include, dependencies: bus_static)
executable('load-shared', load, include_directories: project_include, dependencies: bus_shared,
  c_args: '-fPIC')
executable('load-fprintf', load, include_directories: project_include, c_args: '-DWITH_FPRINTF')
executable('setup', 'setup.c', include_directories: project_include, dependencies: bus_static)
executable('requests', 'requests.c', include_directories: project_include,
  dependencies: [bus_static, threads])
executable('workload', 'workload.c', dependencies: threads)
shared_module('server_probe', 'server_probe.c', name_prefix: '', dependencies: bus_shared)
