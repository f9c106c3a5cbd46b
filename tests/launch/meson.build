launch_support = static_library('launch-support', 'meet.c', 'observe.c', cuda_test_object.process('exercise.cu'),
                                dependencies: harness_dep)
launch_programs = [executable('launch-pe', 'pe.c', link_with: launch_support, dependencies: harness_dep),
                   executable('launch-failed-calls', 'failed_calls.c', link_with: launch_support,
                              dependencies: harness_dep)]
mpi_dep = dependency('ompi-c', method: 'pkg-config', required: false, include_type: 'system')
if mpi_dep.found()
  launch_programs += executable('launch-mpi-pe', 'mpi_pe.c', link_with: launch_support,
                                dependencies: [harness_dep, mpi_dep])
endif

# One test for each class of each test_*.py.
launch_tests = {'info': ['Report', 'Topology'], 'launchers': ['Environment']}
launch_depends = [onehop_command, onehop_info, launch_programs]
if get_option('simulator')
  launch_tests = {'info': launch_tests['info'] + ['Simulated'],
                  'launchers': launch_tests['launchers'] + ['Mpirun', 'Slurm'],
                  'start': ['Ways', 'FirstCause', 'Scale', 'Departure'],
                  'sockets': ['Listener', 'OtherUser', 'Namespaces'],
                  'strangers': ['Strangers'],
                  'failed_calls': ['OneNode'],
                  'machines': ['Identity', 'Nodes', 'Cliques', 'Cgroups', 'Links', 'Placement']}
  launch_depends += [sim_libraries, api_program_family, api_program_attach]
  if libibverbs_dep.found()
    launch_tests += {'network': ['Modes', 'Ports', 'DeadLinks', 'SeparateRails', 'LostNvlink', 'Info'], 'launchers': launch_tests['launchers'] + ['SlurmNetwork']}
    launch_tests += {'failed_calls': launch_tests['failed_calls'] + ['Fabric', 'Network', 'NamedModes']}
    launch_depends += network_programs
    launch_depends += shared_module('mlx5-without-devx', objects: sim_mlx5.extract_all_objects(recursive: false),
                                    link_with: sim_verbs, link_depends: 'without_devx.map',
                                    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'without_devx.map')
  endif
endif
more_launch_suites = {'Slurm': ['slurm', 'extended'], 'SlurmNetwork': ['slurm', 'extended'], 'Scale': ['extended']}
foreach topic, classes : launch_tests
  foreach class : classes
    suites = ['launch'] + more_launch_suites.get(class, [])
    test(topic + '.' + class, python, args: [files('test_@0@.py'.format(topic)), class], env: python_test_env,
         depends: launch_depends, suite: suites, timeout: 300, is_parallel: class != 'Scale',
         priority: class == 'Scale' ? 2 : 0)
  endforeach
endforeach
