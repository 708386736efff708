daemon_main = files('main.c')

multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: true).stdout().strip()
bpf_program = custom_target('sampler.bpf.o',
  input: 'sampler/program.bpf.c', output: 'sampler.bpf.o', depend_files: 'sampler/program.h',
  command: [clang, '-O2', '-g', '-target', 'bpf', '-I', meson.project_source_root(),
            '-idirafter', '/usr/include' / multiarch, '-c', '@INPUT@', '-o', '@OUTPUT@'])

daemon_libraries = [store, dependency('libuv'), dependency('libbpf'),
                    dependency('libperf', include_type: 'system')]
daemon = declare_dependency(
  link_with: static_library('daemon',
    'connection.c', 'debug_files.c', 'family.c', 'import.c', 'inspector.c', 'intake.c', 'log.c',
    'mappings.c', 'pacing.c', 'process.c', 'queries.c', 'recorder.c', 'server.c', 'session.c',
    'steering.c', 'units.c', 'workers.c',
    'sampler/bpf.c', 'sampler/changes.c', 'sampler/ring.c', 'sampler/sampler.c',
    'tuner/agent.c', 'tuner/builds.c', 'tuner/bursts.c', 'tuner/cache.c', 'tuner/code.c',
    'tuner/contest.c', 'tuner/counters.c', 'tuner/forced.c', 'tuner/hotspots.c', 'tuner/loader.c',
    'tuner/member.c', 'tuner/pool.c', 'tuner/rescue.c', 'tuner/trial.c', 'tuner/tuner.c',
    custom_target(input: bpf_program, output: 'bpf_program.h', kwargs: embed),
    dependencies: daemon_libraries),
  dependencies: daemon_libraries)
