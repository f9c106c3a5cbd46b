/* Detours: how the members of a team all exchange messages on a network whose rails are separate. A PE writes through
 * its own rail into the heap of its counterpart on the receiver's node, and the receiver reads the message there, over
 * NVLink. No thread of the counterpart takes part. See docs/internals/separate-rails.md. */
#ifndef ONEHOP_DEVICE_DETOUR_CUH
#define ONEHOP_DEVICE_DETOUR_CUH
#include "handle.cuh"

OH_INLINE bool oh_takes_detours([[maybe_unused]] const onehop_dev_t &dev)
{
#ifdef ONEHOP_NO_NETWORK
    return false;
#else
    return __builtin_expect(dev.internal.reach == OH_BY_DETOURS, 0);
#endif
}

/* An oh_detour_t, in registers. */
struct oh_detour {
    uint32_t there, here;
};

OH_INLINE oh_detour oh_detour_to(const onehop_dev_t &dev, uint32_t pe)
{
    if (!oh_takes_detours(dev))
        return {pe, (uint32_t)dev.pe};
    const uint32_t both = __ldg((const uint32_t *)&OH_PEER_ENTRY(dev.internal.team, pe)->detour);
    return {both & 0xffff, both >> 16};
}

/* The address of `own` in the heap in which the messages from the detour's peer land. */
template <class T> OH_INLINE T *oh_at_landing(const onehop_dev_t &dev, oh_detour detour, T *own)
{
    return oh_takes_detours(dev) ? oh_add_bytes(own, __ldg(&OH_PEER_ENTRY(dev.internal.team, detour.here)->heap_offset))
                                 : own;
}

#endif
