inference_libraries = [profile, dependency('openblas')]
inference = declare_dependency(
  link_with: [
    static_library('inference', 'inputs.c', 'model.c', 'rows.c', 'tensors.c',
      custom_target(input: 'weights.safetensors', output: 'weights.h', kwargs: embed),
      dependencies: inference_libraries),
    static_library('layers', 'layers.c', c_args: ['-O3', '-ffast-math'],
      dependencies: inference_libraries),
  ],
  dependencies: inference_libraries)
