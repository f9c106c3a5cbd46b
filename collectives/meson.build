kernel_sources = files(
  'allreduce_lamport.cu', 'allreduce_nvls.cu', 'allreduce_rmsnorm.cu', 'element.cu', 'll.cu', 'moe.cu', 'selftest.cu',
  'transfer.cu',
)
kernels = static_library('onehop-kernels', cuda_object.process(kernel_sources, extra_args: '-DONEHOP_DIAGNOSTICS'),
                         pic: true)
