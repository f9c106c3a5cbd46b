/* The bytes that kernels write, against those of rdma-core's own posting code, and against mlx5dv.h's setters. */
#include "tests/network/wqe_reference.h"

#include "ibgda/gpu/wqe.cuh"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

__global__ void write_requests(const oh_qp_state_t *queue, const wqe_inputs_t *inputs)
{
    wqe_inputs_t in = *inputs;
    oh_local_address local = {in.local, in.lkey};
    oh_inline_payload payload;
    memcpy(&payload, in.payload, sizeof payload);
    oh_wqe_transfer(queue, in.first_index + WRITE, OH_OPCODE_RDMA_WRITE, in.remote, local, in.bytes);
    oh_wqe_transfer(queue, in.first_index + READ, OH_OPCODE_RDMA_READ, in.remote, local, in.bytes);
    oh_wqe_atomic(queue, in.first_index + FETCH_ADD, OH_OPCODE_FETCH_ADD, in.remote, in.first_operand, 0, local);
    oh_wqe_atomic(queue, in.first_index + COMPARE_SWAP, OH_OPCODE_COMPARE_SWAP, in.remote, in.second_operand,
                  in.first_operand, local);
    oh_wqe_inline(queue, in.first_index + SHORT_INLINE, 0, in.remote, payload, in.short_bytes);
    oh_wqe_inline(queue, in.first_index + LONG_INLINE, 0, in.remote, payload, in.long_bytes);
    oh_wqe_inline(queue, in.first_index + FENCED_INLINE, OH_WQE_FENCED, in.remote, payload, in.short_bytes);
    oh_wqe_dump(queue, in.first_index + DUMP);
    oh_masked_operands_t masked = {payload.word[0], payload.word[1], payload.word[2], payload.word[3]};
    oh_wqe_masked(queue, in.first_index + MASKED_ADD, OH_OPCODE_MASKED_ADD, in.remote, masked, local);
    oh_wqe_masked(queue, in.first_index + MASKED_SWAP, OH_OPCODE_MASKED_COMPARE_SWAP, in.remote, masked, local);
}

struct pinned_t {
    alignas(OH_WQE_BYTES) char ring[RING_BLOCKS][OH_WQE_BYTES];
    oh_qp_state_t queue;
    wqe_inputs_t inputs;
};

int main(int argc, char **argv)
{
    const int skipped = 77;
    int n_gpus = 0;
    bool needs_gpu = argc > 1 && strcmp(argv[1], "--needs-gpu") == 0;
    if (needs_gpu && (dlsym(RTLD_DEFAULT, "gpusim_read_counters") || cudaGetDeviceCount(&n_gpus) || n_gpus == 0))
        return skipped;
    pinned_t *pinned;
    if (cudaHostAlloc((void **)&pinned, sizeof *pinned, cudaHostAllocMapped) != cudaSuccess)
        return 1;
    for (int trial = 0; trial < 200; trial++) {
        wqe_inputs_t in = wqe_inputs(trial);
        memset(pinned, 0, sizeof *pinned);
        memset(pinned->ring, 0xa5, sizeof pinned->ring);
        pinned->inputs = in;
        pinned->queue.sink = in.local - sizeof(uint64_t); /* a DUMP reads the word after it */
        pinned->queue.lkey = in.lkey;
        pinned->queue.wqes = pinned->ring[0];
        pinned->queue.n_wqes = RING_BLOCKS;
        pinned->queue.qpn = in.qpn;
        pinned->queue.rkey = in.rkey;
        write_requests<<<1, 1>>>(&pinned->queue, &pinned->inputs);
        if (cudaDeviceSynchronize() != cudaSuccess)
            return 1;
        wqe_check(trial, &pinned->queue);
    }
    puts("ok");
    return cudaFreeHost(pinned) != cudaSuccess;
}
