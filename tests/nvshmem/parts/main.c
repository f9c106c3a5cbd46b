/* Kernels in two source files, in a library that is linked, and in one that is opened, twice, after init. */
#include "../test_pe.h"

#include <dlfcn.h>

typedef void part_t(long *word, long addend);
part_t first, second, linked;

int main(void)
{
    nvshmem_init();
    choose_gpu();
    long *word = nvshmem_calloc(1, sizeof *word);
    first(word, 1);
    second(word, 10);
    linked(word, 100);
    for (int round = 0; round < 2; round++) {
        void *library = dlopen("./libopened.so", RTLD_NOW);
        CHECK(library);
        ((part_t *)dlsym(library, "opened"))(word, 1000);
        CHECK_CUDA(cudaDeviceSynchronize());
        dlclose(library);
    }
    nvshmem_barrier_all();
    printf("PE %d has %ld\n", nvshmem_my_pe(), nvshmem_long_g(word, nvshmem_my_pe()));
    nvshmem_finalize();
    return 0;
}
