subdir('calls')
subdir('functions')
if host_machine.cpu_family() == 'x86_64'
  subdir('xray')
endif
subdir('ghc')
