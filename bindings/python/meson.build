python_option = get_option('python').disable_auto_if(meson.is_cross_build())
python_program = find_program('python3', required: python_option, version: '>= 3.10')
if not python_program.found()
  subdir_done()
endif

python_facts = run_command(python_program, files('describe.py'), get_option('prefix'),
  check: true).stdout().split('\n')
python_headers = declare_dependency(compile_args: '-isystem' + python_facts[0])
python_suffix = python_facts[1]
python_folder = python_facts[2] / 'tracebus'
if not cc.has_header('Python.h', dependencies: python_headers, required: python_option)
  subdir_done()
endif

python_sources = files('call.c', 'module.c', 'span.c', 'thread.c')
subdir('tracebus')

# span_cost.py compiles this itself. The target tells clang-tidy and editors how.
static_library('python-yardstick', meson.project_source_root() / 'benchmarks/python/empty.c',
  dependencies: python_headers,
  build_by_default: false,
)
