# Real producers for the system tests. Each NAME.c is a program with a static libbus, but for these.
shared_programs = ['api', 'pilot', 'silent']
modules = {'plugin': bus_shared, 'skew': []}

programs = run_command(list_files, meson.current_source_dir(), '*.c', check: true)
foreach name : programs.stdout().split()
  if name in modules
    shared_module(name, name + '.c', include_directories: project_include,
      dependencies: modules[name])
  else
    executable(name, name + '.c', include_directories: project_include,
      dependencies: [name in shared_programs ? bus_shared : bus_static, threads])
  endif
endforeach

shared_module('plugin-own-copy', 'plugin.c', dependencies: bus_static)
