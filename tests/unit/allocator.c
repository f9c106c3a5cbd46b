/* Seeded random operations on the heap's allocator and on a plain model of it: an owner for each byte. */
#include "host/heap/allocator.h"
#include "support.h"

#include <stdlib.h>

enum { CAPACITY = 3000, FREE = -1, N_STATES = OH_BLOCK_FREED + 1 };

typedef struct {
    int owner[CAPACITY]; /* the offset of its block, or FREE */
    oh_block_state_t state[CAPACITY];
} model_t;

static uint64_t model_room(const model_t *model, uint64_t min_offset, uint64_t alignment, uint64_t bytes)
{
    for (uint64_t offset = 0; offset + bytes <= CAPACITY; offset += alignment) {
        uint64_t clear = 0;
        while (offset >= min_offset && clear < bytes && model->owner[offset + clear] == FREE)
            clear++;
        if (clear == bytes)
            return offset;
    }
    return OH_NO_ROOM;
}

static void allocate(oh_allocator_t *allocator, model_t *model, uint64_t *seed)
{
    uint64_t min_offset = draw(seed, 3) ? 0 : draw(seed, CAPACITY + 10), alignment = UINT64_C(1) << draw(seed, 8);
    uint64_t bytes = 1 + draw(seed, draw(seed, 8) ? 40 : CAPACITY + 10);
    uint64_t offset = oh_allocator_find_room(allocator, min_offset, alignment, bytes);
    CHECK(offset == model_room(model, min_offset, alignment, bytes));
    if (offset == OH_NO_ROOM)
        return;
    oh_block_t block = {offset, bytes, (oh_block_state_t)draw(seed, N_STATES), 1, 1, malloc(sizeof(int))};
    CHECK(oh_allocator_insert(allocator, block));
    for (uint64_t i = offset; i < offset + bytes; i++) {
        model->owner[i] = (int)offset;
        model->state[i] = block.state;
    }
}

static void release(oh_allocator_t *allocator, model_t *model, uint64_t *seed)
{
    int byte = (int)draw(seed, CAPACITY), offset = model->owner[byte];
    CHECK((oh_allocator_block_at(allocator, (uint64_t)byte) != NULL) == (offset == byte));
    if (offset == FREE)
        return;
    oh_block_t *block = oh_allocator_block_at(allocator, (uint64_t)offset);
    uint64_t bytes = 0;
    for (int i = offset; i < CAPACITY && model->owner[i] == offset; i++, bytes++)
        model->owner[i] = FREE;
    CHECK(block && block->bytes == bytes);
    oh_allocator_remove(allocator, block);
}

static void compare_totals(const oh_allocator_t *allocator, const model_t *model)
{
    uint64_t totals[N_STATES] = {0};
    for (int i = 0; i < CAPACITY; i++)
        totals[model->state[i]] += model->owner[i] != FREE;
    for (int state = 0; state < N_STATES; state++)
        CHECK(oh_allocator_bytes_in(allocator, (oh_block_state_t)state) == totals[state]);
}

int main(void)
{
    for (uint64_t run = 0; run < 8; run++) {
        uint64_t seed = run;
        oh_allocator_t allocator = {.capacity = CAPACITY};
        static model_t model;
        for (int i = 0; i < CAPACITY; i++)
            model.owner[i] = FREE;
        CHECK(oh_allocator_find_room(&allocator, 0, 1, CAPACITY) == 0);
        CHECK(oh_allocator_find_room(&allocator, 1, 1, UINT64_MAX) == OH_NO_ROOM);
        CHECK(oh_allocator_find_room(&allocator, UINT64_MAX, 256, 1) == OH_NO_ROOM);
        for (int step = 0; step < 3000; step++) {
            (draw(&seed, 10) < 2 + run ? allocate : release)(&allocator, &model, &seed);
            compare_totals(&allocator, &model);
        }
        oh_allocator_clear(&allocator);
    }
    return 0;
}
