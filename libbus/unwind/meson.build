# The adapters compile these too.
walk_sources = files('cfi.c', 'walk.c')

unwind_sources = [walk_sources, files('request.c', 'stack.c')]
