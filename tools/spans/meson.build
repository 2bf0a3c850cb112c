tool_sources += files('ordered_output.c', 'rows.c', 'spans.c')
