onehop_info = executable('onehop-info',
  files('gather.c', 'main.c', 'network.c', 'print_json.c', 'print_text.c', 'system.c', 'transports.c'),
  dependencies: [onehop_internals_dep, verbs_headers], link_with: kernels, install: true,
  install_dir: get_option('libexecdir') / 'onehop',
  install_rpath: cuda_lib_dir)
