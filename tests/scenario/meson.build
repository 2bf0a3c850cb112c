executable('compose', 'compose.c', dependencies: fabric)
