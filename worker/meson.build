worker_main = files('main.c')

worker_libraries = [jit, inference, dependency('libseccomp')]
worker = declare_dependency(
  link_with: static_library('worker', 'export.c', 'generate.c', 'repair.c', 'sandbox.c', 'subject.c',
    'symbols.c', dependencies: worker_libraries),
  dependencies: worker_libraries)
