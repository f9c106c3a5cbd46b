# Of the library it takes only the control plane, so it needs no kernels.
executable('onehop-survey', files('crew.c', 'document.c', 'main.c', 'program.c', 'steps.c'),
  dependencies: onehop_internals_dep, install: true, install_dir: get_option('libexecdir') / 'onehop',
  install_rpath: cuda_lib_dir)
