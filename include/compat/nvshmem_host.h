/* NVSHMEM's host API. To leave the device API out of a CUDA file, define NVSHMEM_HOSTLIB_ONLY. */
#include "nvshmem.h"
