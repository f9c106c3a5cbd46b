/* Attached buffers outlive a failed world, and CUDA gives their owner no way to take a peer's mapping back. Our calls
 * look before they write there, but the program's own stores and copies through a pointer cannot. So before it hears
 * of the failure, this PE maps memory that nobody reads in place of its peers' buffers. */
#ifndef ONEHOP_HOST_HEAP_DECOY_H
#define ONEHOP_HOST_HEAP_DECOY_H
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct oh_world oh_world_t;

typedef struct {
    pthread_mutex_t lock;  /* guards the rest, and holds back other threads' reports meanwhile */
    uint64_t owner_thread; /* the thread that attached last */
    pthread_t sync_thread; /* for the GPU */
    bool has_sync_thread, is_in_place;
    _Atomic enum { OH_GPU_BUSY, OH_GPU_IDLE, OH_GPU_UNKNOWN } gpu; /* from the waiter */
} oh_decoy_t;

/* Makes this thread the one that replaces the buffers. */
void oh_decoy_set_owner(oh_decoy_t *decoy);

/* For each call that is about to return the world's failure. This thread's message stays. */
void oh_decoy_replace_annexes(oh_world_t *world);

/* Once the GPU is idle. */
void oh_decoy_close(oh_decoy_t *decoy);

#endif
