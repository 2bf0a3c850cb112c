python = find_program('python3')

system_tests = run_command(list_files, meson.current_source_dir(), 'test_*.py', check: true)

foreach name : system_tests.stdout().split()
  # The ClickHouse tests need servers: ./dev clickhouse runs them.
  if name == 'test_clickhouse'
    continue
  endif
  test(name.substring(5), python,
    args: ['-B', files('run.py'), name],
    env: {'TRACEBUS_BUILD': meson.project_build_root()},
    suite: 'system',
    protocol: 'tap',
    timeout: 300,
  )
endforeach
