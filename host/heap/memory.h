#ifndef ONEHOP_HOST_HEAP_MEMORY_H
#define ONEHOP_HOST_HEAP_MEMORY_H
#include "host/world.h"

void oh_unregister_all(oh_world_t *world);

#endif
