install_headers('tracebus/bus.h', 'tracebus/event.h', 'tracebus/macros.h', subdir: 'tracebus')
if with_tools
  install_headers('tracebus/reader.h', subdir: 'tracebus')
endif
