# Real producers for the system tests.
executable('specimens', 'specimens.c', dependencies: bus_static)
