/* Each PE stores a stamp to every mapped PE. After a host barrier, each checks the stamps that it received. */
#include "host/selftest.h"

#include <stdlib.h>

static uint64_t stamp_of(const oh_world_t *world, int pe)
{
    return world->mesh.id + (uint64_t)pe;
}

static onehop_status_t send_stamps(const oh_world_t *world, uint64_t *words)
{
    oh_launch_t launch = {.stream = world->gpu.stream};
    OH_TRY(oh_runtime_status(oh_launch_stamp(launch, &world->team.dev, words, stamp_of(world, world->mesh.pe)),
                             "launch a kernel"));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "store to its peers");
}

static onehop_status_t check_stamps(const oh_world_t *world, const uint64_t *words)
{
    size_t bytes = (size_t)world->mesh.n_pes * sizeof *words;
    uint64_t *found = malloc(bytes);
    if (!found)
        return OH_NO_HOST_MEMORY();
    cudaError_t error = cudaMemcpyAsync(found, words, bytes, cudaMemcpyDeviceToHost, world->gpu.stream);
    onehop_status_t status =
        oh_runtime_status(error == cudaSuccess ? cudaStreamSynchronize(world->gpu.stream) : error, "read the heap");
    for (int pe = 0; pe < world->mesh.n_pes && status == ONEHOP_OK; pe++)
        if (oh_heap_is_mapped(&world->heap, pe) && found[pe] != stamp_of(world, pe))
            status = OH_ERROR(
                ONEHOP_ERR_UNSUPPORTED,
                "a test store from PE %d did not arrive; on PCIe, turn off ACS, and set the IOMMU to pass-through", pe);
    free(found);
    return status;
}

onehop_status_t oh_test_links(oh_world_t *world, uint64_t *words)
{
    OH_TRY(oh_host_agree(&world->team.host_group, OH_CALL_INIT, send_stamps(world, words)));
    return oh_host_agree(&world->team.host_group, OH_CALL_INIT, check_stamps(world, words));
}
