python_program = find_program('python3', required: get_option('python'), version: '>= 3.10')
if not python_program.found()
  subdir_done()
endif
python_installation = import('python').find_installation(python_program.full_path())
python_headers = python_installation.dependency(required: get_option('python'))
if not python_headers.found() or not cc.has_header('Python.h', dependencies: python_headers,
                                                   required: get_option('python'))
  subdir_done()
endif

python_sources = files('call.c', 'module.c', 'span.c', 'thread.c')
subdir('tracebus')
