executable('hello', 'hello.c', dependencies: bus_static)

demo_sources = files(
  'demo/client.c',
  'demo/dictionary.c',
  'demo/frontend.c',
  'demo/ipc.c',
  'demo/main.c',
  'demo/worker.c',
)
demo = executable('demo', demo_sources, dependencies: bus_static)

executable('read', 'read.c', dependencies: bus_reader)
