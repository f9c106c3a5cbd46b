/* Keeps a world's waiting kernels from filling the GPU. If they did, each GPU could hold other calls than its peers,
 * and none would end. So while the calls of three or more streams would not fit together, they join one queue, and run
 * in the host's order. */
#ifndef ONEHOP_HOST_STREAM_ADMISSION_H
#define ONEHOP_HOST_STREAM_ADMISSION_H
#include "host/stream/order.h"
#include "host/topology/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

/* Grids are sized so that this many fit together, whatever they are. */
enum { OH_CALLS_THAT_FIT = 2 };

/* A share is a part of this PE's room on the GPU. Calls that take less than the least are never counted or queued: a
 * GPU's hardware queues run too few at once to fill it. */
enum { OH_SHARES_PER_GPU = 64 };
#define OH_MIN_SHARE (1.0F / OH_SHARES_PER_GPU)

typedef struct {
    cudaStream_t handle;   /* only compared */
    unsigned long long id; /* OH_NO_STREAM in a capture */
} oh_stream_key_t;

/* A tenant's eager calls that may be unfinished, or all that it has had captured. */
enum { OH_STREAMS_PER_CLIENT = 4 };
typedef struct {
    oh_stream_key_t streams[OH_STREAMS_PER_CLIENT]; /* the most recent */
    unsigned n_streams;                             /* ever; 0 if there are no such calls */
    float share;                                    /* of the largest */
    bool is_followed;                               /* the queue's next call waits for them */
} oh_gpu_load_t;

/* A team or an MoE object, as one that has a call on the GPU at a time. */
typedef struct oh_admission_client {
    struct oh_admission_client *next;
    oh_order_t order;
    oh_gpu_load_t eager, captured;
    bool is_idle;           /* as just found */
    atomic_bool is_removed; /* and another may take its place, and its events */
} oh_admission_client_t;

typedef struct {
    pthread_mutex_t lock; /* guards the list, the queue, and each tenant but for its own eager calls' use of `order` */
    oh_admission_client_t *clients;
    oh_order_t queue;
    atomic_bool is_queueing;  /* at the last call that had a share */
    atomic_bool may_overfill; /* if each tenant's graphs were launched on a stream of their own */
} oh_admission_t;

onehop_status_t oh_admission_add(oh_admission_t *admission, const oh_gpu_t *gpu, oh_admission_client_t **client);

/* With the lock held. Counts a call in, and if it `is_queued`, makes the stream follow the queue. The caller then
 * appends the call to the queue. */
onehop_status_t oh_admit(oh_admission_t *admission, oh_admission_client_t *client, const oh_stream_info_t *info,
                         float share, bool *is_queued);

/* No CUDA call and no lock. NULL is allowed. */
static inline void oh_admission_remove(oh_admission_client_t *client)
{
    if (client)
        client->is_removed = true;
}

void oh_admission_close(oh_admission_t *admission);

#endif
