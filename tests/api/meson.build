harness = static_library('harness', 'harness.c', dependencies: [onehop_dep, threads_dep, dl_dep])
harness_dep = declare_dependency(link_with: harness, include_directories: '.',
                                 dependencies: [onehop_dep, threads_dep, dl_dep, m_dep])

# Each folder adds entries: 'source' (a .cu or .c file), and lists of runs. A run is the number of PEs, then any more
# arguments for the program, such as the names of cases.
#   processes, threads            on the simulator; an entry's 'nodes' and 'env' apply to these
#   checked                       the same as processes, but under --check, once with each of check_seeds
#   gpu_processes, gpu_threads    on hardware. Processes take turns on a single GPU, so keep those short.
#   network                       processes on two simulated nodes, in each network mode or in the entry's 'modes'
#   network_checked               the same under --check, with another of check_seeds for each mode
#   gpu_network                   threads on hardware, whose proxy posts to tests/network/copying_verbs.c
# Runs with a later seed are also in the suite extended. So are runs in a later mode, but for the plain runs of network/.
# The 'processes' of an entry with 'is_large' are in the suite extended too.
# An entry that links a source in a second way names its 'program'.
api_programs = []
check_seeds = get_option('b_sanitize') == 'none' ? ['1', '2', '3'] : ['1'] # more would run the same host code
network_programs = []
network_kinds = libibverbs_dep.found() ? ['network', 'network_checked', 'gpu_network'] : []
subdir('collectives')
subdir('device')
subdir('host')
subdir('moe')
subdir('network')

foreach entry : api_programs
  source = meson.current_source_dir() / entry['source']
  stem = entry.get('program', fs.stem(entry['source']))
  name = entry.get('name', stem)
  variable = 'api_program_' + stem
  if not is_variable(variable)
    if source.endswith('.cu')
      source = cuda_test_object.process(source, extra_args: '-I' + meson.current_source_dir())
    endif
    set_variable(variable, executable('api-' + stem, source,
                                      dependencies: [entry.get('dependencies', []), harness_dep], link_language: 'c'))
  endif
  program = get_variable(variable)
  network_programs += entry.has_key('network') ? [program] : []
  foreach kind : ['processes', 'threads', 'checked', 'gpu_processes', 'gpu_threads'] + network_kinds
    on_gpu = kind.startswith('gpu_')
    foreach run : on_gpu or get_option('simulator') ? entry.get(kind, []) : []
      words = '@0@'.format(run).split()
      extra = []
      foreach i : range(1, words.length())
        extra += words[i]
      endforeach
      nodes = entry.get('nodes', kind in network_kinds ? 2 : 1)
      nodes = on_gpu ? 1 : nodes
      as_threads = kind.endswith('threads') or kind == 'gpu_network'
      launch = as_threads ? [] : ['-n', words[0], '--nodes', nodes.to_string(), '--grace', '2s']
      arguments = (as_threads ? ['--threads', words[0]] : []) + (on_gpu ? ['--needs-gpu'] : []) + extra
      label = '.'.join([name, words[0] + '-' + kind.replace('_', '-')] + (extra.length() > 0 ? [extra[0].strip('-')] : []))
      if kind == 'gpu_threads'
        test(label, program, args: arguments, kwargs: on_hardware)
      elif kind == 'gpu_network'
        test(label, program, args: arguments, env: copying_verbs_env, depends: copying_verbs, kwargs: on_hardware)
      elif kind in network_kinds
        # To kernels, ibgda and ibgda-cpu differ only in the doorbell, so outside network/ these two take turns.
        host_rings = kind == 'network' ? ['ibgda-cpu'] : ['ibgda']
        host_rings = entry['source'].startswith('network/') ? ['ibgda', 'ibgda-cpu'] : host_rings
        modes = entry.get('modes', ['ibgda-gpu'] + host_rings + ['proxy'])
        # Such runs test device code, which all modes share. Under sanitizers they would only repeat the host code.
        is_for_kernels = kind != 'network' or entry['source'].startswith('device/')
        foreach i : range(is_for_kernels and get_option('b_sanitize') != 'none' ? 0 : modes.length())
          seed = kind == 'network' ? i : modes.length() + i
          is_repeat = i > 0 and (is_for_kernels or not entry['source'].startswith('network/'))
          how = kind == 'network' ? '--sim' : ['--check', '--seed', check_seeds[i % check_seeds.length()]]
          test(label + '.' + modes[i], onehop_command, args: ['run', how, launch, program, arguments],
               env: entry.get('env', {}) + {'ONEHOP_NET': modes[i], 'TEST_SEED': seed.to_string()}, depends: sim_libraries,
               suite: is_repeat ? ['modes', 'extended'] : 'network', timeout: 600)
        endforeach
      elif on_gpu
        test(label, onehop_command, args: ['run', launch, program, arguments], kwargs: on_hardware)
      elif kind == 'checked'
        foreach seed : check_seeds
          test(label + '.seed-' + seed, onehop_command, args: ['run', '--check', '--seed', seed, launch, program, arguments],
               env: entry.get('env', {}), depends: sim_libraries, timeout: 600,
               suite: seed == check_seeds[0] ? 'check' : ['check', 'extended'])
        endforeach
      else
        test(label, onehop_command, args: ['run', '--sim', launch, program, arguments], env: entry.get('env', {}),
             depends: sim_libraries, suite: entry.get('is_large', false) ? ['api', 'extended'] : 'api', timeout: 600)
      endif
    endforeach
  endforeach
endforeach
