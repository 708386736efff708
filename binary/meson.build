binary_libraries = [common, dependency('libdw'), dependency('zlib'),
                    cc.find_library('iberty', static: true)]
binary = declare_dependency(
  link_with: static_library('binary', 'binary.c', 'inline_stacks.c', 'names.c',
    dependencies: binary_libraries),
  dependencies: binary_libraries)
