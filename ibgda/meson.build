ibgda_sources = files('completions.c', 'request.c', 'verbs.c')
if libibverbs_dep.found()
  ibgda_sources += files('arena.c', 'direct.c', 'masked.c', 'nic.c', 'proxy.c', 'queues.c', 'region.c')
endif
install_headers('format.h', 'queue.h', 'ring.cuh', 'staging.cuh', 'wqe.cuh', subdir: 'onehop/ibgda')
