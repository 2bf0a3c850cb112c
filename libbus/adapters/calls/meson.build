calls_sources = [files('calls.c', 'stacks.c', '../../../common/quantity.c'), walk_sources]
calls_static_sources = [calls_sources, unload_sources]

# A hook may run before libc has set up the thread, where the stack protector keeps its canary.
calls_arguments = [bus_arguments, '-fno-stack-protector']

# In a function that ASan leaves alone, gcc still poisons inlined variables, and never clears them.
if get_option('b_sanitize').contains('address')
  calls_arguments += '-fno-sanitize-address-use-after-scope'
endif
