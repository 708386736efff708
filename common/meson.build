bin_to_lib = run_command('realpath', '-m', '--no-symlinks',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'), check: true).stdout().strip()

common = declare_dependency(
  link_with: static_library('common', 'common.c', 'paths.c',
    c_args: '-DPFX_BIN_TO_LIB="@0@"'.format(bin_to_lib),
    dependencies: [glib, jansson, proto]),
  dependencies: [glib, jansson, proto, libm])
