inference_libraries = [profile, dependency('openblas')]
inference = declare_dependency(
  link_with: static_library('inference', 'inputs.c', 'model.c',
    custom_target(input: 'weights.safetensors', output: 'weights.h', kwargs: embed),
    dependencies: inference_libraries),
  dependencies: inference_libraries)
