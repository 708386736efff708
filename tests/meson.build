cmocka = dependency('cmocka')

unit_tests = {
  'budget': [common],
  'flow': [worker],
  'hotspots': [daemon],
  'machine_code': [worker],
  'model': [inference],
  'options': [ctl],
  'sandbox': [worker],
  'store': [store],
  'structure': [profile],
  'trial': [daemon],
  'wire': [common],
}
foreach name, dependencies : unit_tests
  test(name, executable('test_' + name, 'unit/test_' + name + '.c',
    dependencies: [cmocka, dependencies], build_by_default: false),
    workdir: meson.current_source_dir() / 'unit')
endforeach

test('patch', executable('test_patch', 'unit/test_patch.c', libclient_build['sources'],
  dependencies: [cmocka, libclient_build['dependencies']], include_directories: root,
  build_by_default: false), env: {'PROFIX_DISABLE': '1'})
