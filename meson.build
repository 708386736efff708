project('profix', 'c', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'cpp_rtti=false', 'cpp_eh=none',
                    'buildtype=debugoptimized', 'warning_level=2', 'libdir=lib'],
)

cc = meson.get_compiler('c')
llvm_config = find_program(get_option('llvm_config'), version: '>= 19')
llvm_major = llvm_config.version().split('.')[0]
llvm_prefix = run_command(llvm_config, '--prefix', check: true).stdout().strip()
llvm = declare_dependency(
  compile_args: '-isystem' + llvm_prefix / 'include',
  link_args: run_command(llvm_config, '--ldflags', '--libs', check: true).stdout().split())
clang = find_program(llvm_prefix / 'bin/clang')
glib = dependency('glib-2.0', version: '>= 2.74', include_type: 'system')
jansson = dependency('jansson')
zstd = dependency('libzstd')
libm = cc.find_library('m')
private_dir = get_option('libdir') / 'profix'

add_project_arguments(
  '-D_GNU_SOURCE', '-Wshadow', '-Wformat=2', '-Wno-unused-parameter',
  '-DPFX_VERSION="@0@"'.format(meson.project_version()),
  '-DPFX_LLVM_MAJOR=' + llvm_major,
  language: ['c', 'cpp'])
root = include_directories('.')

# Writes a header that names a file for PFX_EMBED and changes with it, so that its user is rebuilt.
embed = {
  'capture': true,
  'command': ['sh', '-c', '''echo '#define PFX_EMBEDDED "'"$0"'" //' $(cksum <"$0")''', '@INPUT@'],
}

subdir('proto')
subdir('common')
subdir('libclient')
subdir('profile')
subdir('binary')
subdir('store')
subdir('inference')
subdir('jit')
subdir('worker')
subdir('train')
subdir('daemon')
subdir('ctl')

# What users run or load is declared here, so that it lands side by side in the build folder.
executable('profixd', daemon_main, dependencies: daemon, install: true)
executable('profixctl', ctl_main, dependencies: ctl, install: true)
executable('profix-worker', worker_main, dependencies: worker,
  install: true, install_dir: private_dir)
shared_module('profix-plugin', plugin_loader, name_prefix: '',
  install: true, install_dir: private_dir)
shared_module('profix-passes', plugin_passes, name_prefix: '', dependencies: [llvm_bridge, zstd],
  gnu_symbol_visibility: 'hidden', install: true, install_dir: private_dir)
import('fs').copyfile('jit/plugin/clang.cfg', 'profix-clang.cfg',
  install: true, install_dir: private_dir)
libclient = shared_library('profixclient', kwargs: libclient_build, install: true)

import('pkgconfig').generate(
  name: 'profixclient',
  description: 'Registers a program with the Profix daemon',
  libraries: ['-L${libdir}', client_link_flag],
)

subdir('tests')
