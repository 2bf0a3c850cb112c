# Each test_NAME.c, with what it needs beside CMocka.
unit_tests = {
  'abi': control,
  'clocks': control,
  'coverage': tools,
  'disk': writerd_parts,
  'distribution': tools,
  'escape': common,
  'format': segment,
  'glob': common,
  'layout': tools,
  'map': common,
  'merge_order': fabric,
  'moment': tools,
  'number': tools,
  'open_spans': fabric,
  'quantity': common,
  'reader': fabric,
  'symbols': tools,
  'ring': [bus_static, control],
}

foreach name, needs : unit_tests
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, needs]),
    suite: 'unit',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 120,
  )
endforeach
