tool_sources += files(
  'answer.c',
  'explain.c',
  'json.c',
  'question.c',
  'tail.c',
  'text.c',
  'words.c',
)
