/* A world's network: its queues to every PE, this one included. */
#ifndef ONEHOP_HOST_NET_NETWORK_H
#define ONEHOP_HOST_NET_NETWORK_H
#include "base/gpu/health.h"
#include "base/options/options.h"
#include "bootstrap/host_group.h"
#include "host/heap/memory.h"
#include "ibgda/qp_set.h"

#include <stdatomic.h>

typedef struct oh_world oh_world_t;

typedef struct {
    atomic_bool is_up; /* publishes the rest */
    oh_nic_t nic;
    oh_nic_address_t *addresses; /* by PE */
    oh_mr_t heap_mr, results_mr;
    oh_mr_t heap_and_annex_mr; /* the heap again and the attached buffers, while there are any */
    oh_arena_t pinned;
    oh_qp_set_t qp_set; /* [PE][lane] */
    uint32_t n_qps;
    oh_endpoint_t *endpoint; /* these two are in the heap */
    oh_qp_state_t *qps;
    _Atomic uint64_t entries_taken; /* of the endpoint's table of buffers, a bit each */
} oh_network_t;

/* ---- network_setup.c ---- */

/* What the network needs in the world's own part of the heap; 0 where this world can have none. */
uint64_t oh_network_heap_bytes(const oh_world_t *world);

/* Collective, once the heap is mapped and the monitor open. If some PE is not mapped, it takes the best mode that
 * passes the self-test on all PEs. */
onehop_status_t oh_network_open(oh_world_t *world, char *in_heap);

/* After the last kernel, with the GPU's context current. Works on a network that is only partly open. */
void oh_network_close(oh_network_t *network);

/* Whether this process finds a NIC that it could use. */
onehop_status_t oh_network_find_nic(const oh_options_t *options);

/* Lets the NIC use a buffer directly. Where it cannot, the buffer is staged as any other. The GPU's context must be
 * current. */
void oh_network_register(oh_world_t *world, oh_registration_t *registration, bool on_gpu);
void oh_network_unregister(oh_world_t *world, oh_registration_t *registration);

/* ---- network_annex.c ---- */

/* Collective, with no kernel running and the queues drained. From then on the NICs reach the heaps and the first
 * `annex_used` bytes after them. If it fails and the world does not, nothing has changed. */
onehop_status_t oh_network_register_annex(oh_world_t *world, oh_call_t call, uint64_t annex_used);

/* ---- network_watch.c: no CUDA call ---- */

typedef struct {
    char text[192];
} oh_network_text_t;

/* The port, the GID and the way that the heap is registered. */
oh_network_text_t oh_network_text(const oh_network_t *network);

/* Fails the world if a queue has failed, whether or not a kernel is waiting on it. */
void oh_network_watch(oh_world_t *world);

/* Waits for the requests that finished kernels have posted. */
onehop_status_t oh_network_drain(oh_world_t *world);

/* One PE's fault can cause each later symptom on the others: its broken queue stops answering, and can hold a proxy's
 * lock. */
typedef enum { OH_FAULT, OH_UNANSWERED, OH_TIMED_OUT } oh_symptom_t;
oh_symptom_t oh_network_symptom(const oh_world_t *world, const oh_failure_record_t *record);

/* Puts an incident on a queue into words, as this thread's message. */
onehop_status_t oh_network_describe(const oh_world_t *world, const oh_failure_record_t *record);

#endif
