# The build with sanitizers leaves out what would only run a compiler, or the same host code, again.
is_plain_build = get_option('b_sanitize') == 'none'
nvshmem_programs = {'jacobi': jacobi_example}
foreach name, source : {'semantics': 'semantics.cu', 'lives': 'lives.cu', 'p2p': '../../tools/bench/nvshmem_p2p.cu'}
  object = cuda_test_object.process(source, extra_args: nvshmem_nvcc_args)
  nvshmem_programs += {name: executable('nvshmem-' + name, object, dependencies: [nvshmem_dep, dl_dep], link_language: 'c')}
endforeach
names_table = custom_target('names', output: 'names.inc', command: [find_program('generate_names.py'), '@OUTPUT@'])
if is_plain_build
  # A generator's `depends` is what makes the table come first.
  after_names = generator(nvcc, output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d', depends: names_table,
                          arguments: ptx_only_flags)
  object = after_names.process('names.cu', extra_args: nvshmem_nvcc_args + [
    '-I' + meson.current_build_dir(), '-Xcompiler=-O0', '-Xptxas=-O0'])
  nvshmem_programs += {'own_buffer': executable('nvshmem-own_buffer', cuda_test_object.process('own_buffer.cu', extra_args: nvshmem_nvcc_args),
                                                dependencies: [nvshmem_dep, dl_dep], link_language: 'c')}
  nvshmem_programs += {'names': executable('nvshmem-names', object, dependencies: [nvshmem_dep, m_dep], link_language: 'c')}
endif
# The class Building compiles it with `onehop cc`. This gives clang-tidy its flags.
static_library('nvshmem-parts', 'parts/main.c', dependencies: nvshmem_dep, build_by_default: false)
if nvrtc.found() and fs.exists(cuda_include_dir / 'nvrtc.h')
  nvshmem_programs += {'modules': executable('nvshmem-modules', 'modules.c', dependencies: [nvshmem_dep, nvrtc, dl_dep],
                                             c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()))}
endif

# The program, how it is run, and its arguments.
nvshmem_runs = {
  'names.one-node': ['names', ['--sim', '-n', '3'], []],
  'semantics.one-node': ['semantics', ['--sim', '-n', '5'], []],
  'semantics.checked': ['semantics', ['--check', '--seed', '1', '-n', '3'], ['crowds', 'barriers']],
  'jacobi.one-node': ['jacobi', ['--sim', '-n', '4'], []],
  'jacobi.converges': ['jacobi', ['--check', '--seed', '2', '-n', '3'], ['4', '9', '1000']],
  'modules': ['modules', ['--sim', '-n', '2'], []],
}
nvshmem_classes = is_plain_build ? ['Headers', 'RealHeaders'] : []
nvshmem_depends = [onehop_command, libonehop_nvshmem, names_table, nvshmem_programs['lives'], nvshmem_programs['p2p'], sim_libraries]
if get_option('simulator')
  nvshmem_classes += ['Starting', 'Ending', 'Variables', 'Benchmark'] + (is_plain_build ? ['Building'] : [])
  if libibverbs_dep.found()
    nvshmem_classes += ['NetworkVariables'] + (is_plain_build ? ['HostMemory'] : [])
    nvshmem_runs += {
      'names.two-nodes': ['names', ['--sim', '-n', '4', '--nodes', '2'], []],
      'semantics.two-nodes': ['semantics', ['--sim', '-n', '4', '--nodes', '2'], []],
      'semantics.two-nodes-checked': ['semantics', ['--check', '--seed', '3', '-n', '2', '--nodes', '2'], ['crowds', 'barriers']],
      'own_buffer.two-nodes': ['own_buffer', ['--sim', '-n', '4', '--nodes', '2'], []],
      'jacobi.two-nodes': ['jacobi', ['--sim', '-n', '4', '--nodes', '2'], []],
    }
    # Writes complete late, so a call that misses a queue pair is sure to be caught.
    test('nvshmem.semantics.queues-checked', onehop_command, depends: sim_libraries, suite: 'nvshmem', timeout: 600,
         args: ['run', '--check', '--seed', '4', '-n', '3', '--nodes', '2', nvshmem_programs['semantics'], 'queues'],
         env: {'NVSHMEM_SYMMETRIC_SIZE': '64M', 'NVSHMEM_IBGDA_NUM_RC_PER_PE': '4', 'GPUSIM_NIC_REPEAT_MS': '30'})
  endif
  if mpi_dep.found()
    nvshmem_classes += 'Mpi'
    nvshmem_depends += executable('nvshmem-mpi', 'mpi_program.c', dependencies: [nvshmem_dep, mpi_dep])
  endif
  test('nvshmem.team_speed', onehop_command, depends: sim_libraries, suite: 'nvshmem', timeout: 600,
       args: ['run', '--sim', '-n', '3', executable('nvshmem-team_speed', 'team_speed.c', dependencies: [nvshmem_dep, dl_dep])])
  foreach name, run : nvshmem_runs
    if run[0] in nvshmem_programs
      test('nvshmem.' + name, onehop_command, args: ['run', run[1], nvshmem_programs[run[0]], run[2]],
           env: {'NVSHMEM_SYMMETRIC_SIZE': '64M'}, depends: sim_libraries, suite: 'nvshmem', timeout: 600)
    endif
  endforeach
endif
foreach class : nvshmem_classes
  test('nvshmem.' + class, python, args: [files('test_nvshmem.py'), class], env: python_test_env,
       depends: nvshmem_depends, suite: class == 'Building' ? ['nvshmem', 'extended'] : 'nvshmem', timeout: 600)
endforeach
test('nvshmem.semantics.on-gpu', onehop_command, args: ['run', '-n', '2', '--grace', '2s', nvshmem_programs['semantics']],
     env: {'NVSHMEM_SYMMETRIC_SIZE': '64M', 'TEST_NEEDS_GPU': '1'}, kwargs: on_hardware)
