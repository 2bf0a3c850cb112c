cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# Tests are found by their names, so that none can be left out of a list.
list_files = find_program('tools/list-files')

# Programs come first: the system tests run them.
subdir('programs')
subdir('fabric')
subdir('scenario')
subdir('unit')
subdir('fuzz')
subdir('torture')
subdir('system')
