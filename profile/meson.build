profile = declare_dependency(
  link_with: static_library('profile', 'graph.c', 'counts.c', dependencies: common),
  dependencies: common)
