base_sources = files('deadline.c', 'driver.c', 'error.c', 'fork.c', 'json.c', 'library.c', 'log.c', 'option_table.c',
                     'options.c', 'system.c', 'trace.c', 'units.c')
install_headers('health.h', 'journal.h', 'ptx.cuh', 'wait.cuh', subdir: 'onehop/base')
