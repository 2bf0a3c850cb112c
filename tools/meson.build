tool_sources = files(
)
