/* The extra steps that the options stragglers and checksums add to a collective through a mailbox. */
#ifndef ONEHOP_DEVICE_PROTOCOL_CHECKSUM_CUH
#define ONEHOP_DEVICE_PROTOCOL_CHECKSUM_CUH
#include "ll.cuh"

/* An empty step before an algorithm with relays, in which a PE could not tell a slow relay from one that is kept
 * waiting. */
OH_INLINE void oh_call_the_roll(oh_mailbox &box)
{
    oh_peers all = {nullptr, (uint32_t)box.dev.n_pes};
    box.greet(all, 0);
    box.post(all, 0, 0);
    box.reclaim();
    box.await(all, 0);
    box.end_step();
}

/* Sends each PE, as `unit`, the checksum of what it has been sent in this call. */
OH_INLINE void oh_send_checksums(oh_mailbox &box, uint32_t unit)
{
    oh_group_sync(box.group);
#pragma unroll 1
    for (int pe = box.group.rank; pe < box.dev.n_pes; pe += box.group.size)
        box.send_uncounted(pe, 0, unit, oh_fetch_swap(&box.checksums(pe)->sent, (uint64_t)0));
}

OH_INLINE uint64_t oh_receive_checksum(oh_mailbox &box, int pe, uint32_t unit)
{
    uint64_t value[1];
    box.receive_uncounted({nullptr, (uint32_t)box.dev.n_pes}, pe, 0, unit, value);
    return value[0];
}

OH_INLINE void oh_compare_checksums(oh_mailbox &box, uint32_t unit)
{
    box.agree();
#pragma unroll 1
    for (int pe = box.group.rank; pe < box.dev.n_pes && !box.status; pe += box.group.size) {
        uint64_t received = oh_fetch_swap(&box.checksums(pe)->received, (uint64_t)0);
        if (oh_receive_checksum(box, pe, unit) != received && !box.status)
            box.status = oh_refuse_corrupt(box.dev, pe, box.signature);
    }
}

/* It is read back, which also covers the stores. This PE's own checksums are idle by now, and collect it. */
OH_INLINE uint64_t oh_checksum_result(oh_mailbox &box, const char *result, uint64_t bytes)
{
    uint64_t sum = 0, *total = &box.checksums(box.dev.pe)->sent;
#pragma unroll 1
    for (uint64_t at = 8 * box.group.rank; at < bytes; at += 8 * box.group.size)
        sum += oh_checksum(at, oh_load_unit(result + at, min(bytes - at, (uint64_t)8), 0));
    oh_atomic_add(total, sum);
    oh_group_sync(box.group);
    sum = oh_load_relaxed(total);
    oh_group_sync(box.group);
    if (box.group.rank == 0)
        oh_store_relaxed(total, (uint64_t)0);
    return sum;
}

/* The host blames whichever of two results fewer PEs share. */
OH_INLINE void oh_compare_results(oh_mailbox &box, uint64_t own)
{
#pragma unroll 1
    for (int pe = box.group.rank; pe < box.dev.n_pes && !box.status; pe += box.group.size) {
        uint64_t theirs = oh_receive_checksum(box, pe, 0), like_own = 0, like_theirs = 0;
#pragma unroll 1
        for (int other = 0; theirs != own && other < box.dev.n_pes; other++) {
            uint64_t result = other == box.dev.pe ? own : oh_receive_checksum(box, other, 0);
            like_own += result == own;
            like_theirs += result == theirs;
        }
        if (theirs != own && !box.status)
            box.status =
                oh_fail(box.dev, ONEHOP_ERR_CORRUPT, {OH_RESULTS_DIFFER, pe, like_own, box.signature, like_theirs});
    }
}

/* Two steps after the data. The first checks every link, and the second compares `bytes` of results. A PE that fails
 * the first sends no second, so nobody finishes with a sum that it had a part in. */
OH_INLINE void oh_audit(oh_mailbox &box, const char *result, uint64_t bytes)
{
    oh_peers all = {nullptr, (uint32_t)box.dev.n_pes};
#pragma unroll 1
    for (int step = 0; step < 2 && !box.status; step++) {
        uint64_t own = step ? oh_checksum_result(box, result, bytes) : 0;
        box.greet(all, 0);
        if (step == 0)
            oh_send_checksums(box, 0);
#pragma unroll 1
        for (int pe = box.group.rank; step && pe < box.dev.n_pes; pe += box.group.size)
            box.send_uncounted(pe, 0, 0, own);
        box.post(all, 0, 1);
        box.reclaim();
        box.await(all, 0, 3 + step); /* a PE that still misses data knows better whom to blame */
        if (step == 0)
            oh_compare_checksums(box, 0);
        else
            oh_compare_results(box, own);
        box.end_step();
    }
}

#endif
