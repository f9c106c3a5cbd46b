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
enum { OH_SHARES_A_GPU = 64 };
#define OH_MIN_SHARE (1.0F / OH_SHARES_A_GPU)

typedef struct {
    cudaStream_t handle;   /* only compared */
    unsigned long long id; /* OH_NO_STREAM in a capture */
} oh_stream_name_t;

/* A tenant's eager calls that may be unfinished, or all that it has had captured. */
enum { OH_STREAMS_A_TENANT = 4 };
typedef struct {
    oh_stream_name_t streams[OH_STREAMS_A_TENANT]; /* the most recent */
    unsigned n_streams;                            /* ever; 0 if there are no such calls */
    float share;                                   /* of the largest */
    bool is_followed;                              /* the queue's next call waits for them */
} oh_load_t;

/* A team or an MoE object, as one that has a call on the GPU at a time. */
typedef struct oh_tenant {
    struct oh_tenant *next;
    oh_order_t order;
    oh_load_t eager, captured;
    bool is_idle;        /* as just found */
    atomic_bool is_gone; /* and another may take its place, and its events */
} oh_tenant_t;

typedef struct {
    pthread_mutex_t lock; /* guards the list, the queue, and each tenant but for its own eager calls' use of `order` */
    oh_tenant_t *tenants;
    oh_order_t queue;
    atomic_bool is_crowded;   /* at the last call that had a share */
    atomic_bool may_overfill; /* if each tenant's graphs were launched on a stream of their own */
} oh_crowd_t;

onehop_status_t oh_crowd_add(oh_crowd_t *crowd, const oh_gpu_t *gpu, oh_tenant_t **tenant);

/* With the lock held. Counts a call in, and if it `is_queued`, makes the stream follow the queue. The caller then
 * appends the call to the queue. */
onehop_status_t oh_crowd_admit(oh_crowd_t *crowd, oh_tenant_t *tenant, const oh_stream_t *on, float share,
                               bool *is_queued);

/* No CUDA call and no lock. NULL is allowed. */
static inline void oh_crowd_remove(oh_tenant_t *tenant)
{
    if (tenant)
        tenant->is_gone = true;
}

void oh_crowd_close(oh_crowd_t *crowd);

#endif
