/* What an instruction does to memory. A store leaves its stamp in the shadow of its words, and a strong load notes the
 * stamps that it finds. A weak load notes none: in a correct program something else has ordered it. */
#include "memory/access.h"
#include "model/record/targets.h"

static void find_addresses(const warp_t *warp, const instruction_t *ins, uint64_t *addresses)
{
    for (unsigned lane = 0; lane < LANES; lane++)
        addresses[lane] = address_of(warp, ins, lane);
}

static effect_t *add_effect(effects_t *effects, effect_t effect)
{
    effects->count -= effects->count == MAX_EFFECTS;
    effects->items[effects->count] = effect;
    return &effects->items[effects->count++];
}

static effect_t access_to(target_t target, event_kind_t kind, uint8_t detail, lanes_t lanes, uint32_t bytes)
{
    return (effect_t){kind, detail, lanes, target.place, bytes, 0, target.extent};
}

static bool is_on_same_segment(const effect_t *one, const effect_t *other)
{
    return one->kind == other->kind && one->place == other->place && one->extent.segment == other->extent.segment;
}

/* The lanes that go to one segment make one transfer. */
static effect_t *add_bytes(effects_t *effects, effect_t access)
{
    for (effect_t *effect = effects->items + effects->count; !(access.detail & IS_BULK) && effect-- > effects->items;) {
        if (is_on_same_segment(effect, &access)) {
            effect->lanes |= access.lanes;
            effect->amount += access.amount;
            effect->extent.sectors |= access.extent.sectors;
            return effect;
        }
    }
    return add_effect(effects, access);
}

static stamp_t stamp_of(effect_t *store)
{
    if (!store->stamp)
        store->stamp = gpusim_new_stamp();
    return store->stamp;
}

/* Adds a store that needs a stamp of its own. Its sector may be travelling already, for another lane. */
static stamp_t add_word(effects_t *effects, effect_t access)
{
    for (const effect_t *effect = effects->items; effect < effects->items + effects->count; effect++)
        if (is_on_same_segment(effect, &access))
            access.extent.sectors &= ~effect->extent.sectors;
    access.stamp = gpusim_new_stamp();
    return add_effect(effects, access)->stamp;
}

static unsigned access_bytes(const instruction_t *ins)
{
    unsigned size = gpusim_types[gpusim_types[ins->type].element].bits / 8;
    if (ins->timing == TIMING_LOAD || ins->timing == TIMING_STORE)
        return size * (ins->timing == TIMING_LOAD ? ins->dst_count : ins->src_count - 1);
    return gpusim_types[ins->type].bits / 8;
}

static uint64_t value_at(target_t target, unsigned size)
{
    uint64_t value = 0;
    memcpy(&value, target.bytes, LESSER(size, sizeof value));
    return value;
}

/* Some kernels poll for a peer's weak stores. Stamps take twice the memory of what they describe, so weak stores leave
 * none in the buffers that only one GPU can reach, which are the largest. */
static bool may_be_polled(const warp_t *warp, target_t target)
{
    const region_t *region = warp->log->region;
    return target.place >= PLACE_CLUSTER || region->kind != REGION_DEVICE || __builtin_popcountll(region->writers) > 1;
}

/* Returns whether other threads can see the store. */
static bool stamp_store(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    effects_t *effects = warp->log->fresh;
    const unsigned size = access_bytes(ins);
    const bool is_strong = ins->order != ORDER_WEAK;
    uint64_t addresses[LANES];
    find_addresses(warp, ins, addresses);
    for (lanes_t rest = mask; rest;) {
        run_t run = gpusim_next_run(warp, addresses, rest, size, is_strong);
        rest &= ~run.lanes;
        if (!run.target.cells)
            continue;
        const effect_t store = access_to(run.target, EVENT_STORE, 0, run.lanes, run.bytes);
        if (is_strong && ins->src_count == 2 && run.bytes == size) /* it may be a flag */
            gpusim_replace_stamp(run.target.cells, size, add_word(effects, store), value_at(run.target, size));
        else if (is_strong || may_be_polled(warp, run.target))
            stamp_cells(run.target.cells, run.target.skew + run.bytes, stamp_of(add_bytes(effects, store)));
        else
            add_bytes(effects, store);
    }
    return addresses[first_lane(mask)] < LOCAL_WINDOW;
}

/* An update shows all those before it, so its stamp leads on to the one that it replaces. */
static void add_update(effects_t *effects, effect_t update, target_t target, unsigned size)
{
    update.stamp = add_word(effects, update);
    stamp_t earlier = gpusim_replace_stamp(target.cells, size, update.stamp, value_at(target, size));
    if (earlier && update.stamp)
        add_effect(effects, (effect_t){EVENT_FOLLOWS, 0, update.lanes, 0, (uint32_t)update.stamp, earlier, {0}});
}

void gpusim_record_update(warp_t *warp, unsigned lane, uint64_t address, unsigned size)
{
    effects_t *effects = warp->log->fresh;
    target_t target = gpusim_find_target(warp, address, size, true);
    if (!target.cells)
        return;
    stamp_t present = __atomic_load_n(target.cells, __ATOMIC_RELAXED);
    for (unsigned i = 0; i < effects->count; i++) {
        if (effects->items[i].kind == EVENT_STORE && effects->items[i].stamp == present) {
            effects->items[i].amount += size;
            return;
        }
    }
    add_update(effects, access_to(target, EVENT_STORE, 0, 1U << lane, size), target, size);
}

/* The bytes count as landed when the mbarrier has changed. One that several blocks get crosses L2 only once. */
static void note_copy_to_blocks(warp_t *warp, const instruction_t *ins, unsigned lane, effect_t transfer)
{
    effects_t *effects = warp->log->fresh;
    const uint64_t address = generic_address(SPACE_SHARED, row(warp, ins->src[3])[lane]);
    if (ins->variant != COPY_TO_SEVERAL_BLOCKS) {
        const target_t mbarrier = gpusim_find_target(warp, address, 8, true);
        transfer.place = ins->variant == COPY_BETWEEN_BLOCKS ? mbarrier.place : transfer.place;
        if (mbarrier.cells)
            add_update(effects, transfer, mbarrier, 8);
        return;
    }
    const stamp_t loaded = add_word(effects, transfer);
    FOR_LANES (rank, (uint16_t)row(warp, ins->src[4])[lane]) {
        const target_t mbarrier = gpusim_find_target(warp, map_to_rank(warp->block, address, rank), 8, true);
        if (!mbarrier.cells)
            continue;
        add_update(effects, access_to(mbarrier, EVENT_STORE, 0, 1U << lane, 0), mbarrier, 8);
        add_effect(effects, (effect_t){EVENT_FOLLOWS, 0, 1U << lane, 0, (uint32_t)*mbarrier.cells, loaded, {0}});
    }
}

static void note_copy(warp_t *warp, const instruction_t *ins, unsigned lane)
{
    effects_t *effects = warp->log->fresh;
    const bool is_store = ins->space == SPACE_GLOBAL;
    const uint32_t size = row(warp, ins->src[2])[lane];
    if (ins->variant == COPY_BETWEEN_BLOCKS) {
        note_copy_to_blocks(warp, ins, lane, access_to((target_t){0}, EVENT_STORE, IS_BULK, 1U << lane, size));
        return;
    }
    target_t target =
        gpusim_find_target(warp, is_store ? address_of(warp, ins, lane) : row(warp, ins->src[1])[lane], size, false);
    if (!target.cells)
        return;
    if (is_store) {
        stamp_cells(target.cells, size,
                    stamp_of(add_bytes(effects, access_to(target, EVENT_STORE, IS_BULK, 1U << lane, size))));
    } else if (ins->operation == COPY_BULK) {
        note_copy_to_blocks(warp, ins, lane, access_to(target, EVENT_LOAD, IS_BULK, 1U << lane, size));
    } else {
        add_bytes(effects, access_to(target, EVENT_LOAD, 0, 1U << lane, size));
    }
}

static void add_sightings(warp_t *warp, const instruction_t *ins, run_t run, uint64_t address, unsigned size)
{
    const unsigned words = (run.target.skew + run.bytes + 3) / 4;
    if (run.target.place == PLACE_HOST)
        gpusim_stamp_host_stores(warp->log->region, address, run.bytes);
    for (unsigned word = 0, end; word < words; word = end) {
        stamp_t stamp = __atomic_load_n(&run.target.cells[word], __ATOMIC_RELAXED);
        for (end = word + 1; end < words && __atomic_load_n(&run.target.cells[end], __ATOMIC_RELAXED) == stamp;)
            end++;
        lanes_t lanes = run.lanes;
        unsigned first = 0;
        if (run.bytes > size && size >= 4) {
            first = word * 4 / size;
            lanes = ALL_LANES >> (LANES - ((end * 4 + size - 1) / size - first)) << (run.first + first);
        }
        stamp = gpusim_store_awaited(warp, ins, run.first + first, address + (uint64_t)first * size, stamp);
        if (stamp)
            add_effect(warp->log->fresh, (effect_t){EVENT_AWAIT_STORE, 0, lanes, run.target.place, 0, stamp, {0}});
    }
}

VECTORISED static void hash_look(const warp_t *warp, const instruction_t *ins, const uint64_t *addresses, look_t *look)
{
    uint64_t digests[LANES] = {0};
    for (unsigned i = 0; i < ins->dst_count; i++) {
        if (ins->dst[i] & OPERAND_PREDICATE) {
            FOR_LANES (lane, predicate(warp, ins->dst[i]))
                digests[lane]++;
            continue;
        }
        const uint64_t *values = row(warp, ins->dst[i]);
        for (unsigned lane = 0; lane < LANES; lane++)
            digests[lane] = (digests[lane] << 23 | digests[lane] >> 41) + (values[lane] & ins->value_bits);
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        look->addresses[lane] = hash(addresses[lane]);
        look->values[lane] = hash(digests[lane]);
    }
}

static bool has_stored(const effects_t *effects)
{
    for (unsigned i = 0; i < effects->count; i++)
        if (effects->items[i].kind == EVENT_STORE)
            return true;
    return false;
}

/* The host decides who draws which ticket from a counter, so a plain atomic waits for no other. */
static bool awaits_its_value(const instruction_t *ins, const effects_t *effects)
{
    return has_stored(effects) ? ins->timing == TIMING_SWAP || acquires(ins) : ins->order != ORDER_WEAK;
}

/* A fence straight after it makes it an acquire, as where the last to arrive goes on with the work of all. */
static void note_update_for_fence(warp_log_t *log, const instruction_t *ins)
{
    const effect_t *update = log->fresh->items;
    if (!log->fresh->count)
        return;
    log->last_update.lanes = 0;
    if (ins->timing == TIMING_ATOMIC && ins->dst_count && !ins->has_unused_result && update->kind == EVENT_STORE)
        log->last_update = (effect_t){EVENT_AWAIT_STORE, 0, update->lanes, update->place, 0, update->stamp, {0}};
}

static void run_update(warp_t *warp, const instruction_t *ins, lanes_t mask, const uint64_t *addresses)
{
    place_t places[LANES];
    bool has_several = false;
    FOR_LANES (lane, mask) {
        places[lane] = gpusim_find_target(warp, addresses[lane], 1, false).place;
        has_several |= places[lane] != places[first_lane(mask)];
    }
    if (has_several)
        gpusim_update_whole(warp, ins, mask, places);
    else
        ins->run(warp, ins, mask);
}

/* Runs an instruction that reads memory. Returns whether it repeats a failed poll. */
static bool run_reading(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    effects_t *effects = warp->log->fresh;
    const unsigned size = access_bytes(ins);
    const bool is_strong = ins->order != ORDER_WEAK;
    uint64_t addresses[LANES]; /* a result may overwrite them */
    find_addresses(warp, ins, addresses);
    if (is_strong && ins->timing == TIMING_LOAD)
        gpusim_run_whole(ins->run, warp, ins, mask,
                         gpusim_find_target(warp, addresses[first_lane(mask)], size, false).place);
    else if (ins->timing == TIMING_ATOMIC)
        run_update(warp, ins, mask, addresses);
    else
        ins->run(warp, ins, mask);
    const bool awaits = awaits_its_value(ins, effects);
    const bool uses_l1 = !is_strong && !ins->skips_l1;
    bool is_look = false;
    for (lanes_t rest = ins->dst_count && !ins->has_unused_result ? mask : 0; rest;) {
        run_t run = gpusim_next_run(warp, addresses, rest, size, is_strong);
        rest &= ~run.lanes;
        if (!run.target.cells)
            continue;
        is_look = is_strong;
        const uint8_t detail = uses_l1 && run.target.place != PLACE_CLUSTER ? USES_L1 : 0;
        add_bytes(effects, access_to(run.target, EVENT_LOAD, detail, run.lanes, run.bytes));
        if (awaits)
            add_sightings(warp, ins, run, addresses[run.first], size);
    }
    if (!is_look)
        return false;
    look_t look = {.ins = ins, .lanes = mask, .idle = ALL_LANES};
    hash_look(warp, ins, addresses, &look);
    return gpusim_note_look(warp->log, &look);
}

/* Constants are operands of other instructions, so only a warp's first use of a line can cost anything. */
static void note_constant(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    const uint64_t line = address_of(warp, ins, first_lane(mask)) / LINE_BYTES;
    uint64_t *known = &warp->log->constant_lines[line % CONSTANT_LINES];
    if (*known == line)
        return;
    *known = line;
    target_t target = gpusim_find_target(warp, address_of(warp, ins, first_lane(mask)), 1, false);
    if (!target.cells)
        return;
    target.extent = gpusim_extent_of(warp->log->region, line * LINE_BYTES, LINE_BYTES);
    add_effect(warp->log->fresh, access_to(target, EVENT_LOAD, USES_L1 | IS_CONSTANT, mask, LINE_BYTES));
}

/* A multimem's lanes are taken to lie side by side. */
static effect_t switch_access(warp_t *warp, const instruction_t *ins, lanes_t mask, event_kind_t kind, uint8_t detail)
{
    const uint32_t bytes = access_bytes(ins) * __builtin_popcount(mask);
    const extent_t extent = {0, sectors_of(0, bytes)};
    return (effect_t){kind, detail, mask, place_of_gpu(gpusim_settings.node, warp->machine->gpu), bytes, 0, extent};
}

void gpusim_record_copy(warp_t *warp, const instruction_t *ins, lanes_t mask, handler_t *plain)
{
    const target_t target = gpusim_find_target(warp, address_of(warp, ins, first_lane(mask)), access_bytes(ins), false);
    if (ins->timing == TIMING_STORE) {
        stamp_store(warp, ins, mask);
    } else {
        effect_t *answer = add_effect(warp->log->fresh, switch_access(warp, ins, mask, EVENT_TO_SWITCH, FOR_LOAD));
        answer->place = target.place;
        answer->extent.segment = target.extent.segment;
    }
    gpusim_run_whole(plain, warp, ins, mask, target.place);
}

/* A store goes to the switch once, and on to each member. A reduction goes the other way. */
static bool run_multimem(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    effects_t *effects = warp->log->fresh;
    const bool is_store = ins->timing == TIMING_STORE;
    if (is_store)
        add_effect(effects, switch_access(warp, ins, mask, EVENT_TO_SWITCH, 0));
    ins->run(warp, ins, mask);
    if (!is_store)
        add_effect(effects, switch_access(warp, ins, mask, EVENT_LOAD, 0));
    for (unsigned i = 0; i < effects->count; i++)
        if (effects->items[i].kind != EVENT_TO_SWITCH)
            effects->items[i].detail = FROM_SWITCH;
    return is_store;
}

static void note_arrival_in_cluster(warp_t *warp, lanes_t mask)
{
    cluster_t *cluster = warp->block->cluster;
    if (!cluster->phase_stamp)
        cluster->phase_stamp = gpusim_new_stamp();
    warp->log->cluster_phase = cluster->phase_stamp;
    add_effect(warp->log->fresh, (effect_t){EVENT_STORE, .lanes = mask, PLACE_CLUSTER, .stamp = cluster->phase_stamp});
}

bool gpusim_run_with_effects(warp_t *warp, entry_t *entry)
{
    const instruction_t *ins = entry->ins;
    const lanes_t mask = entry->active;
    effects_t *effects = warp->log->fresh;
    if (ins->is_multimem)
        return run_multimem(warp, ins, mask);
    bool changes = false;
    switch (ins->timing) {
    case TIMING_LOAD:
    case TIMING_ATOMIC:
    case TIMING_SWAP:
    case TIMING_MBARRIER_TEST:
        entry->repeats_poll = run_reading(warp, ins, mask);
        note_update_for_fence(warp->log, ins);
        return has_stored(effects);
    case TIMING_STORE:
        changes = stamp_store(warp, ins, mask);
        note_update_for_fence(warp->log, ins);
        if (!effects->count)
            break;
        if (effects->items[0].place == PLACE_HOST && ins->order != ORDER_WEAK && ins->src_count == 2 &&
            !(warp->log->region && warp->log->region->is_doorbell))
            gpusim_store_host_flags(warp, ins, mask);
        else
            gpusim_run_whole(ins->run, warp, ins, mask, effects->items[0].place);
        return changes;
    case TIMING_CONSTANT:
        note_constant(warp, ins, mask);
        break;
    case TIMING_MBARRIER_CHANGE:
        FOR_LANES (lane, mask)
            gpusim_record_update(warp, lane, address_of(warp, ins, lane), 8);
        changes = true;
        break;
    case TIMING_COPY:
        FOR_LANES (lane, mask)
            note_copy(warp, ins, lane);
        changes = true;
        break;
    case TIMING_CLOCK: /* it tells the host's time, so a loop that only reads it is a wait like any other */
        gpusim_note_look(warp->log, &(look_t){.ins = ins, .lanes = mask, .idle = ALL_LANES});
        break;
    case TIMING_FENCE:
        if (warp->log->last_update.lanes & mask)
            add_effect(effects, warp->log->last_update);
        warp->log->last_update.lanes &= ~mask;
        if (fence_scope(ins) == SCOPE_SYS || (fence_scope(ins) == SCOPE_GPU && gpusim_has_nic()))
            gpusim_pause_for_fence(warp);
        break;
    case TIMING_ARRIVE_IN_CLUSTER:
        note_arrival_in_cluster(warp, mask);
        changes = true;
        break;
    case TIMING_AWAIT_CLUSTER:
        add_effect(effects, (effect_t){EVENT_AWAIT_CLUSTER, .lanes = mask, .stamp = warp->log->cluster_phase});
        break;
    case TIMING_SLEEP:
        add_effect(effects, (effect_t){EVENT_SLEEP, .lanes = mask, .amount = row(warp, ins->src[0])[first_lane(mask)]});
        break;
    case TIMING_AWAIT_COPIES:
        add_effect(effects, (effect_t){EVENT_AWAIT_LOADS, .lanes = mask,
                                       .amount = ins->src_count ? row(warp, ins->src[0])[first_lane(mask)] + 1 : 0});
        break;
    default:
        break;
    }
    ins->run(warp, ins, mask);
    return changes;
}
