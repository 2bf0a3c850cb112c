# `tracebus probes` uses these too.
probe_lookup_sources = files(
  '../../libsymbols/probes/elf_file.c',
  '../../libsymbols/probes/lookup.c',
  '../../libsymbols/probes/plain_name.c',
  '../../libsymbols/probes/program.c',
)

writerd_sources += probe_lookup_sources + files(
  'arguments.c',
  'callers.c',
  'calls.c',
  'epilogue.c',
  'exits.c',
  'instructions.c',
  'placement.c',
  'probes.c',
  'resolve.c',
  'spec.c',
  'uprobes.c',
)

zydis = meson.get_compiler('c').find_library('Zydis', has_headers: 'Zydis/Zydis.h')
