ctl_main = files('main.c')

ctl = declare_dependency(
  link_with: static_library('ctl', 'daemon.c', 'doctor.c', 'export.c', 'flags.c', 'import.c',
    'jit.c', 'options.c', 'processes.c', 'show.c', 'status.c', 'top.c',
    '../libclient/confinement.c',
    c_args: '-DPFX_CLIENT_LINK_FLAG="@0@"'.format(client_link_flag),
    dependencies: common),
  dependencies: common)
