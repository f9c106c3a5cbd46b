mock_driver = shared_library('cuda', 'mock_driver.c', soversion: 1, dependencies: cuda_headers_dep)
subdir('nccl')
bench_as_gpu = executable('bench-as-gpu', 'as_gpu.c', dependencies: bench_dep,
                          link_args: ['-Wl,--wrap=dlsym', '-Wl,--wrap=cudaMemcpyAsync'])
fake_peer = shared_module('fake-peer', cuda_test_object.process('fake_peer.cu', 'fake_moe_peer.cu'),
                          dependencies: [cudart_dep, dl_dep])

python = find_program('python3')
python_test_env = {'TEST_BUILD_DIR': meson.project_build_root(), 'TEST_NVCC': nvcc.full_path(),
                   'PYTHONPATH': meson.current_source_dir(), 'PYTHONDONTWRITEBYTECODE': '1'}

# One test for each class of each test_*.py.
tools_tests = {'run': ['Usage', 'Environment', 'Failure', 'Tagging', 'Signals', 'Leftovers'], 'scripts': []}
if get_option('b_sanitize') == 'none' # these run only Python and the shell
  tools_tests += {'scripts': ['GpuCheck', 'TestAndBench', 'Installing'],
                  'packages': ['ComingAndGoing', 'WithoutNic'], 'report_input': ['Size', 'Damage', 'Saved'],
                  'report_bench': ['Verdicts', 'Plots'] + (get_option('simulator') ? ['FreshRuns'] : [])}
endif
if get_option('simulator')
  tools_tests += {'run': tools_tests['run'] + ['Simulator'],
                  'scripts': tools_tests['scripts'] + ['GpuCheckOnSimulator'],
                  'bench': ['Dispatch'],
                  'bench_results': ['Results'],
                  'bench_calls': libibverbs_dep.found() ? ['OneNode', 'TwoNodes'] : ['OneNode'],
                  'survey': libibverbs_dep.found() ? ['Modes', 'Faults'] : [],
                  'bench_collectives': ['Collectives', 'Floors', 'NcclFlags'],
                  'bench_moe': ['OneNode'],
                  'bench_suite': ['Flags', 'AsOnGpus', 'BesideNccl'],
                  'peers': ['Interface'],
                  'peers_moe': ['Interface'],
                  'cc': ['Linking', 'Relocatable', 'Counts', 'Architectures', 'Driver', 'Faults']}
  if get_option('b_sanitize') == 'none' # these would only run the same host code for longer
    tools_tests += {'bench_moe': ['OneNode', 'Targets', 'Checked'] + (libibverbs_dep.found() ? ['TwoNodes'] : []),
                    'peers': ['Interface', 'Script', 'Fetching', 'Real'], 'peers_moe': ['Interface', 'Real']}
  endif
endif
extended_tools_tests = ['cc.Counts', 'packages.ComingAndGoing', 'bench_moe.Targets', 'bench_moe.TwoNodes', 'peers.Real']
extended_tools_tests += ['bench_moe.Checked', 'peers_moe.Real', 'peers.Fetching', 'bench_collectives.Floors']
extended_tools_tests += ['survey.Faults']
foreach topic, classes : tools_tests
  foreach class : classes
    test(topic + '.' + class, python, args: [files('test_@0@.py'.format(topic)), class], env: python_test_env,
         depends: [onehop_command, mock_driver, mock_nccl, bench_as_gpu, fake_peer], timeout: 300,
         suite: topic + '.' + class in extended_tools_tests ? ['tools', 'extended'] : 'tools')
  endforeach
endforeach
