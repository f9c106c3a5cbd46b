foreach class : get_option('b_sanitize') == 'none' ? ['Layers', 'DeviceHeader', 'Kernels'] : []
  test('project.' + class, python, args: [files('test_project.py'), class], env: python_test_env, suite: 'unit',
       depends: kernels, timeout: 300)
endforeach

# No sanitizer changes what these see.
if get_option('b_sanitize') == 'none'
  test('project.SystemCalls', python, args: [files('test_project.py'), 'SystemCalls'], env: python_test_env,
       depends: [kernels, api_program_tiles], suite: ['unit', 'extended'], timeout: 600)
  foreach topic, classes : {'manual': ['Code', 'Links'], 'footprint': ['Held', 'Counting']}
    foreach class : classes
      test(topic + '.' + class, python, args: [files('test_@0@.py'.format(topic)), class], env: python_test_env,
           suite: class == 'Held' ? ['unit', 'extended'] : 'unit', timeout: 300)
    endforeach
  endforeach
endif

test('layout.Version', python, args: [files('test_layout.py'), 'Version'], env: python_test_env, suite: 'unit')

if get_option('simulator')
  nvtx_recorder = []
  if fs.exists(cuda_include_dir / 'nvtx3/nvToolsExt.h')
    nvtx_recorder = shared_module('nvtx-recorder', 'nvtx_recorder.c', dependencies: [cuda_headers_dep, dl_dep])
  endif
  test('project.Nvtx', python, args: [files('test_project.py'), 'Nvtx'], env: python_test_env,
       depends: [onehop_command, ring_example, nvtx_recorder, sim_libraries], suite: 'tools')
endif
