kernels = static_library('onehop-kernels', pic: true,
                         sources: cuda_object.process('allreduce.cu', 'element.cu', 'general.cu', 'moe.cu', 'multicast.cu',
                                                      'rmsnorm.cu', 'selftest.cu', 'transfer.cu',
                                                      extra_args: '-DONEHOP_DIAGNOSTICS'))
