install_headers('profix.h')

# A program that calls nothing in the library must still load it.
client_link_flag = '-Wl,--push-state,--no-as-needed,-lprofixclient,--pop-state'

libclient_build = {
  'sources': [files('agent.c', 'api.c', 'commands.c', 'confinement.c', 'debuggers.c', 'image.c',
                    'log.c', 'measure.c', 'memory.c', 'module.c', 'patch.c',
                    'arch' / host_machine.cpu_family() + '.c'), wire_sources],
  'include_directories': root,
  'dependencies': dependency('libprotobuf-c', static: true),
  'link_args': ['-Wl,--version-script=' + meson.current_source_dir() / 'profixclient.map',
                '-Wl,--wrap=malloc,--wrap=calloc,--wrap=free', '-Wl,-z,nodelete', '-Wl,-z,now'],
  'link_depends': files('profixclient.map'),
  'version': meson.project_version(),
}
