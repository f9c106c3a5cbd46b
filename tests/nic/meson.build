if not libibverbs_dep.found()
  subdir_done()
endif

nic_test_flags = sim_test_flags + ['-Xcompiler=-idirafter,' + libibverbs_dep.get_variable(pkgconfig: 'includedir')]
nic_programs = {'count': executable('nic-count', 'count.c', dependencies: [dl_dep, verbs_headers])}
foreach name : ['calls', 'devx', 'transfers', 'rings', 'peers', 'timing', 'orderings']
  nic_programs += {name: executable('nic-' + name, cuda_test_object.process(name + '.cu', extra_args: nic_test_flags),
                                    dependencies: sim_test_dependencies, link_with: [sim_verbs, sim_mlx5],
                                    link_language: 'c')}
endforeach

nic_test_env = {'LD_LIBRARY_PATH': sim_library_dir + ':' + sim_library_dir / 'nic', 'LD_PRELOAD': sim_preload}
foreach name : ['calls', 'devx', 'transfers', 'rings', 'peers', 'timing']
  test('nic.' + name, nic_programs[name], env: nic_test_env, depends: sim_libraries, suite: 'nic', timeout: 300)
endforeach
foreach class, programs : {'Check': nic_programs['orderings'],
                           'Launch': [nic_programs['count'], nic_programs['rings'], nic_programs['peers'],
                                      nic_programs['timing']]}
  test('nic.' + class, python, args: [files('test_nic.py'), class], env: python_test_env,
       depends: [onehop_command, sim_libraries, programs], suite: 'nic', timeout: 300)
endforeach

# One boot of the guest for all its programs.
system_verbs = [cc.find_library('ibverbs', required: false), cc.find_library('mlx5', required: false)]
if system_verbs[0].found() and system_verbs[1].found()
  nic_system = executable('nic-system', cuda_test_object.process('system_nic.cu', extra_args: nic_test_flags),
                          dependencies: [sim_test_dependencies, system_verbs], link_language: 'c')
  test('soft-roce', find_program('../rigs/run-in-rxe-guest'), args: [files('soft-roce'), meson.project_build_root()],
       depends: [onehop_command, sim_libraries, nic_system, api_program_put_get, api_program_elements,
                 api_program_signals, api_program_atomics, api_program_neighbours],
       env: {'RXE_TIMEOUT': '850'}, suite: ['rxe', 'extended'], timeout: 900, priority: 1)
endif
