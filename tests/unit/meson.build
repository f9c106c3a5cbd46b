unit_programs = {}
foreach name : ['allocator', 'connection', 'consensus', 'control', 'listener', 'options', 'record_signal', 'units']
  unit_programs += {name: executable('unit-' + name, name + '.c', dependencies: onehop_internals_dep)}
  test(name, unit_programs[name], suite: 'unit', timeout: 120)
endforeach
if get_option('simulator')
  test('host_threads', executable('unit-host-threads', 'host_threads.c', '../../sim/check/hosts.c',
                                  include_directories: sim_private_includes,
                                  dependencies: [onehop_internals_dep, cuda_headers_dep]), suite: 'unit')
endif
