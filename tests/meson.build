cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# Programs come first: the system tests run them.
subdir('programs')
subdir('fabric')
subdir('unit')
subdir('fuzz')
subdir('torture')
subdir('system')
