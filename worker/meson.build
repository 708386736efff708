worker_main = files('main.c')

worker_libraries = [jit, inference, dependency('libseccomp')]
worker = declare_dependency(
  link_with: static_library('worker', 'accuracy.c', 'dataset.c', 'estimate.c', 'explain.c',
    'export.c', 'generate.c', 'import.c', 'inspect.c', 'repair.c', 'sandbox.c', 'scales.c',
    'subject.c', 'top.c', dependencies: worker_libraries),
  dependencies: worker_libraries)
