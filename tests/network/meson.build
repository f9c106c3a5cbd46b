copying_verbs = shared_library('ibverbs', 'copying_verbs.c', soversion: 1, dependencies: [verbs_headers, cudart_dep, threads_dep])
copying_verbs_env = environment({'ONEHOP_NVLINK': 'off', 'ONEHOP_NET': 'proxy'})
copying_verbs_env.prepend('LD_LIBRARY_PATH', meson.current_build_dir())

wqe_test = executable('network-wqe', cuda_test_object.process('wqe.cu'), 'wqe_reference.c', link_language: 'c',
                      dependencies: [verbs_headers, onehop_internals_dep])
test('wqe.on-gpu', wqe_test, args: '--needs-gpu', kwargs: on_hardware)
if get_option('simulator')
  test('wqe', onehop_command, args: ['run', '--sim', wqe_test], depends: sim_libraries, suite: 'network')
endif

if get_option('b_sanitize') == 'none' # it runs none of the library
  test('devx_fields.Fields', python, args: [files('test_devx_fields.py'), 'Fields'], env: python_test_env, suite: 'unit',
       timeout: 300)
endif
