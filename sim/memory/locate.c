/* Finds the bytes behind a kernel's addresses, faults where it may not touch them, and counts what crosses links. */
#include "check/check.h"
#include "memory/access.h"
#include "memory/backing.h"
#include "memory/bus.h"
#include "memory/leases.h"
#include "memory/multimem.h"

#include <inttypes.h>

static const char *const access_names[] = {"load", "store", "atomic"};

/* A stretch of generic addresses whose bytes lie together on the host. */
typedef struct {
    uint64_t base, size;
    char *host;
    const region_t *region; /* NULL unless this is global memory */
} span_t;

typedef struct {
    warp_t *warp;
    const instruction_t *ins;
    access_t access;
    uint64_t size;
} request_t;

static _Noreturn void refuse(const request_t *request, unsigned lane, uint64_t address, CUresult error, const char *why)
{
    bool is_in_window = address >= SHARED_WINDOW && address < CODE_WINDOW;
    const char *space = address < LOCAL_WINDOW ? "shared " : address < PARAM_WINDOW ? "local " : "parameter ";
    gpusim_fault(request->warp, request->ins, lane, error, "%s of %" PRIu64 " bytes at %saddress 0x%" PRIx64 " %s",
                 access_names[request->access], request->size, is_in_window ? space : "",
                 is_in_window ? (uint32_t)address : address, why);
}

static _Noreturn void refuse_unmapped(const request_t *request, unsigned lane, uint64_t address)
{
    char why[160] = "is in no allocation that a GPU can reach";
    const region_t *near = gpusim_region_below(address);
    if (near && address - near->base < near->size + GUARD_BYTES)
        snprintf(why, sizeof why,
                 "is out of bounds: offset %" PRIu64 " in the allocation of %" PRIu64 " bytes at 0x%" PRIx64,
                 address - near->base, near->size, near->base);
    refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, why);
}

static __attribute__((noinline)) void mind_host_memory(const request_t *request, unsigned lane)
{
    shortage_t shortage;
    if (!gpusim_host_keeps_up(&shortage))
        gpusim_fault(request->warp, request->ins, lane, CUDA_ERROR_OUT_OF_MEMORY, "a kernel ran %s", shortage.text);
}

static span_t find_global_span(const request_t *request, unsigned lane, uint64_t address)
{
    enum { ACCESSES_BETWEEN_LOOKS = 32 }; /* each of which may touch a page for every lane */
    machine_t *machine = request->warp->machine;
    if (++machine->global_accesses % ACCESSES_BETWEEN_LOOKS == 0)
        mind_host_memory(request, lane);
    const region_t *region = gpusim_cached_region(machine, address);
    if (!region || request->size > region->base + region->size - address)
        refuse_unmapped(request, lane, address);
    if (!(region->readers >> machine->device & 1))
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
               is_outside_lease(region) ? "is in stream-ordered memory, before its allocation or after its freeing"
                                        : "is in memory to which this GPU was given no access");
    if (request->access != ACCESS_READ && !(region->writers >> machine->device & 1))
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is in memory that this GPU may only read");
    if (request->access == ACCESS_ATOMIC && !gpusim_settings.native_atomics && is_on_peer(machine, region))
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is on a peer, over a link without native atomics");
    if (region->copies && !request->ins->is_multimem)
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
               "is a multicast address, which only multimem may use");
    if (region->is_doorbell && (request->access != ACCESS_WRITE || request->size != 8 || request->ins->variant != 1 ||
                                request->ins->order == ORDER_WEAK))
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
               "is in a NIC's doorbell page, which takes only strong stores of one 64-bit value");
    return (span_t){region->base, region->size, region->host, region};
}

static span_t find_shared_span(const request_t *request, unsigned lane, uint64_t address)
{
    const block_t *block = request->warp->block, *owner = shared_owner(block, address);
    const unsigned rank = shared_rank(block, address);
    if (rank >= block->cluster->size)
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
               block->cluster->size == 1 ? "is out of bounds" : "is out of bounds: the cluster has no such block");
    if (owner != block && (!owner || !owner->live_warps || !owner->has_run)) {
        char why[160];
        snprintf(why, sizeof why, "is in the cluster's block of rank %u, which %s", rank,
                 owner && !owner->has_run ? "has not started: a cluster barrier must come before the first access"
                                          : "has exited: a cluster barrier must come after the last access");
        refuse(request, lane, address, CUDA_ERROR_LAUNCH_FAILED, why);
    }
    if (owner != block && request->ins->space == SPACE_SHARED && !request->ins->reaches_cluster)
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
               "is in another block of the cluster, which needs .shared::cluster or a generic address");
    const uint32_t start = block->grid->launch.image->uses_reserved_shared ? 0 : RESERVED_SHARED_BYTES;
    const uint64_t window = SHARED_WINDOW + (uint32_t)address - shared_offset(address);
    return (span_t){window + start, owner->shared_end - start, owner->shared + start, NULL};
}

static span_t find_span(const request_t *request, unsigned lane, uint64_t address)
{
    if (address < SHARED_WINDOW || address >= CODE_WINDOW)
        return find_global_span(request, lane, address);
    const warp_t *warp = request->warp;
    const block_t *block = warp->block;
    const image_t *image = block->grid->launch.image;
    span_t span;
    if (address < LOCAL_WINDOW) {
        span = find_shared_span(request, lane, address);
    } else if (address < PARAM_WINDOW) {
        uint64_t top = warp->banks[0][ROW_LOCAL_TOP][lane];
        span = (span_t){LOCAL_WINDOW, top, warp->local + (size_t)lane * warp->local_stride, NULL};
        if (request->access == ACCESS_ATOMIC)
            refuse(request, lane, address, CUDA_ERROR_INVALID_ADDRESS_SPACE, "is not in global or shared memory");
    } else {
        /* Compilers widen loads into the padding after the last parameter. */
        span = (span_t){PARAM_WINDOW, round_up(image->kernel->parameter_bytes, 16), block->grid->parameters, NULL};
        if (request->access != ACCESS_READ)
            refuse(request, lane, address, CUDA_ERROR_INVALID_ADDRESS_SPACE, "would change a kernel's parameter");
    }
    if (address - span.base >= span.size || request->size > span.base + span.size - address)
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is out of bounds");
    return span;
}

/* Finds the span of an access through the instruction's own address operand. */
static span_t find_operand_span(const request_t *request, unsigned lane, uint64_t address)
{
    if (address & (request->size - 1))
        refuse(request, lane, address, CUDA_ERROR_MISALIGNED_ADDRESS, "is misaligned");
    if (request->ins->space == SPACE_GLOBAL && address >= SHARED_WINDOW && address < CODE_WINDOW)
        refuse(request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is used as global memory");
    return find_span(request, lane, address);
}

static void count_traffic(const request_t *request, const span_t *span, uint64_t bytes)
{
    const machine_t *machine = request->warp->machine;
    if (!span->region)
        return;
    /* The switch sends a store back to its sender too. What it reads for a reduction enters no GPU. */
    if (span->region->is_behind_switch ? request->access == ACCESS_WRITE : is_on_peer(machine, span->region))
        request->warp->block->grid->counters
            .bytes_into[request->access == ACCESS_READ ? machine->gpu : span->region->gpu] += bytes;
}

static void locate_lane_by_lane(const request_t *request, lanes_t mask, targets_t *targets)
{
    FOR_LANES (lane, mask) {
        uint64_t address = address_of(request->warp, request->ins, lane);
        span_t span = find_operand_span(request, lane, address);
        targets->places[lane] = span.host + (address - span.base);
        targets->is_global |= span.region != NULL;
        targets->is_local |= span.base == LOCAL_WINDOW;
        targets->is_doorbell |= span.region && span.region->is_doorbell;
        count_traffic(request, &span, request->size);
    }
}

/* The lanes nearly always stay within one span, and then a few vector operations check them all. */
VECTORISED static void locate(const request_t *request, lanes_t mask, targets_t *targets)
{
    const instruction_t *ins = request->ins;
    const uint64_t *bases = row(request->warp, ins->src[0]);
    const unsigned leader = first_lane(mask);
    const uint64_t first = address_of(request->warp, ins, leader);
    const span_t span = find_operand_span(request, leader, first);
    targets->first_address = first;
    targets->is_global = span.region != NULL;
    targets->is_local = span.base == LOCAL_WINDOW;
    targets->is_doorbell = span.region && span.region->is_doorbell;
    targets->is_uniform = mask == 1U << leader || (ins->src[0] & OPERAND_CONSTANT && !targets->is_local);
    if (targets->is_uniform) {
        targets->places[leader] = span.host + (first - span.base);
        count_traffic(request, &span, request->size);
        return;
    }

    const uint64_t kept = ins->space == SPACE_SHARED || ins->space == SPACE_LOCAL ? UINT32_MAX : UINT64_MAX;
    const uint64_t start = generic_address(ins->space, 0) - span.base, offset = ins->offset;
    const uint64_t last = span.size - request->size, own = first - span.base;
    const uint64_t stride = targets->is_local ? request->warp->local_stride : 0;
    const uintptr_t host = (uintptr_t)span.host - leader * stride;
    uint64_t outside = 0, different = 0;
    for (uint64_t lane = 0; lane < LANES; lane++) {
        uint64_t is_active = -((uint64_t)mask >> lane & 1), at = ((bases[lane] + offset) & kept) + start;
        outside |= (at | (last - at)) & is_active; /* the top bit is set if `at` is before or after the span */
        different |= (at ^ own) & is_active;
        targets->places[lane] = (char *)(host + at + (uint64_t)(uint32_t)lane * (uint32_t)stride);
    }
    if (outside >> 63 || different & (request->size - 1)) {
        locate_lane_by_lane(request, mask, targets);
        return;
    }
    targets->is_uniform = !different && !targets->is_local;
    count_traffic(request, &span, request->size * (different ? __builtin_popcount(mask) : 1));
}

void gpusim_locate(warp_t *warp, const instruction_t *ins, access_t access, unsigned size, lanes_t mask,
                   targets_t *targets)
{
    locate(&(request_t){warp, ins, access, size}, mask, targets);
}

char *gpusim_locate_atomic(warp_t *warp, const instruction_t *ins, unsigned lane, uint64_t address, unsigned size)
{
    const request_t request = {warp, ins, ACCESS_ATOMIC, size};
    const span_t span = find_operand_span(&request, lane, address);
    count_traffic(&request, &span, size);
    return span.host + (address - span.base);
}

unsigned gpusim_locate_copies(warp_t *warp, const instruction_t *ins, access_t access, unsigned size, lanes_t mask,
                              uint64_t distances[GPUSIM_MAX_GPUS])
{
    const request_t request = {warp, ins, access, size};
    const unsigned leader = first_lane(mask);
    const uint64_t first = address_of(warp, ins, leader);
    const region_t *region = find_operand_span(&request, leader, first).region;
    if (!region || !region->copies)
        refuse(&request, leader, first, CUDA_ERROR_ILLEGAL_ADDRESS, "is no multicast address, which multimem needs");
    for (unsigned i = 0; i < region->copies->count; i++) {
        const multicast_copy_t *copy = &region->copies->items[i];
        const uint64_t bound = __atomic_load_n(&copy->size, __ATOMIC_ACQUIRE);
        FOR_LANES (lane, mask) {
            const uint64_t address = address_of(warp, ins, lane);
            if (address - region->base - copy->start < bound)
                continue;
            char why[96];
            snprintf(why, sizeof why, "is outside what GPU %d has bound to the warp's multicast object", copy->gpu);
            refuse(&request, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, why);
        }
        distances[i] = copy->address - copy->start - region->base;
    }
    return region->copies->count;
}

/* A GPU may make one store of those that a warp's lanes send to one address. Only .mmio promises that it does not. */
static bool is_merged_away(const warp_t *warp, const instruction_t *ins, lanes_t mask, unsigned lane)
{
    FOR_LANES (other, mask)
        if (!ins->is_mmio && other > lane && address_of(warp, ins, other) == address_of(warp, ins, lane))
            return true;
    return false;
}

void gpusim_store_to_doorbell(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    FOR_LANES (lane, mask) {
        if (is_merged_away(warp, ins, mask, lane))
            continue;
        const uint64_t address = address_of(warp, ins, lane);
        const cause_t cause = warp->check ? gpusim_check_doorbell_cause(warp, ins, lane) : 0;
        if (!gpusim_ring_doorbell(address, row(warp, ins->src[1])[lane], cause))
            refuse(&(request_t){warp, ins, ACCESS_WRITE, 8}, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS,
                   "is not at a doorbell register of an open NIC");
    }
    gpusim_note_progress(warp);
}

void gpusim_check_bytes(warp_t *warp, const instruction_t *ins, unsigned lane, uint64_t address, uint64_t size,
                        unsigned alignment, access_t access)
{
    request_t request = {warp, ins, access, size};
    if ((address | size) & (alignment - 1))
        refuse(&request, lane, address, CUDA_ERROR_MISALIGNED_ADDRESS, "is misaligned, in its address or its size");
    if (size)
        find_span(&request, lane, address);
}

static char *find_bytes(const request_t *request, unsigned lane, uint64_t address)
{
    span_t span = find_span(request, lane, address);
    count_traffic(request, &span, request->size);
    if (span.region && request->access == ACCESS_WRITE)
        gpusim_note_progress(request->warp);
    return span.host + (address - span.base);
}

void gpusim_read_bytes(warp_t *warp, const instruction_t *ins, unsigned lane, uint64_t address, void *to, size_t size)
{
    if (size)
        memcpy(to, find_bytes(&(request_t){warp, ins, ACCESS_READ, size}, lane, address), size);
}

void gpusim_write_bytes(warp_t *warp, const instruction_t *ins, unsigned lane, uint64_t address, const void *from,
                        size_t size)
{
    if (size)
        memcpy(find_bytes(&(request_t){warp, ins, ACCESS_WRITE, size}, lane, address), from, size);
}
