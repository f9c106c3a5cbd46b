host_sources = files(
  'init.c', 'selftest.c', 'shrink.c', 'version.c',
  'failure/abort.c', 'failure/describe.c', 'failure/describe_moe.c', 'failure/long_wait.c', 'failure/monitor.c',
  'failure/record.c', 'failure/record_signal.c', 'failure/recorder.c', 'failure/straggler.c',
  'failure/describe_sendrecv.c', 'stream/sendrecv.c', 'team/pairs.c',
  'heap/allocator.c', 'heap/attach.c', 'heap/blocks.c', 'heap/decoy.c', 'heap/domains.c', 'heap/heap.c',
  'heap/memory.c', 'heap/sharing.c', 'heap/window.c',
  'moe/calls.c', 'moe/object.c', 'moe/scratch.c',
  'net/attach.c', 'net/buffers.c', 'net/rails.c', 'net/setup.c', 'net/watch.c',
  'stream/admission.c', 'stream/buffers.c', 'stream/collective.c', 'stream/element.c', 'stream/order.c',
  'stream/resident.c',
  'stream/rmsnorm.c', 'stream/select.c', 'stream/sequence.c', 'stream/transfer.c',
  'stream/uneven.c',
  'team/join.c', 'team/multicast.c', 'team/rail_scratch.c', 'team/rails.c', 'team/scratch.c',
  'team/split.c', 'team/team.c',
  'topology/gpu.c', 'topology/gpu_query.c', 'topology/nvml.c', 'topology/placement.c', 'topology/topology.c',
)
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
