#include "host/heap/allocator.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

uint64_t oh_ledger_find_room(const oh_ledger_t *ledger, uint64_t least, uint64_t alignment, uint64_t bytes)
{
    if (least > ledger->capacity || bytes > ledger->capacity)
        return OH_NO_ROOM;
    uint64_t offset = oh_round_up(least, alignment);
    for (size_t i = 0; i < ledger->n_blocks && ledger->blocks[i].offset < offset + bytes; i++) {
        uint64_t after = oh_round_up(ledger->blocks[i].offset + ledger->blocks[i].bytes, alignment);
        offset = OH_MAX(offset, after);
    }
    return offset + bytes <= ledger->capacity ? offset : OH_NO_ROOM;
}

/* The index of the first block at `offset` or above. */
static size_t place_of(const oh_ledger_t *ledger, uint64_t offset)
{
    size_t low = 0, high = ledger->n_blocks;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ledger->blocks[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool oh_ledger_insert(oh_ledger_t *ledger, oh_block_t block)
{
    if (ledger->n_blocks == ledger->room) {
        size_t room = 2 * ledger->room + 16;
        oh_block_t *blocks = realloc(ledger->blocks, room * sizeof *blocks);
        if (!blocks)
            return false;
        ledger->blocks = blocks;
        ledger->room = room;
    }
    size_t place = place_of(ledger, block.offset);
    memmove(ledger->blocks + place + 1, ledger->blocks + place, (ledger->n_blocks++ - place) * sizeof block);
    ledger->blocks[place] = block;
    return true;
}

oh_block_t *oh_ledger_block_at(const oh_ledger_t *ledger, uint64_t offset)
{
    size_t place = place_of(ledger, offset);
    return place < ledger->n_blocks && ledger->blocks[place].offset == offset ? &ledger->blocks[place] : NULL;
}

void oh_ledger_remove(oh_ledger_t *ledger, oh_block_t *block)
{
    free(block->members);
    ledger->n_blocks--;
    memmove(block, block + 1, (size_t)(ledger->blocks + ledger->n_blocks - block) * sizeof *block);
}

uint64_t oh_ledger_bytes_in(const oh_ledger_t *ledger, oh_block_state_t state)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < ledger->n_blocks; i++)
        bytes += ledger->blocks[i].state == state ? ledger->blocks[i].bytes : 0;
    return bytes;
}

void oh_ledger_clear(oh_ledger_t *ledger)
{
    for (size_t i = 0; i < ledger->n_blocks; i++)
        free(ledger->blocks[i].members);
    free(ledger->blocks);
    *ledger = (oh_ledger_t){0};
}
