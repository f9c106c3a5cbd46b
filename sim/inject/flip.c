/* GPUSIM_FLIP: one bit of a transfer changes between two GPUs. The memory that it came from stays as it was. */
#include "inject/inject.h"
#include "memory/bus.h"

#include <inttypes.h>
#include <stdlib.h>

/* One lane's load or store, one asynchronous copy or one request of a NIC. */
typedef struct {
    path_t path;
    int gpu, peer, peer_node;
    uint64_t address, size; /* at the peer */
    const warp_t *warp;     /* NULL for a NIC */
    const instruction_t *ins;
} transfer_t;

/* What the way to the switch has done to the multimem.st in progress. */
static _Thread_local struct {
    bool is_decided;
    flip_t flip;
} at_switch;

static bool is_chosen_launch(rule_t *rule, const transfer_t *transfer)
{
    const uint64_t id = transfer->warp->block->grid->id;
    __typeof__(&rule->launches[0]) launches = &rule->launches[transfer->gpu];
    if (id > launches->newest) {
        launches->newest = id;
        launches->chosen = ++launches->count == rule->launch ? id : launches->chosen;
    }
    return rule->launch == ANY || id == launches->chosen;
}

/* Instructions are numbered as they first send something. */
static int64_t number_site(rule_t *rule, const instruction_t *ins)
{
    int64_t site = 0;
    while (site < rule->site_count && rule->sites[site] != ins)
        site++;
    if (site == rule->site_count && site < MAX_SITES)
        rule->sites[rule->site_count++] = ins;
    return site + 1;
}

static bool matches(rule_t *rule, const transfer_t *transfer)
{
    if (!allows(rule->path, transfer->path) || !allows(rule->gpu, transfer->gpu) ||
        !allows(rule->peer, transfer->peer) || !allows(rule->peer_node, transfer->peer_node) ||
        !allows(rule->bytes, (int64_t)transfer->size) || (int64_t)transfer->size < rule->min_bytes)
        return false;
    if (!transfer->warp)
        return !*rule->kernel && rule->launch == ANY && rule->site == ANY;
    return strstr(transfer->warp->block->grid->launch.image->kernel->symbol.name, rule->kernel) &&
           is_chosen_launch(rule, transfer) && allows(rule->site, number_site(rule, transfer->ins));
}

static char *describe_origin(rule_t *rule, const transfer_t *transfer)
{
    char *text = NULL;
    size_t length;
    FILE *out = transfer->warp ? open_memstream(&text, &length) : NULL;
    if (!out)
        return NULL;
    char *kernel = gpusim_readable_name(transfer->warp->block->grid->launch.image->kernel->symbol.name);
    fprintf(out, "\n  site %" PRId64 ", in kernel %s", number_site(rule, transfer->ins), kernel);
    gpusim_print_location(out, "at", transfer->ins);
    free(kernel);
    fclose(out);
    return text;
}

/* Returns the bit to flip, or -1. */
static int64_t offer(rule_t *rule, const transfer_t *transfer)
{
    if (!matches(rule, transfer) || !gpusim_is_struck(rule))
        return -1;
    const int64_t bit = rule->bit % (int64_t)(8 * transfer->size);
    char peer[48] = "the switch", *origin = describe_origin(rule, transfer);
    if (transfer->path != PATH_MULTICAST || rule->peer != ANY)
        snprintf(peer, sizeof peer, "GPU %d of node %d", transfer->peer, transfer->peer_node);
    gpusim_report_strike(RULE_FLIP, rule,
                         "bit %" PRId64 " of byte %" PRId64 " flips in transfer %" PRIu64 ", a %s of %" PRIu64
                         " bytes at 0x%" PRIx64 " between GPU %d and %s%s",
                         bit % 8, bit / 8, rule->tally.matched, gpusim_name_path(transfer->path), transfer->size,
                         transfer->address, transfer->gpu, peer, origin ? origin : "");
    free(origin);
    return bit;
}

/* Fills in the far end, and returns whether the transfer crosses a link. */
static bool find_peer(transfer_t *transfer)
{
    machine_t *machine = transfer->warp->machine;
    const region_t *region = gpusim_cached_region(machine, transfer->address);
    if (!region || !(region->is_behind_switch || is_on_peer(machine, region)))
        return false;
    transfer->gpu = machine->gpu;
    transfer->peer = region->gpu;
    transfer->peer_node = region->is_on_other_node ? region->node : gpusim_settings.node;
    return true;
}

void gpusim_enter_switch(void)
{
    at_switch.is_decided = false;
}

flip_t gpusim_choose_flip(const warp_t *warp, const instruction_t *ins, lanes_t mask, bool is_uniform, bool is_store,
                          unsigned size)
{
    HOLD_RULE(RULE_FLIP);
    flip_t flip = {0};
    if (!rule)
        return flip;
    const path_t path = ins->is_multimem ? is_store ? PATH_MULTICAST : PATH_REDUCE : is_store ? PATH_STORE : PATH_LOAD;
    const bool is_for_all_members = path == PATH_MULTICAST && rule->peer == ANY;
    if (is_for_all_members && at_switch.is_decided)
        return at_switch.flip;
    FOR_LANES (lane, is_uniform ? mask & -mask : mask) {
        transfer_t transfer = {path, .address = address_of(warp, ins, lane), .size = size, .warp = warp, .ins = ins};
        const int64_t bit = find_peer(&transfer) ? offer(rule, &transfer) : -1;
        if (bit >= 0)
            flip = (flip_t){flip.lanes | (is_uniform ? mask : 1U << lane), (unsigned)bit};
    }
    at_switch.is_decided = true;
    at_switch.flip = flip;
    return flip;
}

void gpusim_flip_registers(warp_t *warp, const instruction_t *ins, flip_t flip, unsigned part)
{
    uint64_t *values = row(warp, ins->dst[flip.bit / (8 * part)]);
    const uint64_t bit = UINT64_C(1) << flip.bit % (8 * part);
    FOR_LANES (lane, flip.lanes)
        values[lane] ^= bit == ins->sign_bit ? -bit : bit;
}

void gpusim_flip_copy(const async_copy_t *copy)
{
    HOLD_RULE(RULE_FLIP);
    const bool is_put = copy->destination < SHARED_WINDOW || copy->destination >= CODE_WINDOW;
    transfer_t transfer = {PATH_BULK, .address = is_put ? copy->destination : copy->source, .size = copy->source_size,
                           .warp = copy->warp, .ins = copy->ins};
    const int64_t bit = rule && find_peer(&transfer) ? offer(rule, &transfer) : -1;
    if (bit >= 0)
        ((unsigned char *)copy->data)[bit / 8] ^= 1U << bit % 8;
}

int64_t gpusim_bus_choose_flip(const timed_request_t *request, uint64_t address)
{
    HOLD_RULE(RULE_FLIP);
    const bool is_loopback = request->node == request->peer_node && request->nic == request->peer_nic;
    if (!rule || is_loopback || (request->kind != TIMED_WRITE && request->kind != TIMED_READ))
        return -1;
    const path_t path = request->kind == TIMED_WRITE ? PATH_NIC_WRITE : PATH_NIC_READ;
    return offer(rule, &(transfer_t){path, request->nic, request->peer_nic, request->peer_node, address, request->bytes,
                                     NULL, NULL});
}
