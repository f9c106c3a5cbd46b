/* A world's network: this PE's NIC, its memory regions (MRs), and its queue pairs (QPs) to every PE that the NIC
 * reaches, itself included. */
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
    atomic_bool is_up; /* set last, so a thread that sees it may read the other fields */
    oh_nic_t nic;
    oh_nic_address_t *addresses; /* by PE */
    oh_mr_t heap_mr, results_mr;
    oh_mr_t heap_and_annex_mr; /* the heap and the attached buffers as one MR, while any buffer is attached */
    oh_arena_t pinned;
    bool has_separate_rails; /* equal on all PEs */
    oh_qp_set_t qp_set;      /* [PE that the NIC reaches][qp_index] */
    uint32_t n_qps;
    oh_endpoint_t *endpoint;        /* in the heap, as is `qps`, so the host cannot dereference either */
    oh_qp_state_t *qps;             /* [PE][qp_index], with stand-ins for the PEs that the NIC does not reach */
    _Atomic uint64_t entries_taken; /* one bit for each entry of `endpoint->registered` */
} oh_network_t;

/* ---- setup.c ---- */

/* The bytes that the network needs in the world's own part of the heap; 0 if this world cannot have a network. */
uint64_t oh_network_heap_bytes(const oh_world_t *world);

/* Collective. Call it once the heap is mapped and the monitor is open. If the world spans NVLink domains, it brings up
 * the first mode that passes the self-test on all PEs. */
onehop_status_t oh_network_open(oh_world_t *world, char *in_heap);

/* Call it after the last kernel, with the GPU's context current. The network may be only partly open. */
void oh_network_close(oh_network_t *network);

/* Whether this process finds a NIC that it could use. */
onehop_status_t oh_network_find_nic(const oh_options_t *options);

/* ---- rails.c ---- */

/* Whether the NICs of two PEs reach each other. */
bool oh_network_connects(const oh_network_t *network, int a, int b);

/* Sets this thread's message for a call to `pe`, which is on another rail. `caller` begins the message. */
onehop_status_t oh_network_refuse_rail(const oh_world_t *world, const char *caller, int pe);

/* Each attempt and each pair of PEs has its own first PSN. So no QP accepts a late packet from an earlier attempt, or
 * one that was meant for a NIC with the same LID on another rail. The probe's `mode` is OH_NET_NONE. */
uint32_t oh_network_first_psn(const oh_world_t *world, uint64_t mode, int peer);

/* Collective, and gives all PEs the same answer. Returns true if it could try pairs of NICs on different rails, and
 * none of them answered within `timeout`. */
bool oh_network_find_separate_rails(oh_world_t *world, uint64_t timeout);

/* ---- buffers.c ---- */

/* Registers a local buffer with the NIC. If that fails, kernels stage the buffer like any unregistered memory. The
 * GPU's context must be current. */
void oh_network_register(oh_world_t *world, oh_registration_t *registration, bool on_gpu);
void oh_network_unregister(oh_world_t *world, oh_registration_t *registration);

/* ---- attach.c ---- */

/* Collective. No kernel may be running, and the QPs must be drained. Afterwards the NICs reach each heap and the first
 * `annex_used` bytes of its annex. If the call fails without failing the world, nothing has changed. */
onehop_status_t oh_network_register_annex(oh_world_t *world, oh_call_t call, uint64_t annex_used);

/* ---- watch.c, which makes no CUDA call ---- */

typedef struct {
    char text[192];
} oh_network_text_t;

/* Describes the NIC's port, its GID and how the heap is registered. */
oh_network_text_t oh_network_text(const oh_network_t *network);

/* Fails the world if a QP has failed, whether or not a kernel is waiting on that QP. */
void oh_network_watch(oh_world_t *world);

/* Waits until all WQEs that finished kernels have posted are complete. */
onehop_status_t oh_network_drain(oh_world_t *world);

/* How a failure on a QP showed itself, from cause to effect. One PE's fault can produce the later symptoms on other
 * PEs, because its broken QP stops answering, and may hold a proxy's lock. */
typedef enum { OH_FAULT, OH_UNANSWERED, OH_TIMED_OUT } oh_symptom_t;
oh_symptom_t oh_network_symptom(const oh_world_t *world, const oh_failure_record_t *record);

/* Sets this thread's message to a description of a kernel's failure on a QP. */
onehop_status_t oh_network_describe(const oh_world_t *world, const oh_failure_record_t *record);

#endif
