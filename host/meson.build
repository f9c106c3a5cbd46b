host_sources = files('abort.c', 'about.c', 'blocks.c', 'collective.c', 'element.c', 'gpu.c', 'gpu_query.c', 'heap.c',
                     'incident.c', 'init.c', 'join.c', 'ledger.c', 'memory.c', 'monitor.c', 'multicast.c',
                     'network_buffers.c', 'network_setup.c', 'network_watch.c', 'nvml.c', 'placement.c', 'resident.c',
                     'rmsnorm.c', 'scratch.c', 'selftest.c', 'split.c', 'team.c', 'topology.c', 'transfer.c', 'window.c')
host_sources += files('attach.c', 'decoy.c', 'network_annex.c')
host_sources += files('crowd.c', 'order.c', 'sequence.c')
host_sources += files('moe.c', 'moe_calls.c', 'moe_incident.c', 'moe_scratch.c')
host_sources += files('record.c', 'record_signal.c', 'recorder.c', 'shrink.c', 'straggler.c', 'long_wait.c')
library_deps = [cudart_dep, threads_dep, dl_dep]

# Everything but the kernels. `onehop info` and the unit tests link it, to reach what the library does not export.
onehop_internals = static_library('onehop-internals', base_sources, bootstrap_sources, ibgda_sources, host_sources,
  pic: true, include_directories: project_includes, dependencies: [library_deps, optional_headers], gnu_symbol_visibility: 'hidden')
onehop_internals_dep = declare_dependency(link_with: onehop_internals, include_directories: project_includes,
                                          dependencies: library_deps)

libonehop = shared_library('onehop', link_whole: [onehop_internals, kernels], dependencies: library_deps,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', link_depends: 'exports.map',
  version: meson.project_version(), soversion: 0, install: true, install_rpath: cuda_lib_dir)
onehop_dep = declare_dependency(link_with: libonehop, include_directories: project_includes, dependencies: cudart_dep)
