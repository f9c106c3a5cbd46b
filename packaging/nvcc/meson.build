# Finds the CUDA toolkit and defines `cuda_object`, `cuda_counted_test_object` and `cuda_test_object`, which each
# compile one .cu file. Meson's own CUDA language is not used: before 1.12 it misses edits to included headers, and it
# cannot keep a unit's PTX and register counts for the simulator.
fs = import('fs')
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', meson.project_source_root() / '.deps/cuda/bin/nvcc',
                    required: false)
if not nvcc.found()
  error('nvcc was not found. Put the bin folder of a CUDA toolkit on PATH, or run scripts/test, which installs one.')
endif
cuda_version = run_command(nvcc, '--version', check: true).stdout().split('release ')[-1].split(',')[0]
if cuda_version.version_compare('<12.8')
  error('@0@ is from CUDA @1@, and onehop needs CUDA 12.8 or later. Put the bin folder of a newer one first on PATH.'
        .format(nvcc.full_path(), cuda_version))
endif
cuda_major = cuda_version.split('.')[0].to_int()

# nvcc may be a link or a wrapper, so ask it where its toolkit is.
cuda_root = ''
foreach line : run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr().split('\n')
  if line.startswith('#$ TOP=')
    cuda_root = line.split('=')[1].strip()
  endif
endforeach
cuda_include_dir = ''
cuda_lib_dir = ''
foreach root : [cuda_root, cuda_root / 'targets/x86_64-linux', cuda_root / 'targets/sbsa-linux']
  foreach lib : ['lib64', 'lib']
    if cuda_lib_dir == '' and fs.exists(root / 'include/cuda.h') and fs.exists(root / lib / 'libcudart.so')
      cuda_include_dir = root / 'include'
      cuda_lib_dir = root / lib
    endif
  endforeach
endforeach
if cuda_lib_dir == ''
  error('The CUDA toolkit at @0@ lacks cuda.h or libcudart.so. Install its runtime development files.'.format(cuda_root))
endif
cuda_headers_dep = declare_dependency(compile_args: ['-isystem', cuda_include_dir],
                                      include_directories: include_directories('.'))
cudart_dep = declare_dependency(dependencies: [cuda_headers_dep, cc.find_library('cudart', dirs: cuda_lib_dir)])

present_archs = []
nvidia_smi = find_program('nvidia-smi', required: false)
if nvidia_smi.found()
  present = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
  foreach capability : present.returncode() == 0 ? present.stdout().split() : []
    arch = 'sm_' + capability.replace('.', '')
    if arch not in present_archs
      present_archs += arch
    endif
  endforeach
endif
cuda_archs = get_option('gpu_arch')
if cuda_archs == ['auto']
  cuda_archs = present_archs.length() > 0 ? present_archs : ['sm_90']
endif
summary({'nvcc': nvcc.full_path(), 'version': cuda_version, 'architectures': cuda_archs},
        section: 'CUDA', list_sep: ', ')
add_project_arguments('-DONEHOP_BUILD_ARCHS="@0@"'.format(','.join(cuda_archs)), language: 'c')

nvcc_flags = ['-std=c++17', '-O2', '-lineinfo', '-I' + meson.current_source_dir(),
              '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
              '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-Wall,-Wextra']
if get_option('werror')
  nvcc_flags += ['--Werror=all-warnings', '-Xcompiler=-Werror']
endif
if get_option('b_sanitize') != 'none'
  foreach sanitizer : get_option('b_sanitize').split(',')
    nvcc_flags += '-Xcompiler=-fsanitize=' + sanitizer
  endforeach
endif
# The simulator reads only PTX. On a GPU, the driver compiles it when the program loads.
ptx_only_flags = nvcc_flags + '-gencode=arch=@0@,code=@0@'.format(cuda_archs[0].replace('sm_', 'compute_'))
foreach arch : cuda_archs
  virtual = arch.replace('sm_', 'compute_')
  nvcc_flags += '-gencode=arch=@0@,code=[@1@,@0@]'.format(virtual, arch)
endforeach

kept_ptx = cuda_archs.length() == 1 ? '.ptx' : '.' + cuda_archs[0].replace('sm_', 'compute_') + '.ptx'
object_flags = ['--keep', '--keep-dir=@BUILD_DIR@', '-include', meson.current_source_dir() / 'keep_ptx.h', '@EXTRA_ARGS@',
                '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
cuda_object = generator(find_program('keep-counts'), output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d',
  arguments: ['--compile', '@OUTPUT@', nvcc.full_path()] + nvcc_flags +
             ['-DKEPT_PTX_PATH="@BUILD_DIR@/@BASENAME@' + kept_ptx + '"'] + object_flags)
if get_option('device_code') != ''
  cuda_object = generator(find_program('reuse-device-code'), output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d',
    arguments: [get_option('device_code'), '@OUTPUT@', '@DEPFILE@', nvcc.full_path()] + nvcc_flags +
               ['--keep', '--keep-dir=@BUILD_DIR@', '@EXTRA_ARGS@', '-c', '@INPUT@'])
endif
ptx_only_flags += ['-DKEPT_PTX_PATH="@BUILD_DIR@/@BASENAME@.ptx"'] + object_flags

# For tests and examples. Machine code takes a quarter of their compile time, so without a GPU only the counted ones get
# it: those whose real use of registers must be checked.
cuda_counted_test_object = cuda_object
if get_option('test_objects') != ''
  cuda_test_object = generator(find_program('ln'), output: '@BASENAME@.cu.o',
                               arguments: ['-sf', get_option('test_objects') / '@OUTPUT@', '@OUTPUT@'])
  cuda_counted_test_object = cuda_test_object
elif get_option('test_machine_code').disable_auto_if(present_archs.length() == 0).allowed()
  cuda_test_object = cuda_object
else
  cuda_test_object = generator(nvcc, output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d', arguments: ptx_only_flags)
endif
