primitives = executable('primitives',
  cuda_test_object.process('primitives.cu', extra_args: ['--extended-lambda', '-I' + meson.current_source_dir() / '../api']),
  dependencies: harness_dep, link_language: 'c')
benchmark('primitives', primitives, args: ['--threads', '2', '--needs-gpu'], suite: 'primitives', verbose: true)
launches = executable('launches', cuda_test_object.process('launches.cu', extra_args: '-I' + meson.project_source_root() / 'tests/api'),
           dependencies: harness_dep, link_language: 'c')
benchmark('launches', launches, args: ['--threads', '1', '--needs-gpu'], suite: 'primitives', verbose: true)
