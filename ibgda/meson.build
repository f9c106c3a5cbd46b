ibgda_sources = files('cq.c', 'proxy/decode.c', 'verbs.c')
if libibverbs_dep.found()
  ibgda_sources += files('arena.c', 'mlx5_qps.c', 'proxy/masked.c', 'nic.c', 'proxy/proxy.c', 'qp_set.c', 'mr.c',
                         'devx/command.c', 'devx/connect.c', 'devx/create.c', 'ping.c')
endif
install_subdir('gpu', install_dir: get_option('includedir') / 'onehop/ibgda')
