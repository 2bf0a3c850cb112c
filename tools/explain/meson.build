tool_sources += files(
  'answer.c',
  'explain.c',
  'json.c',
  'question.c',
  'text.c',
  'words.c',
)
