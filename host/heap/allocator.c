/* A first-fit allocator over a sorted array of blocks. */
#include "host/heap/allocator.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

uint64_t oh_allocator_find_room(const oh_allocator_t *allocator, uint64_t min_offset, uint64_t alignment,
                                uint64_t bytes)
{
    if (min_offset > allocator->capacity || bytes > allocator->capacity)
        return OH_NO_ROOM;
    uint64_t offset = oh_round_up(min_offset, alignment);
    for (size_t i = 0; i < allocator->n_blocks && allocator->blocks[i].offset < offset + bytes; i++) {
        uint64_t after = oh_round_up(allocator->blocks[i].offset + allocator->blocks[i].bytes, alignment);
        offset = OH_MAX(offset, after);
    }
    return offset + bytes <= allocator->capacity ? offset : OH_NO_ROOM;
}

/* The index of the first block at `offset` or above. */
static size_t index_of(const oh_allocator_t *allocator, uint64_t offset)
{
    size_t low = 0, high = allocator->n_blocks;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocator->blocks[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool oh_allocator_insert(oh_allocator_t *allocator, oh_block_t block)
{
    if (allocator->n_blocks == allocator->max_blocks) {
        size_t max_blocks = 2 * allocator->max_blocks + 16;
        oh_block_t *blocks = realloc(allocator->blocks, max_blocks * sizeof *blocks);
        if (!blocks)
            return false;
        allocator->blocks = blocks;
        allocator->max_blocks = max_blocks;
    }
    size_t index = index_of(allocator, block.offset);
    memmove(allocator->blocks + index + 1, allocator->blocks + index, (allocator->n_blocks++ - index) * sizeof block);
    allocator->blocks[index] = block;
    return true;
}

oh_block_t *oh_allocator_block_at(const oh_allocator_t *allocator, uint64_t offset)
{
    size_t index = index_of(allocator, offset);
    return index < allocator->n_blocks && allocator->blocks[index].offset == offset ? &allocator->blocks[index] : NULL;
}

void oh_allocator_remove(oh_allocator_t *allocator, oh_block_t *block)
{
    free(block->members);
    allocator->n_blocks--;
    memmove(block, block + 1, (size_t)(allocator->blocks + allocator->n_blocks - block) * sizeof *block);
}

uint64_t oh_allocator_bytes_in(const oh_allocator_t *allocator, oh_block_state_t state)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < allocator->n_blocks; i++)
        bytes += allocator->blocks[i].state == state ? allocator->blocks[i].bytes : 0;
    return bytes;
}

void oh_allocator_clear(oh_allocator_t *allocator)
{
    for (size_t i = 0; i < allocator->n_blocks; i++)
        free(allocator->blocks[i].members);
    free(allocator->blocks);
    *allocator = (oh_allocator_t){0};
}
