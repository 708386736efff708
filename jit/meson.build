llvm_bridge = declare_dependency(
  link_with: static_library('bridge', 'arithmetic.c', 'bridge.cpp', 'ir.c',
    include_directories: root, dependencies: llvm, gnu_symbol_visibility: 'hidden'),
  include_directories: root,
  dependencies: llvm)

plugin_loader = files('plugin/loader.c')
plugin_passes = files('plugin/passes.cpp', 'plugin/blocks.c', 'plugin/embed.c')

runtimes = []
foreach name : ['record_value', 'remainder']
  bitcode = custom_target(input: 'runtime' / name + '.c', output: name + '.bc',
    depend_files: '../proto/layout.h',
    command: [clang, '-O2', '-emit-llvm', '-I', meson.project_source_root(),
              '-c', '@INPUT@', '-o', '@OUTPUT@'])
  runtimes += custom_target(input: bitcode, output: name + '.h', kwargs: embed)
endforeach

jit_libraries = [llvm_bridge, profile, binary, zstd]
jit = declare_dependency(
  link_with: static_library('jit',
    'attribute.c', 'bindings.c', 'catalog.c', 'codegen.c', 'compile.c', 'continuation.c',
    'counting.c', 'escapes.c', 'graphs.c', 'labels.c', 'link.c', 'liveness.c', 'loops.cpp',
    'modules.c', 'object.c', 'polls.c', 'profdata.c', 'recipes.c', 'records.c', 'region.c',
    'rescue.c', 'safety.c', 'shortcuts.c', 'symbol_file.c', 'units.c', 'waiting.c', 'work.c',
    'x86_64.c', 'hints.c', 'tally.c', runtimes,
    dependencies: jit_libraries),
  dependencies: jit_libraries)
