/* A NIC's accesses. Its horizon for a request is the request's cause: how far the thread that rang had fenced, or had
 * acquired the fences of others. An access must have been released by then: at system scope, or at GPU scope if a
 * GPU made it to its own memory, which every NIC of the node reaches through that GPU's L2 cache.
 *
 * What a NIC writes is released at once, but only an atomic, a write with strong ordering or a completion offers that;
 * a plain write offers its cause alone. The NIC's lock guards all that is here. */
#include "check/words.h"

static const struct {
    access_t access;
    order_t order;
    const char *text;
} purposes[] = {
    [DMA_RECORD] = {ACCESS_READ, ORDER_WEAK, "read of the doorbell record"},
    [DMA_REQUEST] = {ACCESS_READ, ORDER_WEAK, "read of a WQE"},
    [DMA_SOURCE] = {ACCESS_READ, ORDER_WEAK, "read of a write's source"},
    [DMA_REMOTE_READ] = {ACCESS_READ, ORDER_RELAXED, "RDMA read"},
    [DMA_DATA] = {ACCESS_WRITE, ORDER_RELAXED, "RDMA write"},
    [DMA_RESULT] = {ACCESS_WRITE, ORDER_RELAXED, "write of a result"},
    [DMA_ATOMIC] = {ACCESS_ATOMIC, ORDER_RELAXED, "RDMA atomic"},
    [DMA_COMPLETION] = {ACCESS_WRITE, ORDER_RELAXED, "write of a CQE"},
};

/* One piece of an access, and the last stamp that was found to be no race with it. */
typedef struct {
    const region_t *region;
    dma_t *dma;
    stamp_t own, cleared;
} dma_visit_t;

/* All NICs of a process are one device of the journal. */
static unsigned own_device(void)
{
    static int device = -1;
    if (device < 0)
        device = (int)gpusim_add_device_entry(-1);
    return device;
}

void gpusim_check_note_nic_activity(bool is_busy)
{
    __atomic_store_n(&gpusim_journal->devices[own_device()].activity, is_busy ? ACTIVITY_WORKING : ACTIVITY_NONE,
                     __ATOMIC_RELAXED);
    __atomic_add_fetch(&gpusim_journal->activity_changes, 1, __ATOMIC_RELAXED);
}

cause_t gpusim_check_present(void)
{
    return current_moment();
}

cause_t gpusim_check_doorbell_cause(const warp_t *warp, const instruction_t *ins, unsigned lane)
{
    const struct warp_check *check = warp->check;
    const moment_t known = GREATER(check->fenced.until[LEVEL_GPU][lane], check->acquired.until[LEVEL_GPU][lane]);
    return GREATER(known, ins->order >= ORDER_RELEASE ? check->last_release.until[LEVEL_GPU] : 0);
}

static record_t describe(const dma_t *dma)
{
    static text_t sites[COUNT_OF(purposes)];
    if (!sites[dma->purpose])
        sites[dma->purpose] = gpusim_keep_text(purposes[dma->purpose].text);
    return (record_t){.made = current_moment(),
                      .block = dma->nic,
                      .grid = dma->qpn,
                      .site = sites[dma->purpose],
                      .element_bytes = 8,
                      .access = purposes[dma->purpose].access,
                      .order = purposes[dma->purpose].order,
                      .scope = SCOPE_SYS,
                      .dma_purpose = dma->purpose};
}

static void release(record_t *record)
{
    record->released_lanes[LEVEL_SYSTEM] = ALL_LANES;
    record->released[LEVEL_SYSTEM] = next_moment();
}

void gpusim_check_end_use(uint64_t use)
{
    record_t *record = record_slot(own_device(), use);
    if (record->number == use)
        release(record);
}

static uint64_t add_record(const dma_t *dma)
{
    static uint64_t last_number;
    record_t *record = record_slot(own_device(), ++last_number);
    __atomic_store_n(&record->number, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    *record = describe(dma);
    const bool follows_all = dma->purpose == DMA_ATOMIC || dma->purpose == DMA_COMPLETION || dma->is_ordered;
    if (dma->purpose != DMA_SOURCE)
        release(record);
    for (level_t level = 0; level < LEVELS; level++)
        record->offers.until[level] = follows_all ? record->released[LEVEL_SYSTEM] : dma->cause;
    __atomic_store_n(&record->number, last_number, __ATOMIC_RELEASE);
    return last_number;
}

static stamp_t stamp_for(dma_visit_t *visit, unsigned bytes)
{
    dma_t *dma = visit->dma;
    if (!visit->own) {
        const uint64_t number = dma->use ? dma->use : add_record(dma);
        dma->use = dma->purpose == DMA_SOURCE ? number : 0;
        visit->own = number << STAMP_NUMBER | own_device() << STAMP_DEVICE;
    }
    return visit->own | bytes << STAMP_BYTES;
}

static bool is_released_by(const record_t *record, unsigned lane, level_t level, cause_t cause)
{
    return record->released[level] && record->released[level] <= cause && record->released_lanes[level] >> lane & 1;
}

static bool stays_in_one_gpu(const dma_visit_t *visit, stamp_t stamp)
{
    const device_entry_t *device = &gpusim_journal->devices[device_in(stamp)];
    const region_t *region = visit->region;
    return !is_host_accessible(region) && device->gpu == region->gpu && device->node == gpusim_settings.node;
}

static bool is_before(const dma_visit_t *visit, const record_t *record, stamp_t stamp)
{
    const cause_t cause = visit->dma->cause;
    return (record->settled && record->settled <= cause) ||
           is_released_by(record, lane_in(stamp), LEVEL_SYSTEM, cause) ||
           (stays_in_one_gpu(visit, stamp) && is_released_by(record, lane_in(stamp), LEVEL_GPU, cause));
}

static bool may_overlap(const record_t *record, dma_purpose_t purpose)
{
    if (purpose == DMA_ATOMIC && record->access == ACCESS_ATOMIC)
        return record->dma_purpose;
    return purposes[purpose].order != ORDER_WEAK && record->order != ORDER_WEAK && record->scope == SCOPE_SYS;
}

static void compare_with(dma_visit_t *visit, uint64_t address, unsigned bytes, stamp_t stamp)
{
    if (!(bytes_in(stamp) & bytes) || stamp >> STAMP_LANE == visit->cleared)
        return;
    visit->cleared = stamp >> STAMP_LANE;
    record_t earlier;
    gpusim_read_record(device_in(stamp), stamp >> STAMP_NUMBER, &earlier);
    if (is_before(visit, &earlier, stamp) || may_overlap(&earlier, visit->dma->purpose))
        return;
    const record_t own = describe(visit->dma);
    gpusim_report_dma_race(visit->region, address, &earlier, stamp, &own, own_device());
}

static void visit_word(dma_visit_t *visit, cell_t *cell, uint64_t address, const char *value, unsigned size)
{
    const dma_purpose_t purpose = visit->dma->purpose;
    const char *place = visit->region->host + (address - visit->region->base);
    const bool is_host_memory = is_host_accessible(visit->region);
    const unsigned bytes = byte_mask(address, size);
    const bool is_hosts_value = is_host_memory && memcmp(cell->before + address % 4, place, size) != 0;
    if (!is_hosts_value && purpose != DMA_COMPLETION)
        compare_with(visit, address, bytes, cell->write);
    if (purpose == DMA_SOURCE || purpose == DMA_REMOTE_READ)
        cell->read = stamp_for(visit, bytes);
    /* Narrow atomics are made of wide ones, which leave the neighbouring word as it was. */
    if (!value || (purpose == DMA_ATOMIC && memcmp(place, value, size) == 0))
        return;
    if (!is_hosts_value && purpose != DMA_COMPLETION)
        compare_with(visit, address, bytes, cell->read);
    cell->write = stamp_for(visit, bytes);
    if (!(bytes_in(cell->read) & ~bytes))
        cell->read = 0;
    if (is_host_memory)
        memcpy(cell->before + address % 4, value, size);
    else
        memcpy(cell->before, place - address % 4, 4);
}

void gpusim_check_begin_dma(const region_t *region, uint64_t address, const char *value, uint64_t *size, dma_t *dma)
{
    dma_visit_t visit = {region, dma, 0, 0};
    const uint64_t end = LESSER(address + *size, round_up(address + 1, 1 << STRIPE_SHIFT));
    *size = end - address;
    gpusim_lock_stripe(gpusim_stripe_of(region, address));
    for (uint64_t at = address, next; at < end; at = next) {
        next = LESSER(end, round_up(at + 1, 4));
        visit_word(&visit, (cell_t *)region->shadow + (at / 4 - region->base / 4), at,
                   value ? value + (at - address) : NULL, next - at);
    }
}

void gpusim_check_end_dma(const region_t *region, uint64_t address)
{
    unlock_stripe(gpusim_stripe_of(region, address));
}
