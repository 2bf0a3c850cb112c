cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# Programs come first: the system tests run them.
subdir('programs')
subdir('unit')
subdir('fuzz')
subdir('system')
