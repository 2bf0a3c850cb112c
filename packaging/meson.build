datadir = get_option('datadir')

install_subdir('../docs', install_dir: datadir / 'doc/tracebus')
install_data('../README.md', '../CHANGELOG.md', '../CONTRIBUTING.md', '../LICENSE',
  install_dir: datadir / 'doc/tracebus')

subdir('cmake')

# Each with its summary, and the pages of docs/ that it is made from.
manuals = {
  'libbus.3': ['emit events onto a shared-memory trace bus',
    ['api', 'functions', 'languages']],
}

if with_tools
  manuals += {
    'tracebus.1': ['record, read and explain traces',
      ['commands', 'explain', 'tail', 'report', 'stats', 'export', 'live', 'probes',
       'troubleshooting']],
    'writerd.1': ['drain a trace bus into segments',
      ['writerd', 'flight', 'keep-slow', 'causes', 'memory', 'service']],
    'libbus-reader.3': ['read tracebus segments as one timeline', ['reader']],
    'tracebus-segment.5': ['the format of .tbs files', ['format']],
  }

  # bash-completion loads the file that has the command's name.
  foreach command : ['tracebus', 'writerd']
    install_data('completion/tracebus.bash', rename: command,
      install_dir: datadir / 'bash-completion/completions')
  endforeach
  install_data('completion/_tracebus', install_dir: datadir / 'zsh/site-functions')

  # systemd searches these under both /usr and /usr/local, whatever libdir is.
  configure_file(input: 'systemd/tracebus.service.in', output: 'tracebus.service',
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system')
  foreach kind : ['sysusers', 'tmpfiles']
    install_data('systemd' / kind + '.conf', rename: 'tracebus.conf',
      install_dir: 'lib' / kind + '.d')
  endforeach
endif

lowdown = find_program('lowdown', required: get_option('man'))
foreach name, manual : lowdown.found() ? manuals : {}
  pages = []
  foreach page : manual[1]
    pages += '../docs' / page + '.md'
  endforeach
  custom_target(name, input: pages, output: name,
    command: [find_program('manual.py'), lowdown, meson.project_version(), '@OUTPUT@', manual[0],
              '@INPUT@'],
    install: true,
    install_dir: get_option('mandir') / 'man' + name.split('.')[1],
  )
endforeach
