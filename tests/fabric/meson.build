fabric = declare_dependency(
  dependencies: segment,
  link_with: static_library('fabric', 'fabric.c', dependencies: segment),
)

executable('fabricate', 'fabricate.c', dependencies: fabric)
