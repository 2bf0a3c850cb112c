# What torture.py drives.
executable('victim', 'victim.c', dependencies: bus_static, include_directories: project_include,
  pie: true)
executable('checker', 'checker.c', dependencies: segment)
executable('killer', 'killer.c')
