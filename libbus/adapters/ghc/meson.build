ghc = find_program('ghc', required: get_option('ghc').disable_auto_if(meson.is_cross_build()))
if not ghc.found()
  subdir_done()
endif

ghc_folders = run_command(find_program('ghc-pkg'), 'field', 'rts', 'include-dirs',
  '--simple-output', check: true).stdout().split()
ghc_arguments = []
foreach folder : ghc_folders
  ghc_arguments += ['-isystem', folder]
endforeach
if cc.has_member('GCDetails', 'block_fragmentation_bytes', prefix: '#include <Rts.h>',
                 args: ghc_arguments)
  ghc_arguments += '-DHAVE_BLOCK_FRAGMENTATION'
endif

# Static, because it refers to a hidden variable of GHC's runtime.
libbus_ghc = static_library('bus-ghc', 'ghc.c',
  include_directories: public_include,
  c_args: ghc_arguments,
  install: true,
)
install_headers('../../../include/tracebus/ghc.h', subdir: 'tracebus')

pkgconfig.generate(
  name: 'libbus-ghc',
  description: 'Trace GHC\'s garbage collections onto a tracebus bus',
  # Not libbus.pc, because ghc does not understand its flags for the linker.
  libraries: [libbus_ghc, '-lbus'],
)
