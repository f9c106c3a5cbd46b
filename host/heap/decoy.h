/* The decoy: memory that nobody reads, which a PE of a failed world maps in place of its peers' attached buffers. Those
 * buffers outlive the world, and CUDA gives their owner no way to revoke a peer's mapping. onehop's calls check for a
 * failure before they write there, but the program's own stores and copies through a pointer cannot. So the decoy is
 * mapped before the program learns of the failure. */
#ifndef ONEHOP_HOST_HEAP_DECOY_H
#define ONEHOP_HOST_HEAP_DECOY_H
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct oh_world oh_world_t;

typedef struct {
    pthread_mutex_t lock;  /* guards the rest; other threads wait here before they report the failure */
    uint64_t owner_thread; /* the thread that attached last */
    pthread_t sync_thread; /* runs cudaDeviceSynchronize, which has no deadline */
    bool has_sync_thread, is_in_place;
    _Atomic enum { OH_GPU_BUSY, OH_GPU_IDLE, OH_GPU_UNKNOWN } gpu; /* set by sync_thread */
} oh_decoy_t;

/* Makes the calling thread the one that maps the decoy. */
void oh_decoy_set_owner(oh_decoy_t *decoy);

/* Every call that is about to return the world's failure calls this first. Keeps this thread's error message. */
void oh_decoy_replace_annexes(oh_world_t *world);

/* Joins sync_thread. The GPU must be idle. */
void oh_decoy_close(oh_decoy_t *decoy);

#endif
