/* Puts a race into words: both accesses, and what would have ordered them. */
#include "check/shadow.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const scope_names[] = {".cta", ".cta", ".cluster", ".gpu", ".sys"};

/* Returns whether this is the job's first report of the pair, and there is room for it. */
static bool claim_pair(const record_t *first, const record_t *second)
{
    uint64_t key = 0;
    const char *texts[] = {text_at(first->site), text_at(second->site)};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        uint64_t hash = 0;
        for (const char *letter = texts[i]; *letter; letter++)
            hash = hash * 31 + (unsigned char)*letter;
        key += roll(&hash);
    }
    key |= 1;
    for (int i = 0; i < RACES_SHOWN; i++) {
        uint64_t known = __sync_val_compare_and_swap(&gpusim_journal->races[i], 0, key);
        if (!known || known == key)
            return !known;
    }
    return false;
}

static void print_access(FILE *out, const char *label, unsigned device, const record_t *record, unsigned lane)
{
    static const char *const orders[] = {"", "relaxed", "acquire", "release", "acq_rel"};
    static const char *const accesses[] = {"load", "store", "atomic"};
    fprintf(out, "\n  %s ", label);
    if (record->dma_purpose) {
        fprintf(out, "%s by %sNIC %" PRIu64 ", QP 0x%06x", text_at(record->site),
                text_at(gpusim_journal->devices[device].name), record->block, record->grid);
        return;
    }
    if (record->order == ORDER_WEAK)
        fputs(record->is_bulk_copy ? "bulk" : "plain", out);
    else
        fprintf(out, "%s%s", orders[record->order], scope_names[level_of(record->scope)]);
    fprintf(out, " %s by %s, kernel %s, block (%u,%u,%u), thread %u%s", accesses[record->access],
            text_at(gpusim_journal->devices[device].name), text_at(record->kernel), record->block_id[0],
            record->block_id[1], record->block_id[2], record->warp * LANES + lane, text_at(record->site));
}

static void explain_missing_release(FILE *out, const view_t *view, unsigned lane)
{
    const lanes_t *released = view->record.released_lanes;
    const char *scope = scope_names[view->distance];
    if (view->distance == LEVEL_WARP)
        fputs("__syncwarp() between them", out);
    else if (view->distance == LEVEL_BLOCK)
        fputs("__syncthreads() between them, or a release and an acquire", out);
    else if (view->distance == LEVEL_CLUSTER)
        fputs("cluster.sync() between them, or a release and an acquire at .cluster scope", out);
    else if (view->distance == LEVEL_SYSTEM && view->record.has_dependent)
        fputs("a release at .sys scope between the first access and its flag. The next kernel was launched early, and "
              "cudaGridDependencySynchronize() shows the access only to that kernel",
              out);
    else if (released[LEVEL_GPU] >> lane & 1)
        fputs("a wider release: the first access was released at .gpu scope, and .sys is needed", out);
    else if (released[view->distance])
        fprintf(out, "a barrier before the release: other lanes released at %s scope, but not this one's access",
                scope);
    else
        fprintf(out,
                "a release at %s scope (a fence, or a release store) after the first access and before its flag. If "
                "another thread releases, a barrier must come before that",
                scope);
}

static void explain_missing_acquire(FILE *out, const warp_t *warp, unsigned lane, const view_t *view)
{
    const level_t distance = view->distance;
    const moment_t released = view->record.released[distance];
    bool saw_flag = false, has_neighbour = false;
    for (level_t level = LEVEL_BLOCK; level < LEVELS; level++)
        saw_flag |= warp->check->seen[level - LEVEL_BLOCK].until[distance][lane] >= released;
    for (unsigned i = 0; i < warp->block->warp_count; i++)
        for (unsigned other = 0; other < LANES; other++)
            has_neighbour |= warp->block->check->warps[i].acquired.until[distance][other] >= released;
    if (saw_flag)
        fprintf(out,
                "an acquire at %s scope: the second thread read a flag, but no acquire or fence that wide followed",
                scope_names[distance]);
    else if (distance <= LEVEL_CLUSTER)
        fprintf(out, "%s between them",
                (const char *[]){"__syncwarp()", "__syncthreads()", "cluster.sync()"}[distance]);
    else if (has_neighbour)
        fputs("a barrier after the acquire: another thread of the second block acquired, but not this one", out);
    else
        fprintf(out,
                "an acquire at %s scope: the first access was released, but the second thread has acquired no flag "
                "that was written after that. If another thread acquires, a barrier must follow",
                scope_names[distance]);
}

static const char *const rival_atomics = "one kind of writer: a NIC's atomic and a GPU's do not exclude each other";

/* What a thread must do before it may follow a NIC's access. */
static const char *explain_after_nic(const record_t *first)
{
    switch (first->dma_purpose) {
    case DMA_SOURCE:
        return "an acquire at .sys scope of the write's completion: until then its source is in use";
    case DMA_RESULT:
        return "an acquire at .sys scope of a completion that follows the result. In GPU memory a result lands after "
               "its "
               "own completion, unless a later fenced request reads GPU memory";
    case DMA_COMPLETION:
        return "an acquire at .sys scope of the CQE's owner bit";
    default:
        return "an acquire at .sys scope of a later atomic or strongly ordered write on that QP, or of a flag that was "
               "sent after the completion. Nothing orders two writes otherwise";
    }
}

static void explain(FILE *out, const warp_t *warp, unsigned lane, const record_t *second, const view_t *view,
                    stamp_t stamp)
{
    if (view->record.dma_purpose == DMA_ATOMIC && second->access == ACCESS_ATOMIC)
        fputs(rival_atomics, out);
    else if (view->record.dma_purpose && (second->order == ORDER_WEAK || view->record.order == ORDER_WEAK))
        fputs(explain_after_nic(&view->record), out);
    else if (view->distance == LEVEL_GPU && view->record.grid != second->grid &&
             (view->record.is_early || second->is_early))
        fprintf(out, "cudaGridDependencySynchronize() before the %s access, whose kernel was launched early",
                second->is_early ? "second" : "first");
    else if (view->record.order != ORDER_WEAK && second->order != ORDER_WEAK)
        fprintf(out, "a wider scope: strong accesses may race only if both have %s", scope_names[view->distance]);
    else if (!(view->record.released_lanes[view->distance] >> lane_in(stamp) & 1))
        explain_missing_release(out, view, lane_in(stamp));
    else
        explain_missing_acquire(out, warp, lane, view);
}

static void print_address(FILE *out, const region_t *region, uint64_t address)
{
    if (!region) {
        fprintf(out, "shared address 0x%" PRIx32, shared_offset(address));
        if ((uint32_t)address != shared_offset(address))
            fprintf(out, " of the cluster's block of rank %u", ((uint32_t)address >> SHARED_OFFSET_BITS) - 1);
        return;
    }
    fprintf(out, "address 0x%" PRIx64 " (offset %" PRIu64 " in an allocation of %" PRIu64 " bytes ", address,
            address - region->base, region->size);
    if (region->gpu < 0)
        fputs("on the host)", out);
    else
        fprintf(out, "on GPU %d)", region->gpu);
}

typedef struct {
    FILE *out;
    char *text;
    size_t length;
} report_t;

/* Writes all but the explanation. `second` is NULL for the exit of a block. Returns false if the pair is not to be
 * reported. */
static bool begin_report(report_t *report, const region_t *region, uint64_t address, const record_t *first,
                         stamp_t stamp, const record_t *second, unsigned second_device, unsigned second_lane)
{
    if (!claim_pair(first, second ? second : &(record_t){0}))
        return false;
    FILE *out = report->out = open_memstream(&report->text, &report->length);
    if (!out)
        abort();
    fputs("race on ", out);
    print_address(out, region, address);
    print_access(out, "first: ", device_in(stamp), first, lane_in(stamp));
    if (second)
        print_access(out, "second:", second_device, second, second_lane);
    else
        fputs("\n  second: the exit of the block that owns the memory", out);
    fputs("\n  missing: ", out);
    return true;
}

static void end_report(report_t *report)
{
    fclose(report->out);
    gpusim_flush_output();
    gpusim_report("%s", report->text);
    gpusim_signal_fault();
    free(report->text);
}

void gpusim_report_race(const visit_t *visit, unsigned lane, uint64_t address, const view_t *view, stamp_t stamp,
                        race_t kind)
{
    /* A race on one word usually comes with thousands like it. */
    static _Thread_local struct {
        const instruction_t *ins;
        text_t site;
    } last;
    if (last.ins == visit->ins && last.site == view->record.site)
        return;
    last.ins = visit->ins;
    last.site = view->record.site;

    warp_t *warp = visit->warp;
    record_t second = gpusim_describe_access(warp, visit->ins, visit->access);
    second.is_bulk_copy = kind == RACE_ACROSS_PROXIES;
    report_t report;
    if (!begin_report(&report, visit->region, address, &view->record, stamp, &second, warp->machine->check->device,
                      lane))
        return;
    if (kind == RACE_ACROSS_PROXIES)
        fputs("fence.proxy.async between them: the copy unit does not see ordinary stores without it", report.out);
    else
        explain(report.out, warp, lane, &second, view, stamp);
    end_report(&report);
}

void gpusim_report_exit_race(uint64_t address, const record_t *first, stamp_t stamp)
{
    report_t report;
    if (!begin_report(&report, NULL, address, first, stamp, NULL, 0, 0))
        return;
    fputs("cluster.sync() between them: a block's shared memory is gone once it has exited", report.out);
    end_report(&report);
}

static const char *explain_before_nic(const record_t *first, unsigned lane, const record_t *second)
{
    if (first->dma_purpose)
        return explain_after_nic(first);
    if (first->access == ACCESS_ATOMIC && second->access == ACCESS_ATOMIC)
        return rival_atomics;
    if (first->order != ORDER_WEAK && second->order != ORDER_WEAK)
        return "a wider scope: a strong access may race with a NIC's only if it has .sys";
    if (first->settled || first->released_lanes[LEVEL_SYSTEM] >> lane & 1)
        return "order between the first access and the doorbell: it was released, but the thread that rang had not "
               "fenced since. Or it came after the doorbell, when the memory was in use";
    return "a release at .sys scope after the first access and before the doorbell; .gpu is enough only for a GPU's "
           "own memory. Or it came after the doorbell, when the memory was in use";
}

void gpusim_report_dma_race(const region_t *region, uint64_t address, const record_t *first, stamp_t stamp,
                            const record_t *second, unsigned second_device)
{
    report_t report;
    if (!begin_report(&report, region, address, first, stamp, second, second_device, 0))
        return;
    fputs(explain_before_nic(first, lane_in(stamp), second), report.out);
    if (second->dma_purpose == DMA_DATA && !first->dma_purpose && first->access == ACCESS_READ)
        fputs(". Nothing orders two writes, so a flag that is one may have passed this data", report.out);
    end_report(&report);
}
