unit_tests = run_command(list_files, meson.current_source_dir(), 'test_*.c', check: true)

foreach name : unit_tests.stdout().split()
  test(name.substring(5),
    executable(name, name + '.c', dependencies: [cmocka, tools, writerd_parts, fabric, bus_static]),
    suite: 'unit',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 120,
  )
endforeach
