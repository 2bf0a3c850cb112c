# Real producers for the system tests.
executable('specimens', 'specimens.c', dependencies: bus_static)
executable('exhibits', 'exhibits.c', dependencies: bus_static)

executable('api', 'api.c', dependencies: bus_shared)

executable('silent', 'silent.c', dependencies: bus_shared)
executable('planted', 'planted.c', dependencies: [bus_static, threads])
executable('script', 'script.c', dependencies: [bus_static, threads])
executable('long_span', 'long_span.c', dependencies: bus_static)

# For the tests of faults.
executable('hazards', 'hazards.c', dependencies: bus_static)
executable('refuse_uring', 'refuse_uring.c')
shared_module('plugin', 'plugin.c', dependencies: bus_shared)
shared_module('plugin-own-copy', 'plugin.c', dependencies: bus_static)
shared_module('skew', 'skew.c', include_directories: project_include)
executable('pilot', 'pilot.c', dependencies: [bus_shared, threads])
executable('switching', 'switching.c', dependencies: [bus_static, threads])
executable('clocked', 'clocked.c', include_directories: project_include, dependencies: bus_static)
