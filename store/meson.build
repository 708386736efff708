store_libraries = [profile, dependency('sqlite3')]
store = declare_dependency(
  link_with: static_library('store', 'batch.c', 'database.c', 'files.c', 'jit.c', 'read.c', 'write.c',
    dependencies: store_libraries),
  dependencies: store_libraries)
