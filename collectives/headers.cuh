/* The header check of the kernels that do not move their data by the LL protocol. The last warp of each block moves no
 * data, and that warp of the last block makes the check. */
#ifndef ONEHOP_COLLECTIVES_HEADERS_CUH
#define ONEHOP_COLLECTIVES_HEADERS_CUH
#include "collectives/collectives.h"
#include "collectives/launch.cuh"

#include <onehop/device.cuh>

OH_INLINE uint32_t oh_data_threads()
{
    return blockDim.x - OH_WARP_THREADS;
}

/* Checks that all PEs are in the same call, by an LL step that carries only headers. The kernel cannot end before it,
 * so no PE finishes a kernel before all have begun it. With `continues_call`, an earlier kernel has recorded the
 * call. */
OH_INLINE void oh_check_headers(const onehop_dev_t &dev, uint64_t signature, bool continues_call)
{
    oh_ll_buffer ll = {dev, {ONEHOP_WARP, threadIdx.x % OH_WARP_THREADS, OH_WARP_THREADS}, signature};
    ll.has_waited = continues_call;
    ll.open_on_stream();
#ifdef ONEHOP_NO_NETWORK
    const int headers_per_lane = 3; /* the warp polls all PEs of an NVL72 rack at once */
    const oh_peers all = oh_peers::all(dev);
    oh_ll_send_headers(ll, all, 0);
    oh_ll_await_headers<headers_per_lane>(ll, all, 0);
#else
    if (dev.internal.reach == OH_ALONG_RAILS)
        oh_ll_exchange_along_rails(ll);
    else
        oh_ll_exchange(ll, 0, 0, [] {});
#endif
    ll.end_step();
    ll.close_on_stream();
}

/* Begins the kernel, and returns whether this thread moves data. */
OH_INLINE bool oh_begin_data_thread(const onehop_dev_t &dev, uint64_t signature, bool pdl_trigger,
                                    bool continues_call = false)
{
    oh_begin_kernel(pdl_trigger);
    if (threadIdx.x < oh_data_threads())
        return true;
    if (blockIdx.x == gridDim.x - 1)
        oh_check_headers(dev, signature, continues_call);
    return false;
}

#endif
