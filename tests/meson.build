# One at a time, and last: each such test, even a skipped one, waits until all that run have ended.
on_hardware = {'suite': 'gpu', 'timeout': 120, 'is_parallel': false, 'priority': -1}

subdir('unit')
subdir('tools')
subdir('install')
if libibverbs_dep.found()
  subdir('network')
endif
subdir('api')
subdir('benchmarks')
subdir('project')
subdir('launch')
if get_option('simulator')
  subdir('failures')
endif
subdir('fuzz')
subdir('nvshmem')
if get_option('simulator')
  subdir('sim')
  subdir('check')
  subdir('model')
  subdir('nic')
endif

# The target `races` builds only what these need.
if get_option('b_sanitize') == 'thread' and get_option('simulator') and libibverbs_dep.found()
  race_depends = [onehop_command, sim_libraries, launch_programs[0], launch_programs[1], unit_programs['control'],
                  api_program_memory, api_program_soak, api_program_streams, api_program_teams, api_program_worlds,
                  failures_programs[1]]
  alias_target('races', race_depends)
  foreach class : ['PesAsThreads', 'NetworkThreads', 'Failures']
    test('races.' + class, python, args: [files('launch/test_races.py'), class], env: python_test_env, depends: race_depends,
         suite: 'races', timeout: 900)
  endforeach
endif
