profile = declare_dependency(
  link_with: static_library('profile', 'graph.c', 'counts.c', 'perf_data.c', dependencies: common),
  dependencies: common)
