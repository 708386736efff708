protoc = find_program('protoc-c')
messages = {}
foreach name : ['protocol', 'job']
  messages += {name: custom_target(name + '.pb-c',
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    depend_files: 'protocol.proto',
    command: [protoc, '-I', meson.project_source_root(), '--c_out', meson.project_build_root(),
              meson.current_source_dir() / name + '.proto'])}
endforeach

# All that libprofixclient shares with the other programs.
wire_sources = [files('socket.c', 'wire.c'), messages['protocol']]

protobuf = dependency('libprotobuf-c')
proto = declare_dependency(
  link_with: static_library('proto', wire_sources, messages['job'],
    include_directories: root, dependencies: protobuf),
  sources: [messages['protocol'][1], messages['job'][1]],
  include_directories: root,
  dependencies: protobuf)
