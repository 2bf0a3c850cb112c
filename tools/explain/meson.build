tool_sources += files(
  'account.c',
  'cause.c',
  'explain.c',
  'inquiry.c',
  'json.c',
  'pick.c',
  'route.c',
  'survey.c',
  'text.c',
  'tree.c',
  'waypoints.c',
  'words.c',
)
