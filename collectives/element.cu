/* Kernels that make the device API's calls on single elements, for the stream-ordered entry points: strided transfers,
 * atomics, and waits on words of any width. */
#include "collectives/launch.cuh"

#include <onehop/device.cuh>

namespace
{

constexpr size_t THREADS = 256, MAX_BLOCKS = 32;

template <class Word> __device__ void move_words(const onehop_dev_t &dev, const oh_elements_t &move)
{
    size_t words = move.element_bytes / sizeof(Word);
#pragma unroll 1
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < move.count * words; i += gridDim.x * blockDim.x) {
        Word *dst = (Word *)(move.dst + i / words * move.dst_pitch) + i % words;
        const Word *src = (const Word *)(move.src + i / words * move.src_pitch) + i % words;
        if (move.is_get)
            *dst = onehop_load(dev, src, move.pe);
        else
            onehop_store(dev, dst, move.src ? *src : (Word)move.value, move.pe);
    }
}

__global__ void move_elements(onehop_dev_t dev, const oh_elements_t move)
{
    oh_begin_kernel(true);
    uint64_t misalignment = (uint64_t)move.dst | (uint64_t)move.src | move.element_bytes;
    if (misalignment % 8 == 0)
        move_words<uint64_t>(dev, move);
    else if (misalignment % 4 == 0)
        move_words<uint32_t>(dev, move);
    else if (misalignment % 2 == 0)
        move_words<unsigned short>(dev, move);
    else
        move_words<unsigned char>(dev, move);
}

template <class Word, class Float> __device__ Word apply_to(const onehop_dev_t &dev, const oh_atomic_call_t &call)
{
    Word *dst = (Word *)call.dst, operand = (Word)call.operand;
    switch (call.kind) {
    case ONEHOP_ATOMIC_FETCH:
        return onehop_fetch(dev, dst, call.pe);
    case ONEHOP_ATOMIC_SWAP:
        if (call.earlier)
            return onehop_swap(dev, dst, operand, call.pe);
        onehop_set(dev, dst, operand, call.pe); /* unlike a swap, it works on links without atomics */
        return 0;
    case ONEHOP_ATOMIC_COMPARE_SWAP:
        return onehop_compare_swap(dev, dst, (Word)call.expected, operand, call.pe);
    case ONEHOP_ATOMIC_ADD:
        if (OH_IS_INTEGER(call.dtype))
            return onehop_fetch_add(dev, dst, operand, call.pe);
        return oh_bit_cast<Word>(onehop_fetch_add(dev, (Float *)dst, oh_bit_cast<Float>(operand), call.pe));
    case ONEHOP_ATOMIC_AND:
        return onehop_fetch_and(dev, dst, operand, call.pe);
    case ONEHOP_ATOMIC_OR:
        return onehop_fetch_or(dev, dst, operand, call.pe);
    default:
        return onehop_fetch_xor(dev, dst, operand, call.pe);
    }
}

__global__ void atomic(onehop_dev_t dev, const oh_atomic_call_t call)
{
    oh_begin_kernel(true);
    bool is_wide = OH_DTYPE_BYTES(call.dtype) == 8;
    uint64_t earlier = is_wide ? apply_to<uint64_t, double>(dev, call) : apply_to<uint32_t, float>(dev, call);
    if (call.earlier && is_wide)
        *(uint64_t *)call.earlier = earlier;
    else if (call.earlier)
        *(uint32_t *)call.earlier = (uint32_t)earlier;
}

template <class Signed, class Unsigned> __device__ void wait_for(const onehop_dev_t &dev, const oh_awaited_t &awaited)
{
    if (OH_IS_SIGNED(awaited.dtype))
        onehop_wait_all(dev, ONEHOP_THREAD, (const Signed *)awaited.words, awaited.count, awaited.cmp,
                        (Signed)awaited.value, awaited.skip, (const Signed *)awaited.values);
    else
        onehop_wait_all(dev, ONEHOP_THREAD, (const Unsigned *)awaited.words, awaited.count, awaited.cmp,
                        (Unsigned)awaited.value, awaited.skip, (const Unsigned *)awaited.values);
}

__global__ void wait_all(onehop_dev_t dev, const oh_awaited_t awaited)
{
    oh_begin_kernel(false);
    switch (OH_DTYPE_BYTES(awaited.dtype)) {
    case 1:
        return wait_for<signed char, unsigned char>(dev, awaited);
    case 2:
        return wait_for<short, unsigned short>(dev, awaited);
    case 4:
        return wait_for<int32_t, uint32_t>(dev, awaited);
    default:
        return wait_for<int64_t, uint64_t>(dev, awaited);
    }
}

} // namespace

cudaError_t oh_preload_elements(void)
{
    const void *kernels[] = {(void *)move_elements, (void *)atomic, (void *)wait_all};
    for (const void *kernel : kernels) {
        cudaFuncAttributes attributes;
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    }
    return cudaSuccess;
}

cudaError_t oh_launch_elements(oh_launch_t launch, const onehop_dev_t *dev, const oh_elements_t *elements)
{
    size_t threads = min(elements->count, THREADS), blocks = min((elements->count - 1) / threads + 1, MAX_BLOCKS);
    return oh_launch(launch, move_elements, blocks, threads, *dev, *elements);
}

cudaError_t oh_launch_atomic(oh_launch_t launch, const onehop_dev_t *dev, const oh_atomic_call_t *call)
{
    return oh_launch(launch, atomic, 1, 1, *dev, *call);
}

cudaError_t oh_launch_wait_all(oh_launch_t launch, const onehop_dev_t *dev, const oh_awaited_t *awaited)
{
    return oh_launch(launch, wait_all, 1, 1, *dev, *awaited);
}
