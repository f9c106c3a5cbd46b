/* A kernel, with debug checks, on a buffer from nvshmemx_buffer_register_symmetric. */
#define ONEHOP_DEBUG_CHECKS
#include "test_pe.h"

#include "tests/api/host/vmm_buffer.h"

__global__ void shift(int *words, int round)
{
    int pe = nvshmem_my_pe();
    nvshmem_int_p(words, 100 * round + pe, (pe + 1) % nvshmem_n_pes());
    words[1] = nvshmem_ptr(words, pe) == words;
}

int main()
{
    const size_t bytes = 2 << 20;
    nvshmem_init();
    choose_gpu();
    int previous = (nvshmem_my_pe() + nvshmem_n_pes() - 1) % nvshmem_n_pes(), seen[2];
    char *own = make_vmm_buffer(bytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK(!nvshmemx_buffer_register_symmetric(seen, bytes, 0));
    for (int round = 1; round <= 2; round++) {
        int *words = (int *)nvshmemx_buffer_register_symmetric(own, bytes, 0);
        CHECK(words);
        shift<<<1, 1>>>(words, round);
        CHECK(nvshmemx_buffer_unregister_symmetric(words, bytes) == 0);
        CHECK(nvshmemx_buffer_unregister_symmetric(words, bytes) == NVSHMEMX_ERROR_INVALID_VALUE);
        CHECK_CUDA(cudaMemcpy(seen, own, sizeof seen, cudaMemcpyDeviceToHost));
        CHECK(seen[0] == 100 * round + previous && seen[1] == 1);
    }
    free_vmm_buffer(own, bytes);
    nvshmem_finalize();
    return 0;
}
