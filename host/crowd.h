/* Keeps a world's waiting kernels from filling the GPU. If they did, each GPU could hold other calls than its peers,
 * and none would end. So while the calls of three or more streams would not fit together, they join one queue, and run
 * in the host's order. */
#ifndef ONEHOP_HOST_CROWD_H
#define ONEHOP_HOST_CROWD_H
#include "host/order.h"

#include <pthread.h>
#include <stdatomic.h>

/* A team or an MoE object, as one that has a call on the GPU at a time. */
typedef struct oh_tenant {
    struct oh_tenant *next;
    oh_order_t order;
    cudaStream_t stream; /* of its last call that had a share; only compared */
    float share;         /* the most of this PE's room on the GPU that one of its calls takes */
    bool is_queued;      /* the queue's next call follows its last */
    atomic_bool is_gone; /* and another may take its place, and its events */
} oh_tenant_t;

typedef struct {
    pthread_mutex_t lock; /* guards the list, the queue, and each tenant but for its own eager calls' use of `order` */
    oh_tenant_t *tenants;
    oh_order_t queue;
    atomic_bool is_crowded;   /* at the last call that had a share */
    atomic_bool may_overfill; /* if each tenant's graphs were launched on a stream of their own */
} oh_crowd_t;

/* Grids are sized so that this many fit together, whatever they are. */
enum { OH_CALLS_THAT_FIT = 2 };

/* Calls that take less are never counted or queued: a GPU's hardware queues run too few at once to fill it. */
enum { OH_SHARES_A_GPU = 64 };
#define OH_LEAST_SHARE (1.0F / OH_SHARES_A_GPU)

/* With the lock held. */
onehop_status_t oh_crowd_add(oh_crowd_t *crowd, oh_tenant_t **tenant);

/* With the lock held. Counts a call in, and if it must be queued, sets the tenant's `is_queued` and makes the stream
 * follow the queue. The caller then appends the call to the queue. */
onehop_status_t oh_crowd_admit(oh_crowd_t *crowd, oh_tenant_t *tenant, const oh_stream_t *on, float share);

/* No CUDA call and no lock. NULL is allowed. */
static inline void oh_crowd_remove(oh_tenant_t *tenant)
{
    if (tenant)
        tenant->is_gone = true;
}

void oh_crowd_close(oh_crowd_t *crowd);

#endif
