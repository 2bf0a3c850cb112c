# Each file of the page becomes a list of its bytes, which report.c includes.
foreach part : ['page.html', 'report.css', 'report.js']
  tool_sources += custom_target(input: part, output: part + '.h', capture: true,
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])
endforeach

tool_sources += files(
  'data.c',
  'heat.c',
  'report.c',
  'trees.c',
)
