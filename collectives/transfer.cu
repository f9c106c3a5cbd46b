/* Kernels that make the device API's puts, gets, waits, quiet and barrier, for the stream-ordered entry points. */
#include "collectives/launch.cuh"

#include <onehop/device.cuh>

namespace
{

constexpr unsigned COPY_THREADS = 512, MAX_BARRIER_THREADS = 256;
constexpr size_t SLICE_BYTES = 64 << 10, MAX_SLICE_BLOCKS = 16; /* enough blocks to fill NVLink */

__global__ void put(onehop_dev_t dev, void *dst, const void *src, size_t bytes, oh_signal_t signal, int pe)
{
    oh_begin_kernel(true);
    if (signal.word)
        onehop_put_signal(dev, ONEHOP_BLOCK, dst, src, bytes, signal.word, signal.op, signal.value, pe);
    else
        onehop_put(dev, ONEHOP_BLOCK, dst, src, bytes, pe);
}

__global__ void put_slices(onehop_dev_t dev, char *dst, const char *src, size_t bytes, int pe)
{
    oh_begin_kernel(true);
    for (size_t at = blockIdx.x * SLICE_BYTES; at < bytes; at += gridDim.x * SLICE_BYTES)
        onehop_put(dev, ONEHOP_BLOCK, dst + at, src + at, min(bytes - at, SLICE_BYTES), pe);
}

__global__ void get(onehop_dev_t dev, void *dst, const void *src, size_t bytes, int pe)
{
    oh_begin_kernel(true);
    onehop_get(dev, ONEHOP_BLOCK, dst, src, bytes, pe);
}

__global__ void wait(onehop_dev_t dev, const uint64_t *signal, onehop_cmp_t cmp, uint64_t value)
{
    oh_begin_kernel(false);
    onehop_wait(dev, ONEHOP_THREAD, signal, cmp, value);
}

__global__ void quiet(onehop_dev_t dev)
{
    oh_begin_kernel(true);
    if (oh_has_network(dev) && oh_status(dev) == ONEHOP_OK)
        oh_quiet_qps(dev, oh_group_of(ONEHOP_WARP), true);
    /* Survives mutation: the library's later kernels fence again before they signal. A program's may not. */
    oh_fence_sc_sys(); /* shows earlier kernels' puts to every peer before the stream goes on */
}

__global__ void barrier(onehop_dev_t dev, bool pdl_trigger, bool is_released)
{
    oh_begin_kernel(pdl_trigger);
    const oh_group block = oh_quiet_and_enter(dev, ONEHOP_BLOCK, true);
    if (dev.internal.reach == OH_ALONG_RAILS)
        oh_meet_through_leaders(dev, block);
    else
        oh_arrive_and_wait(dev, block, is_released);
}

__global__ void stamp_peers(onehop_dev_t dev, uint64_t *words, uint64_t stamp)
{
    oh_begin_kernel(true);
    for (int pe = threadIdx.x; pe < dev.n_pes; pe += blockDim.x)
        if (onehop_ptr(dev, words, pe))
            onehop_store(dev, words + dev.pe, stamp, pe);
}

/* The test store with which a team checks its multicast object. */
__global__ void multicast_store(uint32_t *word, uint32_t value)
{
    oh_begin_kernel(false);
    oh_multimem_store(word, value);
}

unsigned threads_to_copy(size_t bytes)
{
    size_t warps = bytes / (32 * OH_VECTOR_BYTES) + 1;
    return warps * 32 < COPY_THREADS ? warps * 32 : COPY_THREADS;
}

} // namespace

cudaError_t oh_preload_transfers(void)
{
    const void *kernels[] = {(void *)put,   (void *)put_slices, (void *)get,         (void *)wait,
                             (void *)quiet, (void *)barrier,    (void *)stamp_peers, (void *)multicast_store};
    for (const void *kernel : kernels) {
        cudaFuncAttributes attributes;
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    }
    return cudaSuccess;
}

cudaError_t oh_kernels_have_sm90(bool *have)
{
    cudaFuncAttributes attributes = {};
    cudaError_t error = cudaFuncGetAttributes(&attributes, quiet);
    *have = attributes.ptxVersion >= 90;
    return error;
}

cudaError_t oh_launch_put(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                          oh_signal_t signal, int pe)
{
    return oh_launch(launch, put, 1, threads_to_copy(bytes), *dev, dst, src, bytes, signal, pe);
}

cudaError_t oh_launch_long_put(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                               int pe)
{
    size_t slices = (bytes - 1) / SLICE_BYTES + 1;
    return oh_launch(launch, put_slices, slices < MAX_SLICE_BLOCKS ? slices : MAX_SLICE_BLOCKS, COPY_THREADS, *dev,
                     (char *)dst, (const char *)src, bytes, pe);
}

cudaError_t oh_launch_get(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes, int pe)
{
    return oh_launch(launch, get, 1, threads_to_copy(bytes), *dev, dst, src, bytes, pe);
}

cudaError_t oh_launch_wait(oh_launch_t launch, const onehop_dev_t *dev, const uint64_t *signal, onehop_cmp_t cmp,
                           uint64_t value)
{
    return oh_launch(launch, wait, 1, 1, *dev, signal, cmp, value);
}

cudaError_t oh_launch_quiet(oh_launch_t launch, const onehop_dev_t *dev)
{
    return oh_launch(launch, quiet, 1, 32, *dev);
}

/* CUDA orders kernels of different memory synchronisation domains at system scope. So in a domain of its own, and
 * without PDL, the barrier starts with the stream's earlier puts complete, and needs no fence. Over the network it must
 * stay in the stream's domain, because it shares the QPs with other kernels at GPU scope. */
cudaError_t oh_launch_barrier(oh_launch_t launch, const onehop_dev_t *dev, unsigned char spare_sync_domain)
{
    launch.sync_domain = dev->internal.qps ? 0 : spare_sync_domain;
    const bool is_released = launch.sync_domain != 0;
    launch.use_pdl &= !is_released;
    const unsigned n_qps = dev->internal.qps ? dev->internal.n_qps : 1;
    const unsigned threads = (dev->n_pes * n_qps + 31) / 32 * 32; /* one for each PE, or for each QP */
    return oh_launch(launch, barrier, 1, threads < MAX_BARRIER_THREADS ? threads : MAX_BARRIER_THREADS, *dev,
                     launch.pdl_trigger, is_released);
}

cudaError_t oh_launch_stamp(oh_launch_t launch, const onehop_dev_t *dev, uint64_t *words, uint64_t stamp)
{
    return oh_launch(launch, stamp_peers, 1, 32, *dev, words, stamp);
}

cudaError_t oh_launch_multicast_store(oh_launch_t launch, uint32_t *word, uint32_t value)
{
    return oh_launch(launch, multicast_store, 1, 1, word, value);
}
