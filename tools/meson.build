# The command finds the rest of an installation relative to itself, so that a prefix can be moved.
prefix_from_bindir = fs.is_absolute(get_option('bindir')) ? get_option('prefix') : '.'
foreach part : fs.is_absolute(get_option('bindir')) ? [] : get_option('bindir').split('/')
  prefix_from_bindir = part in ['', '.'] ? prefix_from_bindir : prefix_from_bindir / '..'
endforeach
sanitizer_flags = ''
foreach sanitizer : get_option('b_sanitize') == 'none' ? [] : get_option('b_sanitize').split(',')
  sanitizer_flags += '"-Xcompiler=-fsanitize=@0@", '.format(sanitizer)
endforeach

command_config = configuration_data()
command_config.set_quoted('PREFIX_FROM_BINDIR', prefix_from_bindir)
foreach dir : ['includedir', 'libdir', 'libexecdir']
  command_config.set_quoted(dir.to_upper(), get_option(dir))
endforeach
command_config.set_quoted('BUILD_NVCC', nvcc.full_path())
command_config.set10('HAS_SIMULATOR', get_option('simulator'))
command_config.set('SANITIZER_FLAGS', sanitizer_flags)
configure_file(output: 'build_config.h', configuration: command_config)
# Tells a command in the build tree that it is there, and where the headers are.
configure_file(input: 'command/source_root.txt.in', output: 'source_root.txt',
               configuration: {'SOURCE_ROOT': meson.project_source_root()})

onehop_command = executable('onehop',
  files(
    '../base/options/units.c',
    'command/arguments.c', 'command/bench.c', 'command/info.c', 'command/layout.c', 'command/main.c',
    'command/process.c', 'command/report.c', 'command/support.c', 'command/survey.c',
    'command/cc/cc.c', 'command/cc/nvcc_arguments.c', 'command/cc/toolkit.c', 'command/cc/workspace.c',
    'command/run/gpu_probe.c', 'command/run/job.c', 'command/run/job_environment.c', 'command/run/run.c',
    'command/run/simulator.c', 'command/run/supervisor.c', 'command/run/tagger.c',
  ),
  include_directories: project_includes, dependencies: [cuda_headers_dep, threads_dep, dl_dep], install: true)
meson.override_find_program('onehop', onehop_command)
install_headers('../packaging/nvcc/keep_ptx.h', subdir: 'onehop')
install_data('../packaging/nvcc/keep-counts', '../packaging/nvcc/keep_counts.h',
             install_dir: get_option('libexecdir') / 'onehop')
subdir('bench')
subdir('info')
subdir('report')
subdir('survey')
