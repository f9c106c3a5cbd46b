/* The loop that every wait in a kernel spins in, and how a kernel reports and learns of a failure. See
 * docs/internals/handle.md. */
#ifndef ONEHOP_BASE_GPU_WAIT_CUH
#define ONEHOP_BASE_GPU_WAIT_CUH
#include "health.h"
#include "ptx.cuh"

/* The status in a value of the failure word, oh_health_t::failed. */
OH_INLINE onehop_status_t oh_status_in(uint64_t failed)
{
    return (onehop_status_t)((uint32_t)failed ? (uint32_t)failed : (uint32_t)(failed >> 32));
}

/* Makes `status` this PE's failure unless the PE has failed already, and returns the first failure. */
OH_INLINE onehop_status_t oh_write_failure(oh_failure_latch_t *latch, onehop_status_t status, uint32_t team_id,
                                           int channel, uint64_t timeout_ns, const oh_incident_t &incident)
{
    if (uint64_t earlier = oh_compare_swap(&latch->status, (uint64_t)0, (uint64_t)status))
        return oh_status_in(earlier);
    oh_failure_record_t *record = latch->record;
    record->team_id = team_id;
    record->channel = channel;
    record->timeout_ns = timeout_ns;
    record->incident = incident;
    oh_fence_acq_rel_sys(); /* shows the record's fields to the CPU thread that acquires its `status` */
    oh_store_relaxed(&record->status, (uint32_t)status);
    return status;
}

/* The same out of line, to keep its callers small. It takes fields of the handle, because passing the whole handle
 * would put it on the stack. */
OH_OUT_OF_LINE onehop_status_t oh_record_failure(oh_failure_latch_t *latch, onehop_status_t status, uint32_t team_id,
                                                 int channel, uint64_t timeout_ns, oh_incident_t incident)
{
    return oh_write_failure(latch, status, team_id, channel, timeout_ns, incident);
}

OH_INLINE onehop_status_t oh_fail(const onehop_dev_t &dev, onehop_status_t status, oh_incident_t incident,
                                  uint32_t which = OH_OWN_FAILURE)
{
    return oh_record_failure((oh_failure_latch_t *)dev.internal.health + which, status, dev.internal.team_id,
                             dev.internal.channel, dev.internal.timeout_ns, incident);
}

/* oh_fail for a call that cannot be made, where one value says why. */
OH_INLINE onehop_status_t oh_refuse(const onehop_dev_t &dev, onehop_status_t status, oh_cause_t cause, int detail)
{
    return oh_fail(dev, status, {(uint32_t)cause, detail, 0, 0, 0});
}

/* This PE's failure, or ONEHOP_OK. It reads only device memory, so it may miss what the host has only just learnt. */
OH_INLINE onehop_status_t oh_status(const onehop_dev_t &dev)
{
    return oh_status_in(oh_load_relaxed(&dev.internal.health->failed));
}

/* As oh_status, but it also reads the host's abort word. Reading the abort word crosses PCIe, so only long waits and
 * onehop_dev_check call this function. */
OH_INLINE onehop_status_t oh_status_with_host(const onehop_dev_t &dev)
{
    oh_health_t *health = dev.internal.health;
    uint64_t abort = oh_load_relaxed(&health->record->abort);
    uint64_t earlier = abort ? oh_compare_swap(&health->failed, (uint64_t)0, abort) : oh_load_relaxed(&health->failed);
    return oh_status_in(earlier ? earlier : abort);
}

/* Tells the host of a wait that is still going on. It is inline and takes no latch, because a function call inside a
 * wait's loop would cost every caller registers. */
OH_INLINE void oh_report_wait(const onehop_dev_t &dev, oh_long_wait_table_t *wait_table, uint32_t since,
                              oh_incident_t incident)
{
    bool names_a_member = incident.cause == OH_WAITED_IN_BARRIER || incident.cause == OH_WAITED_IN_COLLECTIVE ||
                          incident.cause == OH_WAITED_IN_MOE;
    oh_long_wait_t *slot =
        wait_table->long_waits + (names_a_member ? (uint32_t)incident.detail % OH_PEER_SLOTS : (uint32_t)OH_PEER_SLOTS);
    oh_store_relaxed(&slot->since, since);
    oh_store_relaxed(&slot->subject, incident.cause == OH_WAITED_FOR_WORD ? incident.address : incident.expected);
    oh_store_relaxed(&slot->what,
                     (uint64_t)dev.internal.team_id << 32 | (uint32_t)incident.detail << 8 | incident.cause);
}

OH_INLINE bool oh_exceeds_timeout(const onehop_dev_t &dev, uint32_t ticks)
{
    return dev.internal.timeout_ns && (uint64_t)ticks << OH_LOG2_NS_PER_TICK > dev.internal.timeout_ns;
}

/* ONEHOP_OK if a wait goes on. Otherwise why it gives up, and the failure record to write. */
struct oh_spin_result {
    onehop_status_t status;
    uint32_t record;
};

/* What every wait does between polls: it watches for its deadline and for a failure elsewhere.
 *
 * A deadline must also have passed by the host's clock, so that no wait gives up because its process was suspended. The
 * host's clock moves only every 20 ms. So the GPU's clock gets more slack than 20 ms and normally decides, which lets
 * waits expire in the order of their deadlines. */
struct oh_spin_timer {
    uint32_t start = 0, since = 0; /* the wait's start in ticks: by the GPU's clock, and by the host's */
    /* The low 5 bits count polls, and the bits above hold the ticks waited at the last clock read. The two share a word
     * because callers are short of registers. */
    uint32_t count = 0;

    static constexpr uint32_t polls_per_clock_read = 32;

    template <class Describe> OH_INLINE oh_spin_result after_poll(const onehop_dev_t &dev, Describe describe)
    {
        return count_poll() ? watch(dev, describe) : oh_spin_result{};
    }

    /* Returns whether the caller must now call `watch`. */
    OH_INLINE bool count_poll()
    {
        return ++count % polls_per_clock_read == 0;
    }

    template <class Describe> OH_INLINE oh_spin_result watch(const onehop_dev_t &dev, Describe describe)
    {
        const uint32_t ticks_per_report = 256, host_clock_slack_ticks = 32;
        uint32_t now = (uint32_t)(oh_clock_ns() >> OH_LOG2_NS_PER_TICK);
        start = start ? start : now;
        uint32_t waited = now - start, change = (count - polls_per_clock_read) ^ waited * polls_per_clock_read;
        count = waited * polls_per_clock_read;
        /* Nothing below runs twice in a tick. The first tick may end at once, so the reads over PCIe start at the
         * second. */
        if (!change || waited < 2)
            return {};
        if (onehop_status_t elsewhere = oh_status_with_host(dev))
            return {elsewhere, OH_INTERRUPTED_WAIT};
        oh_long_wait_table_t *wait_table = dev.internal.health->wait_table;
        bool is_due = waited > host_clock_slack_ticks && oh_exceeds_timeout(dev, waited - host_clock_slack_ticks);
        if (!since || is_due) {
            uint32_t clock = oh_load_relaxed(&wait_table->clock);
            since = since ? since : clock;
            if (is_due && (!clock || oh_exceeds_timeout(dev, clock - since)))
                return {ONEHOP_ERR_TIMEOUT, OH_OWN_FAILURE};
        }
        if (change >= ticks_per_report * polls_per_clock_read && waited >= oh_load_relaxed(&wait_table->report_after))
            oh_report_wait(dev, wait_table, since, describe());
        return {};
    }
};

/* For a poll that many warps make, or that loads much. A long wait sleeps between its polls, which spares the L2 cache
 * for other kernels. The first polls never sleep, and later sleeps are a small part of the time already waited. */
struct oh_back_off {
    uint32_t polls = 0;

    /* Call this after each poll that fails. */
    OH_INLINE void pause()
    {
        const uint32_t eager_polls = 32, ns_per_poll = 8, max_polls = 128;
        polls = min(polls + 1, max_polls);
        if (polls > eager_polls)
            __nanosleep(polls * ns_per_poll);
    }
};

/* Spins until `poll()` is true, the world fails or the deadline passes. `describe()` gives the oh_incident_t that says
 * what is awaited. `failure` is the status that the caller knows, and a failure ends the wait at once. If the caller
 * passes oh_status(dev), that load overlaps the first poll. */
template <class Poll, class Describe>
OH_INLINE onehop_status_t oh_wait_until(const onehop_dev_t &dev, onehop_status_t failure, Poll poll, Describe describe)
{
    oh_spin_timer timer;
    while (!(poll() | (failure != ONEHOP_OK))) {
        oh_spin_result spin = timer.after_poll(dev, describe);
        if (spin.status)
            return oh_fail(dev, spin.status, describe(), spin.record);
    }
    return failure;
}

#endif
