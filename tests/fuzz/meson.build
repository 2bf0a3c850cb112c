# Each fuzz_NAME.c, with what it needs. corpus/NAME holds its seeds and the inputs that once broke it.
fuzz_targets = {
  'columns': segment,
  'parsers': tools,
  'reader': segment,
  'region': [bus_static, writerd_parts],
}

foreach name, needs : fuzz_targets
  source = 'fuzz_' + name + '.c'
  test('replay_' + name,
    executable('replay_' + name, source, 'replay.c', dependencies: needs),
    args: meson.current_source_dir() / 'corpus' / name,
    suite: 'unit',
  )
  if get_option('fuzz')
    executable('fuzz_' + name, source, dependencies: needs, link_args: '-fsanitize=fuzzer')
  endif
endforeach
