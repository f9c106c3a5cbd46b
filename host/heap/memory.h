/* Registered buffers: local memory that a program has prepared for transfers with onehop_register. */
#ifndef ONEHOP_HOST_HEAP_MEMORY_H
#define ONEHOP_HOST_HEAP_MEMORY_H
#include "ibgda/mr.h"

#include <stdbool.h>

typedef struct oh_world oh_world_t;

typedef struct oh_registration {
    struct oh_registration *next;
    char *buffer;
    size_t bytes;
    bool pinned_by_us;
    oh_mr_t mr; /* set if the NIC could register the buffer */
    int entry;
} oh_registration_t;

void oh_unregister_all(oh_world_t *world);

#endif
