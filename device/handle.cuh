/* Reading the handle: how a kernel finds a peer's address, and which arguments it refuses. See
 * docs/internals/handle.md. */
#ifndef ONEHOP_DEVICE_HANDLE_CUH
#define ONEHOP_DEVICE_HANDLE_CUH
#include "../base/gpu/wait.cuh"
#include "layout.h"

OH_INLINE bool oh_layout_matches(const onehop_dev_t &dev)
{
    return dev.internal.layout == ONEHOP_LAYOUT_VERSION;
}

OH_INLINE bool oh_is_world(const onehop_dev_t &dev)
{
    return dev.internal.team_id == 0;
}

/* The world's number for the team's member `pe`. */
OH_INLINE int oh_world_pe(const onehop_dev_t &dev, int pe)
{
    return oh_is_world(dev) ? pe : __ldg(&OH_PEER_ENTRY(dev.internal.team, pe)->world_pe);
}

/* Whether `pe` is in the near run. The test fails for every PE in a kernel of another layout; see OH_NEAR_ORIGIN. */
OH_INLINE bool oh_is_near(const onehop_dev_t &dev, int pe)
{
    return __builtin_expect(OH_NEAR_ORIGIN(pe) - dev.internal.near_origin < dev.internal.near_count, 1);
}

template <class T> OH_INLINE T *oh_add_bytes(T *address, int64_t bytes)
{
    return (T *)((const char *)address + bytes);
}

/* The address of `own` on a PE of the near run: one multiply-add, on the upper half of the address. */
template <class T> OH_INLINE T *oh_near_peer_address(const onehop_dev_t &dev, T *own, int pe)
{
    uint32_t upper = ((uint64_t)own >> 32) + (pe - dev.pe) * (uint32_t)dev.internal.near_stride;
    return (T *)((uint64_t)upper << 32 | (uint32_t)(uint64_t)own);
}

/* As oh_find_peer_address, by one load from the peer table. */
template <class T> OH_INLINE bool oh_look_up_peer_address(const onehop_dev_t &dev, T *own, int pe, T **copy)
{
    /* With || in place of |, the in-kernel AllReduce takes four more registers. */
    if (!oh_layout_matches(dev) || (!dev.internal.uses_peer_table | ((uint32_t)pe >= (uint32_t)dev.n_pes)))
        return false;
    int64_t offset = __ldg(&OH_PEER_ENTRY(dev.internal.team, pe)->heap_offset);
    *copy = (T *)((uint64_t)own + offset); /* integer arithmetic, since `own` may be NULL */
    return (uint32_t)offset != OH_NOT_MAPPED;
}

/* Returns whether `pe`'s heap is mapped here, and sets `*copy` to the address of `own` on `pe`. With PEs placed on
 * nodes in blocks, every mapped PE is in the near run. */
template <class T> OH_INLINE bool oh_find_peer_address(const onehop_dev_t &dev, T *own, int pe, T **copy)
{
    if (!oh_is_near(dev, pe))
        return oh_look_up_peer_address(dev, own, pe, copy);
    *copy = oh_near_peer_address(dev, own, pe);
    return true;
}

/* Whether `symmetric` is in the annex, which holds the attached buffers. An attached buffer outlives its world, so an
 * access must first check that the world has not failed: the owner may be using the buffer again, and the host may be
 * replacing the mapping. The heap ends with the world, and needs no such check. */
OH_INLINE bool oh_is_attached(const onehop_dev_t &dev, const void *symmetric)
{
    return __builtin_expect((uint32_t)((uint64_t)symmetric >> 32) >= dev.internal.annex_upper, 0);
}

/* Whether a local address is in the heap itself, and not in an attached buffer or in other memory. */
OH_INLINE bool oh_is_in_heap(const onehop_dev_t &dev, const void *address)
{
    return (((uint64_t)address >> 20) - dev.internal.heap_first_mib < dev.internal.heap_mib) &
           !oh_is_attached(dev, address);
}

OH_INLINE bool oh_peer_offset(const onehop_dev_t &dev, int pe, int64_t *offset)
{
    char *copy;
    bool is_mapped = oh_find_peer_address(dev, (char *)nullptr, pe, &copy);
    *offset = (int64_t)copy;
    return is_mapped;
}

struct oh_refusal {
    onehop_status_t status;
    oh_cause_t cause;
    int detail;
};

/* Why `pe` cannot be reached. */
OH_INLINE oh_refusal oh_refusal_of_peer(const onehop_dev_t &dev, int pe)
{
    if (!oh_layout_matches(dev))
        return {ONEHOP_ERR_MISMATCH, OH_BAD_LAYOUT, ONEHOP_LAYOUT_VERSION};
    if ((uint32_t)pe >= (uint32_t)dev.n_pes)
        return {ONEHOP_ERR_INVALID, OH_BAD_PE, pe};
#ifdef ONEHOP_NO_NETWORK
    return {ONEHOP_ERR_UNSUPPORTED, dev.internal.n_qps ? OH_NETWORK_COMPILED_AWAY : OH_UNREACHABLE_PE, pe};
#else
    return {ONEHOP_ERR_UNSUPPORTED, OH_UNREACHABLE_PE, pe};
#endif
}

OH_INLINE onehop_status_t oh_refuse_peer(const onehop_dev_t &dev, int pe)
{
    oh_refusal refusal = oh_refusal_of_peer(dev, pe);
    return oh_refuse(dev, refusal.status, refusal.cause, refusal.detail);
}

/* For calls that name no peer, and so never reach the layout check in oh_is_near. */
OH_INLINE onehop_status_t oh_check_layout(const onehop_dev_t &dev)
{
    return oh_layout_matches(dev) ? ONEHOP_OK
                                  : oh_refuse(dev, ONEHOP_ERR_MISMATCH, OH_BAD_LAYOUT, ONEHOP_LAYOUT_VERSION);
}

OH_INLINE onehop_status_t oh_check_symmetric([[maybe_unused]] const onehop_dev_t &dev,
                                             [[maybe_unused]] const void *address, [[maybe_unused]] size_t bytes,
                                             [[maybe_unused]] int alignment)
{
#ifdef ONEHOP_DEBUG_CHECKS
    if (!bytes || !oh_layout_matches(dev))
        return ONEHOP_OK;
    uint64_t offset = (uint64_t)address - __ldg(&dev.internal.team->heap), size = __ldg(&dev.internal.team->heap_bytes);
    if (offset > size || bytes > size - offset || offset % alignment)
        return oh_fail(dev, ONEHOP_ERR_INVALID, {OH_BAD_ADDRESS, alignment, (uint64_t)address, bytes, 0});
#endif
    return ONEHOP_OK;
}

/* Puts, gets, stores, loads and atomics reach a mapped peer through this function. It calls `access` with the address
 * of `symmetric` on `pe`, or returns `otherwise()` if `pe` is not mapped. The threads of a group may get different
 * statuses. */
template <class T, class Access, class Otherwise>
OH_INLINE onehop_status_t oh_access_peer(const onehop_dev_t &dev, T *symmetric, size_t bytes, int alignment, int pe,
                                         Access access, Otherwise otherwise)
{
    T *remote;
    if (oh_is_near(dev, pe) & !oh_is_attached(dev, symmetric))
        remote = oh_near_peer_address(dev, symmetric, pe);
    else if (!oh_look_up_peer_address(dev, symmetric, pe, &remote))
        return otherwise();
    else if (onehop_status_t failure = oh_is_attached(dev, symmetric) ? oh_status(dev) : ONEHOP_OK)
        return failure;
    if (onehop_status_t refused = oh_check_symmetric(dev, symmetric, bytes, alignment))
        return refused;
    access(remote);
    return ONEHOP_OK;
}

template <class T, class Access>
OH_INLINE onehop_status_t oh_access_peer(const onehop_dev_t &dev, T *symmetric, size_t bytes, int alignment, int pe,
                                         Access access)
{
    return oh_access_peer(dev, symmetric, bytes, alignment, pe, access, [&] { return oh_refuse_peer(dev, pe); });
}

ONEHOP_DEVICE onehop_dev_t onehop_channel(onehop_dev_t dev, int channel)
{
    if ((uint32_t)channel < (uint32_t)dev.internal.n_channels) {
        dev.internal.channel = channel;
        return dev;
    }
    if (oh_check_layout(dev) == ONEHOP_OK)
        oh_refuse(dev, ONEHOP_ERR_INVALID, OH_BAD_CHANNEL, channel);
    dev.internal.near_count = 0; /* the handle then reaches no PE, so its puts return the failure too */
    dev.internal.uses_peer_table = false;
    dev.internal.qps = nullptr;
    return dev;
}

ONEHOP_DEVICE onehop_dev_t onehop_with_timeout(onehop_dev_t dev, uint64_t nanoseconds)
{
    dev.internal.timeout_ns = nanoseconds;
    return dev;
}

ONEHOP_DEVICE onehop_status_t onehop_dev_check(onehop_dev_t dev)
{
    oh_check_layout(dev);
    return oh_status_with_host(dev);
}

ONEHOP_DEVICE onehop_status_t onehop_dev_abort(onehop_dev_t dev, int code)
{
    return oh_refuse(dev, ONEHOP_ERR_ABORTED, OH_KERNEL_ABORTED, code);
}

ONEHOP_DEVICE int onehop_translate_pe(onehop_dev_t from, int pe, onehop_dev_t to)
{
    if (oh_check_layout(from) || (uint32_t)pe >= (uint32_t)from.n_pes)
        return -1;
    int world_pe = oh_world_pe(from, pe);
    if (oh_is_world(to))
        return world_pe;
    int found = to.n_pes - 1;
    while (found >= 0 && oh_world_pe(to, found) != world_pe)
        found--;
    return found;
}

template <class T> ONEHOP_DEVICE T *onehop_ptr(onehop_dev_t dev, T *symmetric, int pe)
{
    int64_t offset;
    if (oh_layout_matches(dev) && oh_peer_offset(dev, pe, &offset))
        return oh_check_symmetric(dev, symmetric, 1, 1) ? nullptr : oh_add_bytes(symmetric, offset);
    /* Returning NULL for a network peer is not an error, so only a bad layout or PE fails the world. */
    if (!oh_layout_matches(dev) || (uint32_t)pe >= (uint32_t)dev.n_pes)
        oh_refuse_peer(dev, pe);
    return nullptr;
}

#endif
