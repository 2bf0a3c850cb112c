python = find_program('python3')

# Each test_NAME.py.
system_tests = [
  'api',
  'macros',
  'writerd',
  'handover',
  'service',
  'fleet',
  'install',
  'completion',
  'torture',
  'process_faults',
  'daemon_faults',
  'access',
  'time',
  'compat',
  'dump',
  'files',
  'format',
  'merge',
  'record',
  'flight',
  'live',
  'model',
  'usage',
  'docs',
  'export',
  'sched',
  'clock',
  'functions',
  'stacks',
  'symbols',
  'runtimes',
  'spans',
  'stats',
  'explain',
]

foreach name : system_tests
  test(name, python,
    args: ['-B', files('run.py'), 'test_' + name],
    env: {'TRACEBUS_BUILD': meson.project_build_root()},
    suite: 'system',
    protocol: 'tap',
    timeout: 300,
  )
endforeach
