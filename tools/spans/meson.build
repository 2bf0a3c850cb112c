tool_sources += files('rows.c', 'spans.c')
