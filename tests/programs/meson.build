# Real producers for the system tests.
executable('specimens', 'specimens.c', dependencies: bus_static)
executable('exhibits', 'exhibits.c', dependencies: bus_static)
