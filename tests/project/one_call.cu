/* A kernel for each device call but the collectives, with no launch bounds. test_footprint.py counts their registers.
 * The operands are known only at run time, and differ from block to block. The test defines SCOPE. */
#include <onehop/device.cuh>

struct operands {
    onehop_scope_t scope;
    onehop_signal_op_t op;
    onehop_cmp_t cmp;
    int pe;
    size_t count;
    uint64_t value;
    ptrdiff_t dst_stride, src_stride;
    size_t *indices;
};

#define KERNEL(name, T, call)                                                                                          \
    extern "C" __global__ void only_##name(onehop_dev_t dev, operands with, T *to, T *from, uint64_t *signals,         \
                                           T *results)                                                                 \
    {                                                                                                                  \
        [[maybe_unused]] T *dst = to + blockIdx.x * with.count, *src = from + blockIdx.x * with.count;                 \
        [[maybe_unused]] uint64_t *signal = signals + blockIdx.x;                                                      \
        [[maybe_unused]] const T value = (T)with.value;                                                                \
        [[maybe_unused]] const int pe = with.pe;                                                                       \
        results[threadIdx.x] = (T)(call);                                                                              \
    }
#define TRANSFER(name, ...) KERNEL(name, uint64_t, onehop_##name(dev, SCOPE, dst, src, __VA_ARGS__, pe))
#define ELEMENT(name, T, ...) KERNEL(name##_##T, T, onehop_##name(dev, __VA_ARGS__, pe))
#define BY_GROUP(name) KERNEL(name, int, onehop_##name(dev, SCOPE))
#define WORDS signal, with.count, with.cmp, value

TRANSFER(put, with.count)
TRANSFER(put_nbi, with.count)
TRANSFER(get, with.count)
TRANSFER(get_nbi, with.count)
TRANSFER(put_signal, with.count, signal, with.op, value)
TRANSFER(put_signal_nbi, with.count, signal, with.op, value)
TRANSFER(put_strided, with.dst_stride, with.src_stride, with.count)
TRANSFER(get_strided, with.dst_stride, with.src_stride, with.count)
TRANSFER(put_tile_nbi, with.count)
KERNEL(put_signal_in_any_scope, char, onehop_put_signal(dev, with.scope, dst, src, with.count, signal, with.op, 1, pe))
KERNEL(get_in_any_scope, char, onehop_get(dev, with.scope, dst, src, with.count, pe))

extern "C" __global__ void only_get_tile_nbi(onehop_dev_t dev, const char *src, size_t bytes, int pe)
{
    __shared__ __align__(16) char tile[1024];
    __shared__ onehop_tile_request_t request;
    onehop_get_tile_nbi(dev, SCOPE, tile, src + blockIdx.x * bytes, bytes, pe, &request);
    onehop_wait_tile(dev, SCOPE, &request);
}

KERNEL(signal_any, uint64_t, onehop_signal(dev, signal, with.op, value, pe))
ELEMENT(store, double, dst, value)
ELEMENT(load, double, src)
ELEMENT(fetch, uint64_t, src)
ELEMENT(set, uint64_t, dst, value)
ELEMENT(swap, uint64_t, dst, value)
ELEMENT(compare_swap, int, dst, value, value + 1)
ELEMENT(add, int, dst, value)
ELEMENT(add, float, dst, value)
ELEMENT(and, uint64_t, dst, value)
ELEMENT(or, int, dst, value)
ELEMENT(xor, int, dst, value)
ELEMENT(fetch_add, uint64_t, dst, value)
ELEMENT(fetch_add, double, dst, value)
ELEMENT(fetch_and, int, dst, value)
ELEMENT(fetch_or, uint64_t, dst, value)
ELEMENT(fetch_xor, int, dst, value)

BY_GROUP(flush)
BY_GROUP(quiet)
BY_GROUP(sync)
BY_GROUP(barrier)
BY_GROUP(barrier_arrive)
BY_GROUP(barrier_wait)
KERNEL(fence, int, onehop_fence(dev))
KERNEL(quiet_all, int, onehop_quiet_all(dev))
KERNEL(barrier_in_any_scope, int, onehop_barrier(dev, with.scope))

KERNEL(wait, uint64_t, onehop_wait(dev, SCOPE, signal, with.cmp, value))
KERNEL(wait_all, uint64_t, onehop_wait_all(dev, SCOPE, WORDS))
KERNEL(wait_any, uint64_t, onehop_wait_any(dev, SCOPE, WORDS, with.indices))
KERNEL(wait_some, uint64_t, onehop_wait_some(dev, SCOPE, WORDS, with.indices + 1, with.indices))
KERNEL(test, uint64_t, onehop_test(dev, signal, with.cmp, value))
KERNEL(test_all, uint64_t, onehop_test_all(dev, WORDS))
KERNEL(test_any, uint64_t, onehop_test_any(dev, WORDS))
KERNEL(test_some, uint64_t, onehop_test_some(dev, WORDS, with.indices))
