/* Letting the NICs reach attached buffers. A QP has only one rkey for its peer, so a single MR must hold both the heap
 * and the attached buffers. The heap's own MR stays registered too, since the staging slots and the proxy keep its
 * keys. */
#include "host/net/network.h"
#include "host/world.h"

#include <stdlib.h>

#if OH_HAS_LIBIBVERBS

static onehop_status_t write_field(const oh_world_t *world, void *field, const void *value, size_t bytes)
{
    return oh_runtime_status(cudaMemcpyAsync(field, value, bytes, cudaMemcpyHostToDevice, world->gpu.stream),
                             "write the network's keys");
}

static onehop_status_t write_keys(const oh_world_t *world, oh_local_range_t own, const uint32_t *rkeys)
{
    const oh_network_t *network = &world->network;
    OH_TRY(write_field(world, &network->endpoint->heap, &own, sizeof own));
    for (uint32_t i = 0; i < (uint32_t)world->mesh.n_pes * network->n_qps; i++)
        OH_TRY(write_field(world, &network->qps[i].rkey, &rkeys[i / network->n_qps], sizeof *rkeys));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "write the network's keys");
}

onehop_status_t oh_network_register_annex(oh_world_t *world, oh_call_t call, uint64_t annex_used)
{
    oh_network_t *network = &world->network;
    if (!network->is_up)
        return ONEHOP_OK;
    char *base = oh_heap_base(&world->heap);
    uint64_t bytes = oh_heap_bytes(&world->heap) + annex_used;
    oh_mr_t wider = {0};
    const oh_mr_t *mr = annex_used ? &wider : &network->heap_mr;
    onehop_status_t status =
        annex_used ? oh_mr_register(&network->nic, base, bytes, OH_GPU_HEAP_AND_ANNEX, &wider) : ONEHOP_OK;
    if (status != ONEHOP_OK)
        status =
            OH_ERROR(status, "the heap and the attached buffers cannot be registered as one range: %s", oh_message());
    uint32_t *rkeys;
    status = oh_host_allgather_alloc(&world->team.host_group, call, status, (void **)&rkeys, &mr->rkey, sizeof *rkeys);
    if (status == ONEHOP_OK) {
        oh_local_range_t own = {(uintptr_t)base, (uintptr_t)base + bytes, mr->lkey, 0};
        status = oh_host_agree(&world->team.host_group, call, write_keys(world, own, rkeys));
        if (status != ONEHOP_OK) /* some QPs may have the new keys and some the old, so the world must fail */
            status = oh_control_fail(world->control, status);
    }
    free(rkeys);
    oh_mr_deregister(status == ONEHOP_OK ? &network->heap_and_annex_mr : &wider);
    if (status == ONEHOP_OK)
        network->heap_and_annex_mr = wider;
    return status;
}

#else

onehop_status_t oh_network_register_annex(oh_world_t *world, oh_call_t call, uint64_t annex_used)
{
    (void)world, (void)call, (void)annex_used;
    return ONEHOP_OK;
}

#endif
