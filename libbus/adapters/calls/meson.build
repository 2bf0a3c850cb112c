calls_sources = [files('calls.c', 'stacks.c', '../../../common/quantity.c'), walk_sources]
calls_static_sources = [calls_sources, unload_sources]

# A hook may run before libc has set up the thread, where the stack protector keeps its canary.
calls_arguments = [bus_arguments, '-fno-stack-protector']
