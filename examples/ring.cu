/* Inside one kernel, each PE puts a message with a signal to the next PE, and waits for the previous PE's message.
 *
 *     onehop cc ring.cu -o ring && onehop run -n 4 ./ring
 */
#include <onehop/device.cuh>
#include <stdio.h>
#include <stdlib.h>

constexpr int LENGTH = 256;

__global__ void pass_on(onehop_dev_t dev, int *inbox, uint64_t *arrived)
{
    __shared__ int message[LENGTH];
    message[threadIdx.x] = 1000 * dev.pe + threadIdx.x;
    int next = (dev.pe + 1) % dev.n_pes;
    onehop_put_signal(dev, ONEHOP_BLOCK, inbox, message, sizeof message, arrived, ONEHOP_SET, 1, next);
    onehop_wait(dev, ONEHOP_BLOCK, arrived, ONEHOP_EQ, 1);
}

static void check(onehop_status_t status)
{
    if (status != ONEHOP_OK) {
        fprintf(stderr, "ring: %s\n", onehop_last_error());
        exit(1);
    }
}

int main()
{
    onehop_team_t *world;
    int *inbox;
    uint64_t *arrived;
    check(onehop_init(NULL, &world));
    check(onehop_malloc(world, LENGTH * sizeof *inbox, (void **)&inbox));
    check(onehop_malloc(world, sizeof *arrived, (void **)&arrived));

    pass_on<<<1, LENGTH>>>(onehop_dev(world), inbox, arrived);
    int message[LENGTH];
    cudaMemcpy(message, inbox, sizeof message, cudaMemcpyDeviceToHost);
    if (cudaError_t error = cudaGetLastError()) {
        fprintf(stderr, "ring: %s\n", cudaGetErrorString(error));
        return 1;
    }
    check(onehop_check(world));

    int me = onehop_my_pe(world), previous = (me + onehop_n_pes(world) - 1) % onehop_n_pes(world), wrong = 0;
    for (int i = 0; i < LENGTH; i++)
        wrong += message[i] != 1000 * previous + i;
    printf("PE %d got %d numbers from PE %d, %d wrong\n", me, LENGTH, previous, wrong);
    check(onehop_finalize(world));
    return wrong != 0;
}
