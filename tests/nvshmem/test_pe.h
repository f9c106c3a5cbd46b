/* How a PE of an NVSHMEM test program chooses its GPU, and how it fails: on the host or in a kernel, it ends the job.
 */
#ifndef TESTS_NVSHMEM_TEST_PE_H
#define TESTS_NVSHMEM_TEST_PE_H
#include <nvshmem.h>
#include <nvshmemx.h>
#include <stdio.h>

#define CHECK_FAILED(format, ...)                                                                                      \
    (printf("PE %d: %s:%d: failed: " format "\n", nvshmem_my_pe(), __FILE__, __LINE__, ##__VA_ARGS__),                 \
     nvshmem_global_exit(70))
#include "../check.h"

/* Exits as a skipped test where there is no GPU. */
static inline void choose_gpu(void)
{
    int n_gpus = 0;
    if (cudaGetDeviceCount(&n_gpus) != cudaSuccess || n_gpus == 0)
        nvshmem_global_exit(77);
    CHECK_CUDA(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % n_gpus));
}

#endif
