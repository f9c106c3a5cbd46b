# The stand-ins for libibverbs and libmlx5. The first holds the whole NIC; the second is a layer over it. They have a
# folder of their own, so that a run can leave them off the library path.
summary('software NIC', libibverbs_dep.found(), section: 'Features', bool_yn: true)
if not libibverbs_dep.found()
  subdir_done()
endif

sim_verbs = shared_library('ibverbs', '../base/support.c', 'address.c', 'completions.c', 'connect.c', 'decode.c',
  'device.c', 'domains.c', 'doorbells.c', 'keys.c', 'post.c', 'progress.c', 'queues.c', 'requester.c', 'responder.c',
  'wire.c', 'devx/commands.c', 'devx/queues.c', 'devx/resources.c',
  soversion: 1, c_args: sim_c_args, include_directories: sim_private_includes, dependencies: [threads_dep, verbs_headers],
  link_with: sim_driver, link_depends: 'verbs.map',
  link_args: sim_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'verbs.map'],
  install: true, install_dir: sim_install_dir / 'nic', install_rpath: '$ORIGIN/..')

sim_mlx5 = shared_library('mlx5', 'mlx5.c',
  soversion: 1, include_directories: sim_private_includes, dependencies: verbs_headers,
  link_with: sim_verbs, link_depends: 'mlx5.map',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'mlx5.map'],
  install: true, install_dir: sim_install_dir / 'nic', install_rpath: '$ORIGIN')

sim_libraries += [sim_verbs, sim_mlx5]
