profile = declare_dependency(
  link_with: static_library('profile', 'counts.c', 'graph.c', 'machine_code.c', 'perf_data.c',
    'structure.c', dependencies: [common, libm]),
  dependencies: [common, libm])
