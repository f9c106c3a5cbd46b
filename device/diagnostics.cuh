/* What collectives call to write the flight recorder's journal, to time a wait, and to report corrupt data. */
#ifndef ONEHOP_DEVICE_DIAGNOSTICS_CUH
#define ONEHOP_DEVICE_DIAGNOSTICS_CUH
#include "../base/gpu/journal.h"
#include "handle.cuh"

/* A journal entry that one thread has reserved. The constructor's atomic takes an L2 round trip, which the caller
 * should overlap with another memory access. */
struct oh_journal_slot {
    uint64_t position;
    oh_vector64 *entry;

    OH_INLINE explicit oh_journal_slot(const onehop_dev_t &dev)
    {
        oh_health_t *health = dev.internal.health;
        int ring = dev.internal.channel < dev.internal.n_channels ? OH_KERNEL_RING : OH_STREAM_RING;
        position = oh_fetch_add(&health->ring_lengths[ring], (uint64_t)1) + 1;
        /* The compiler would delay a plain load until `fill`, where it would cost a second round trip. */
        oh_journal_t *journal = (oh_journal_t *)oh_load_relaxed((const uint64_t *)&health->journal);
        entry = (oh_vector64 *)&journal->rings[ring][position % OH_RING_ENTRIES];
    }

    OH_INLINE void fill(const onehop_dev_t &dev, oh_series_t series, uint64_t call_seq, uint64_t signature) const
    {
        uint64_t origin = dev.internal.team_id | (uint64_t)(dev.internal.channel | series << 16) << 32;
        oh_store_relaxed(entry, {{position, call_seq}});
        oh_store_relaxed(entry + 1, {{signature, origin}});
        oh_store_relaxed(&entry[2].word[0], OH_JOURNAL_CHECKSUM(position, call_seq, signature, origin));
    }
};

/* The code for options stragglers and checksums would nearly double an in-kernel AllReduce, so a kernel has
 * it only if ONEHOP_DIAGNOSTICS is defined. */
#ifdef ONEHOP_DIAGNOSTICS
constexpr unsigned OH_COMPILED_DIAGNOSTICS = OH_TIMES_WAITS | OH_CHECKS_DATA;
#else
constexpr unsigned OH_COMPILED_DIAGNOSTICS = 0;
#endif

/* ---- Option stragglers ---- */

OH_INLINE bool oh_times_waits(const onehop_dev_t &dev)
{
    return dev.internal.diagnostics & OH_COMPILED_DIAGNOSTICS & OH_TIMES_WAITS;
}

/* Times one thread's wait for one PE. The awaited PE must not itself be waiting for others in this call, or it would be
 * blamed for their delay. The clock is read inside the poll, because after the loop a thread has also waited for the
 * rest of its warp. */
struct oh_stopwatch {
    const bool is_on;
    uint64_t first_ns = 0, last_ns = 0;

    /* Call this after each poll that fails. */
    OH_INLINE void tick()
    {
        if (!is_on)
            return;
        last_ns = oh_clock_ns();
        first_ns = first_ns ? first_ns : last_ns;
    }

    /* Adds the wait to the totals for member `pe`, and resets the stopwatch. Atomics do not work on host memory, so the
     * totals are kept in device memory and copied to the host. */
    OH_INLINE void charge(const onehop_dev_t &dev, int pe)
    {
        uint64_t waited_ns = last_ns - first_ns;
        first_ns = last_ns = 0;
        if (!is_on || (int64_t)waited_ns <= 0 || pe == dev.pe)
            return;
        int world_pe = oh_world_pe(dev, pe);
        oh_wait_stats_t *stats = dev.internal.health->waits + world_pe;
        uint64_t total_ns = oh_fetch_add(&stats->total_ns, waited_ns) + waited_ns;
        uint64_t longest_ns = max(oh_load_relaxed(&stats->longest_ns), waited_ns);
        oh_atomic_max(&stats->longest_ns, waited_ns);
        oh_store_relaxed((oh_vector64 *)(dev.internal.health->host_waits + world_pe), {{total_ns, longest_ns}});
    }
};

/* ---- Option checksums ---- */

OH_INLINE bool oh_has_checksums(const onehop_dev_t &dev)
{
    return dev.internal.diagnostics & OH_COMPILED_DIAGNOSTICS & OH_CHECKS_DATA;
}

/* Whether option checksums is on in a kernel that lacks the code for it. The call must then fail, or unchecked data
 * would pass for checked. */
OH_INLINE bool oh_checksums_compiled_away(const onehop_dev_t &dev)
{
    return dev.internal.diagnostics & ~OH_COMPILED_DIAGNOSTICS & OH_CHECKS_DATA;
}

/* One word's term of a checksum. A message's checksum is the sum of its terms, in any order. At each position the
 * function is one-to-one, so a change to a single word always changes the sum. */
OH_INLINE uint64_t oh_checksum(uint64_t position, uint64_t word)
{
    uint64_t mixed = (word ^ (position + 1) * 0x9e3779b97f4a7c15ull) * 0xd6e8feb86659fd93ull;
    return (mixed ^ mixed >> 32) * 0xc2b2ae3d27d4eb4full;
}

/* Reports that the data received from member `pe` differs from the data that `pe` sent. */
OH_INLINE onehop_status_t oh_refuse_corrupt(const onehop_dev_t &dev, int pe, uint64_t signature)
{
    return oh_fail(dev, ONEHOP_ERR_CORRUPT, {OH_CORRUPTED_IN_TRANSIT, pe, 0, signature, 0});
}

#endif
