failures_includes = ['-I' + meson.project_source_root() / 'tests/api', '-I' + meson.project_source_root() / 'tests/launch']
failures_programs = [
  executable('failures-stops', 'strike.c', cuda_test_object.process('stops.cu', extra_args: failures_includes),
             link_with: launch_support, dependencies: harness_dep, export_dynamic: true),
  executable('failures-scenes', cuda_test_object.process('scenes.cu', extra_args: failures_includes),
             dependencies: harness_dep, link_language: 'c'),
  executable('failures-waits', cuda_test_object.process('waits.cu', extra_args: failures_includes),
             dependencies: harness_dep, link_language: 'c')]

# One test for each class of each test_*.py.
failures_tests = {'report': ['Hangs', 'Living', 'Checksums', 'Files', 'Log'], 'waits': ['Slow', 'Suspended', 'Halves', 'Forked']}
if libibverbs_dep.found()
  failures_tests += {'report': failures_tests['report'] + ['Relays', 'Stragglers'], 'stops': ['Kill', 'Stop'],
                     'waits': failures_tests['waits'] + ['TwoNodes']}
endif
failures_env = python_test_env + {'PYTHONPATH': python_test_env['PYTHONPATH'] + ':' + meson.project_source_root() / 'tests/launch'}
foreach topic, classes : failures_tests
  foreach class : classes
    test(topic + '.' + class, python, args: [files('test_@0@.py'.format(topic)), class], env: failures_env,
         depends: [onehop_command, sim_libraries, failures_programs], suite: 'failures', timeout: 600,
         priority: class in ['Slow', 'Stop'] ? 1 : 0) # these two wait longest, so they start first
  endforeach
endforeach

# Only on a GPU do kernels go on spinning while their process is stopped.
foreach name, scene : {'suspended': ['suspended', 'sum'], 'forks': ['forks'], 'leaves_early': ['leaves_early', 'barrier']}
  test('waits.@0@.on-gpu'.format(name), onehop_command, args: ['run', '-n', '2', failures_programs[2], scene],
       env: {'ONEHOP_HEAP_SIZE': '16M', 'ONEHOP_TIMEOUT': name == 'suspended' ? '3s' : '30s', 'TEST_NEEDS_GPU': '1'}, kwargs: on_hardware)
endforeach
