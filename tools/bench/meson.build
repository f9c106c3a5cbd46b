libdir_from_libexec = '$ORIGIN/..'
foreach part : get_option('libexecdir').split('/')
  libdir_from_libexec = libdir_from_libexec / '..'
endforeach

# A library, so that a test can link the same code to take the simulator for a GPU.
bench_parts = static_library('bench-parts',
  files('allreduce.c', 'dtypes.c', 'exchange.c', 'exchange_output.c', 'fit.c', 'json.c', 'measure.c', 'moe.c',
        'nccl_peer.c', 'output.c', 'overlap.c', 'pe.c', 'presets.c', 'progress.c', 'routes.c', 'row.c', 'settings.c',
        'sweep_table.c', 'usage.c',
        '../../base/error.c', '../../base/library.c', '../../base/log.c', '../../base/option_table.c',
        '../../base/deadline.c', '../../base/fork.c', '../../base/options.c',
        '../../base/system.c', '../../base/units.c'),
  cuda_object.process('baseline.cu', 'compute.cu', 'exchange_kernels.cu', 'moe_baseline.cu', 'moe_reference.cu',
                      'reference.cu', 'ring.cu'),
  dependencies: onehop_dep.partial_dependency(compile_args: true, includes: true))
bench_dep = declare_dependency(sources: files('main.c'), link_with: bench_parts,
                               dependencies: [onehop_dep, threads_dep, dl_dep, m_dep])

onehop_bench = executable('onehop-bench', dependencies: bench_dep,
  install: true, install_dir: get_option('libexecdir') / 'onehop',
  install_rpath: ':'.join([libdir_from_libexec / get_option('libdir'), cuda_lib_dir]))
