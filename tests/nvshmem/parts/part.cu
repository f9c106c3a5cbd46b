/* One of several copies, each with a kernel of its own that adds to the next PE's word. */
#include "../test_pe.h"

static __global__ void add(long *word, long addend)
{
    nvshmem_long_atomic_add(word, addend * (1 + nvshmem_my_pe()), (nvshmem_my_pe() + 1) % nvshmem_n_pes());
}

extern "C" void PART(long *word, long addend)
{
    add<<<1, 1>>>(word, addend);
    CHECK_CUDA(cudaGetLastError());
}

#ifdef STARTS_BEFORE_MAIN
static struct job_t {
    job_t()
    {
        nvshmem_init();
        choose_gpu();
        nvshmem_barrier_all();
        nvshmem_barrier_all();
    }

    ~job_t()
    {
        nvshmem_finalize();
    }
} job;
#endif
