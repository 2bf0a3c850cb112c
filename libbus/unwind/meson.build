unwind_sources = files(
  'cfi.c',
  'stack.c',
)
