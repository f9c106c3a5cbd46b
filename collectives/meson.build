kernel_sources = files(
  'element.cu', 'moe.cu', 'selftest.cu', 'sendrecv.cu', 'transfer.cu',
  'bulk/bulk.cu',
  'll/ll.cu',
  'lamport/lamport.cu', 'lamport/lamport_one_shot.cu', 'lamport/lamport_reduce_scatter.cu',
  'lamport/lamport_two_shot.cu', 'lamport/lamport_fp8.cu',
  'norm/norm_bulk.cu', 'norm/norm_lamport.cu', 'norm/norm_ll.cu', 'norm/norm_rail.cu',
  'rail/rail.cu',
  'uneven/alltoallv.cu', 'uneven/listed_bulk.cu', 'uneven/listed_lamport.cu', 'uneven/listed_rail.cu',
  'uneven/uneven_ll.cu',
)
kernels = static_library('onehop-kernels', cuda_object.process(kernel_sources, extra_args: '-DONEHOP_DIAGNOSTICS'),
                         pic: true)
