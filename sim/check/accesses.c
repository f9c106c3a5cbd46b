/* Loads, stores and atomics of a checked run. */
#include "check/words.h"
#include "inject/inject.h"

#include <assert.h>

enum { MAX_ACCESS_BYTES = 32, MAX_CHUNKS = MAX_ACCESS_BYTES / sizeof(chunk_t) };

/* For each element of an instruction in turn, whether it is to be stale where it may be. */
static uint64_t choose_staleness(warp_t *warp)
{
    uint64_t bits = roll(&warp->check->dice);
    return bits % 4 < 2 ? 0 : bits % 4 == 2 ? UINT64_MAX : roll(&warp->check->dice);
}

/* Whether one cell can speak for all of an access, as it nearly always can. */
ALWAYS_INLINE bool are_alike(const visit_t *visit, const cell_t *cells, unsigned size)
{
    stamp_t differences = 0;
    for (unsigned i = 1; i < size / 4; i++)
        differences |= (cells[i].write ^ cells[0].write) | (cells[i].read ^ cells[0].read);
    return size >= 4 && !differences && !visit->is_host_memory;
}

/* The part of an access that arrives whole, from offset `at`: the reader's element, or the writer's if that is less. */
static unsigned whole_bytes(visit_t *visit, lanes_t lanes, const cell_t *cell, unsigned at, unsigned size)
{
    unsigned whole = LESSER(GREATER(element_bytes(visit->ins), 4), size);
    unsigned written = bytes_in_flight(visit, lanes, cell, LESSER(size, 4));
    whole = written >= 4 ? LESSER(whole, written) : whole;
    return at ? LESSER(whole, at & -at) : whole;
}

static void load_by_element(visit_t *visit, lanes_t lanes, cell_t *cells, uint64_t address, unsigned size, char *value,
                            uint64_t *staleness)
{
    for (unsigned at = 0, whole; at < size; at += whole, *staleness = *staleness << 63 | *staleness >> 1) {
        cell_t *cell = &cells[at / 4];
        whole = whole_bytes(visit, lanes, cell, at, size);
        if (*staleness & 1 && bytes_in_flight(visit, lanes, cell, whole) >= whole) {
            read_before(cell, whole, value + at);
            take_offer(visit, cell, WHOLE_WORD);
            if (roll(&visit->warp->check->dice) % 2)
                mark_observed(cell, whole);
            continue;
        }
        for (unsigned word = at; word < at + whole; word += 4)
            read_word(visit, lanes, &cells[word / 4], address + word, value + word, LESSER(whole, 4));
    }
}

ALWAYS_INLINE void load_lane(visit_t *visit, lanes_t lanes, uint64_t address, const char *place, unsigned size,
                             chunk_t *value, uint64_t *staleness)
{
    cell_t *cells = cell_at(visit, address);
    for (unsigned at = 0; at < size; at += sizeof(chunk_t))
        value[at / sizeof(chunk_t)] = read_chunk(place + at, LESSER(size, sizeof(chunk_t)));
    if (!cells)
        return;
    if (!are_alike(visit, cells, size) || (*staleness && may_be_in_flight(visit, lanes, cells->write))) {
        load_by_element(visit, lanes, cells, address, size, (char *)value, staleness);
        return;
    }
    const cell_t old = *cells;
    read_word(visit, lanes, cells, address, (char *)value, 4);
    for (unsigned i = 1; i < size / 4 && (cells->write != old.write || cells->read != old.read); i++) {
        cells[i].write = cells->write;
        cells[i].read = cells->read;
    }
}

ALWAYS_INLINE void load(warp_t *warp, const instruction_t *ins, lanes_t mask, unsigned part, unsigned count)
{
    const unsigned size = part * count, polled = LESSER(size, sizeof(chunk_t));
    targets_t targets;
    gpusim_locate(warp, ins, ACCESS_READ, size, mask, &targets);
    const flip_t flip = flip_of(warp, ins, mask, &targets, false, size);
    visit_t visit;
    gpusim_begin_visit(&visit, warp, ins, ACCESS_READ, mask);
    uint64_t staleness = is_strong(&visit) ? choose_staleness(warp) : 0;
    poll_t polls[MAX_CHUNKS];
    for (unsigned i = 0; i < size / polled; i++) {
        polls[i].ins = ins;
        polls[i].address = targets.first_address + (uint64_t)i * polled;
        polls[i].size = polled;
        polls[i].digest = polls[i].count = 0;
    }
    uint64_t *rows[MAX_VECTOR];
    for (unsigned i = 0; i < count; i++)
        rows[i] = row(warp, ins->dst[i]);
    FOR_LANES (lane, targets.is_uniform ? mask & -mask : mask) {
        chunk_t value[MAX_CHUNKS];
        const lanes_t lanes = targets.is_uniform ? mask : 1U << lane;
        load_lane(&visit, lanes, address_of(warp, ins, lane), targets.places[lane], size, value, &staleness);
        for (unsigned i = 0; i < size / polled; i++) {
            polls[i].digest = mix_into_digest(polls[i].digest, value[i][0], value[i][1]);
            polls[i].places[polls[i].count++] = targets.places[lane] + (size_t)i * polled;
        }
        for (unsigned i = 0; i < count; i++)
            rows[i][lane] = (read_chunk((char *)value + (size_t)i * part, part)[0] ^ ins->sign_bit) - ins->sign_bit;
    }
    for (unsigned i = 0; targets.is_uniform && i < count; i++)
        FOR_LANES (lane, mask)
            rows[i][lane] = rows[i][first_lane(mask)];
    gpusim_end_visit(&visit);
    if (flip.lanes)
        gpusim_flip_registers(warp, ins, flip, part);
    if (!is_strong(&visit) || targets.is_local)
        return;
    gpusim_see_offer(warp, ins, mask, visit.offered);
    for (unsigned i = 0; i < size / polled; i++)
        gpusim_note_poll(warp, &polls[i]);
}

static void store_by_element(visit_t *visit, unsigned lane, cell_t *cells, uint64_t address, char *place,
                             const char *value, unsigned size)
{
    const unsigned element = LESSER(GREATER(element_bytes(visit->ins), 4), size);
    for (unsigned at = 0; at < size; at += element) {
        if (cells && is_strong(visit) && lands_later(visit, lane, &cells[at / 4], element)) {
            mark_observed(&cells[at / 4], element);
            continue;
        }
        if (cells)
            write_element(visit, lane, &cells[at / 4], address + at, place + at, value + at, element);
        write_chunk(place + at, element, read_chunk(value + at, element));
    }
}

ALWAYS_INLINE void store_lane(visit_t *visit, unsigned lane, uint64_t address, char *place, const chunk_t *value,
                              unsigned size)
{
    cell_t *cells = cell_at(visit, address);
    bool has_equal_word = false;
    for (unsigned at = 0; !is_strong(visit) && at + 4 <= size; at += 4)
        has_equal_word |= memcmp(place + at, (const char *)value + at, 4) == 0;
    if (!cells || size > sizeof *value || has_equal_word || !are_alike(visit, cells, size) ||
        may_be_in_flight(visit, 1U << lane, cells->write)) {
        store_by_element(visit, lane, cells, address, place, (const char *)value, size);
        return;
    }
    write_word(visit, lane, cells, address, place, (const char *)value, 4);
    visit->record->element_bytes = GREATER(element_bytes(visit->ins), 4);
    for (unsigned i = 1; i < size / 4; i++) {
        cells[i].write = cells->write;
        cells[i].read = cells->read;
        memcpy(cells[i].before, place + (size_t)4 * i, 4);
    }
    write_chunk(place, size, *value);
}

ALWAYS_INLINE void store(warp_t *warp, const instruction_t *ins, lanes_t mask, unsigned part, unsigned count)
{
    targets_t targets;
    gpusim_locate(warp, ins, ACCESS_WRITE, part * count, mask, &targets);
    gpusim_order_before(warp, ins, mask);
    if (targets.is_doorbell) {
        gpusim_store_to_doorbell(warp, ins, mask);
        return;
    }
    const flip_t flip = flip_of(warp, ins, mask, &targets, true, part * count);
    visit_t visit;
    gpusim_begin_visit(&visit, warp, ins, ACCESS_WRITE, mask);
    const uint64_t *rows[MAX_VECTOR];
    for (unsigned i = 0; i < count; i++)
        rows[i] = row(warp, ins->src[1 + i]);
    FOR_LANES (lane, mask) {
        uint64_t halves[2 * MAX_CHUNKS] = {0};
        for (unsigned i = 0; i < count; i++)
            halves[i * part / 8] |= (rows[i][lane] & UINT64_MAX >> (64 - part * 8)) << i * part * 8 % 64;
        halves[flip.bit / 64] ^= (uint64_t)(flip.lanes >> lane & 1) << flip.bit % 64;
        const chunk_t value[MAX_CHUNKS] = {{halves[0], halves[1]}, {halves[2], halves[3]}};
        char *place = targets.places[targets.is_uniform ? first_lane(mask) : lane];
        store_lane(&visit, lane, address_of(warp, ins, lane), place, value, part * count);
    }
    gpusim_end_visit(&visit);
    if (targets.is_global) {
        gpusim_note_progress(warp);
        gpusim_shuffle_after_write(warp);
    }
}

/* The common forms are compiled apart, with their loops unrolled. */
#define DEFINE_HANDLER(name, move)                                                                                     \
    void name(warp_t *warp, const instruction_t *ins, lanes_t mask)                                                    \
    {                                                                                                                  \
        const unsigned part = gpusim_types[gpusim_types[ins->type].element].bits / 8, count = ins->variant;            \
        if (part == 4 && count == 1)                                                                                   \
            move(warp, ins, mask, 4, 1);                                                                               \
        else if (part == 4 && count == 4)                                                                              \
            move(warp, ins, mask, 4, 4);                                                                               \
        else if (part == 8 && count == 1)                                                                              \
            move(warp, ins, mask, 8, 1);                                                                               \
        else if (part == 8 && count == 2)                                                                              \
            move(warp, ins, mask, 8, 2);                                                                               \
        else                                                                                                           \
            move(warp, ins, mask, part, count);                                                                        \
    }
DEFINE_HANDLER(gpusim_check_load, load)
DEFINE_HANDLER(gpusim_check_store, store)

chunk_t gpusim_check_update(warp_t *warp, const instruction_t *ins, unsigned lane, unsigned offset, unsigned size,
                            update_t *update, char *place, chunk_t *updated)
{
    const uint64_t address = address_of(warp, ins, lane) + offset;
    visit_t visit;
    gpusim_begin_visit(&visit, warp, ins, ACCESS_ATOMIC, 1U << lane);
    cell_t *cells = cell_at(&visit, address);
    assert(cells); /* atomics on a stack or on constants have faulted by now */
    chunk_t old = {0};
    size = LESSER(size, sizeof old);
    if (lands_later(&visit, lane, cells, size)) {
        read_before(cells, size, (char *)&old);
        *updated = update(warp, ins, lane, offset, old);
        take_offer(&visit, cells, WHOLE_WORD);
        mark_observed(cells, size);
    } else {
        for (unsigned at = 0; at < size; at += 4)
            read_word(&visit, 1U << lane, &cells[at / 4], address + at, place + at, LESSER(size, 4));
        /* The lock keeps out kernels, but not the host or a copy engine. */
        do {
            old = read_chunk(place, size);
            *updated = update(warp, ins, lane, offset, old);
        } while (!gpusim_swap_if_unchanged(place, size, old, *updated));
        chunk_t before = old;
        write_element(&visit, lane, cells, address, (char *)&before, (const char *)updated, size);
    }
    gpusim_end_visit(&visit);
    if (ins->dst_count) /* a `red` acquires nothing */
        gpusim_see_offer(warp, ins, 1U << lane, visit.offered);
    if (visit.region && memcmp(&old, updated, size) != 0)
        gpusim_shuffle_after_write(warp);
    return old;
}
