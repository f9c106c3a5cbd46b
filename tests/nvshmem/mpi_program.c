/* In C, on each half of an MPI job, numbered backwards. As programs do, the first init sets only one attribute. */
#include "test_pe.h"

#include <mpi.h>
#include <string.h>

int main(int argc, char **argv)
{
    int world_rank, rank, size;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, -world_rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &size);
    for (int round = 0; round < 2; round++) {
        nvshmemx_init_attr_t attributes;
        memset(&attributes, 0xa5, sizeof attributes);
        if (round == 0)
            attributes.mpi_comm = &half;
        else
            CHECK(nvshmemx_set_attr_mpi_comm_args(&half, &attributes) == 0);
        CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attributes) == 0);
        CHECK(nvshmem_my_pe() == rank && nvshmem_n_pes() == size && nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == rank);
        CHECK_CUDA(cudaSetDevice(world_rank));
        int *words = nvshmem_calloc(2, sizeof *words);
        nvshmem_int_p(words, world_rank, rank);
        CHECK(nvshmem_int_sum_reduce(NVSHMEM_TEAM_WORLD, words + 1, words, 1) == 0);
        printf("rank %d: sum %d\n", world_rank, nvshmem_int_g(words + 1, rank));
        nvshmem_finalize();
    }
    MPI_Finalize();
    return 0;
}
