/* Host collectives: all-gather, all-to-all and barrier over the control plane, among any list of PEs. Each member sends
 * to every other member. So each member can name exactly who is missing, and no PE outside the group has to make a
 * call. See docs/internals/control.md. */
#ifndef ONEHOP_BOOTSTRAP_HOST_GROUP_H
#define ONEHOP_BOOTSTRAP_HOST_GROUP_H
#include "bootstrap/control.h"

/* The API call that a host collective belongs to. PEs that meet in different calls get ONEHOP_ERR_MISMATCH. */
typedef enum {
    OH_CALL_INIT,
    OH_CALL_FINALIZE,
    OH_CALL_MALLOC,
    OH_CALL_TEAM_SPLIT,
    OH_CALL_TEAM_CREATE,
    OH_CALL_HOST_BARRIER,
    OH_CALL_MOE_CREATE,
    OH_CALL_FIND_STRAGGLER,
    OH_CALL_ATTACH,
    OH_CALL_DETACH,
    OH_CALL_DRAIN
} oh_call_t;

/* Tags with a fixed meaning. The control plane itself uses 16 and 17, and a host group's tag is a hash. */
enum { OH_TAG_HEAP_DESCRIPTOR = 1, OH_TAG_BLOCK_FREED, OH_TAG_FINAL_BARRIER };

typedef struct {
    oh_control_t *control;
    uint64_t tag; /* the same on all members */
    uint64_t timeout;
    int pe, n_pes;
    int *world_pes; /* by member */
} oh_host_group_t;

/* Gathers `bytes` from each member into `all`. Each member also passes its own `status` so far, which travels with its
 * thread's error message. If any member has failed, all return the failure of the lowest such member. A timeout fails
 * the world, and so does a member that is finalizing and so will never arrive. */
onehop_status_t oh_host_allgather(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                  const void *mine, size_t bytes);

/* As oh_host_allgather, into a new array, which the caller frees whatever the status. */
onehop_status_t oh_host_allgather_alloc(const oh_host_group_t *group, oh_call_t call, onehop_status_t status,
                                        void **all, const void *mine, size_t bytes);

/* As oh_host_allgather, but `mine` holds a part for each member, and `all` gets each member's part for this PE. */
onehop_status_t oh_host_alltoall(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                 const void *mine, size_t bytes);

/* As oh_host_allgather with no data: a barrier that agrees on a status. */
onehop_status_t oh_host_agree(const oh_host_group_t *group, oh_call_t call, onehop_status_t status);

/* The world's last collective: a dissemination barrier. It uses only direct connections, so on return no PE needs this
 * PE to forward messages. */
onehop_status_t oh_host_final_barrier(const oh_host_group_t *world, oh_call_t call);

/* Sets the error for `pe`, which is finalizing while PE `waiter` still waits for it in `call`. */
onehop_status_t oh_describe_early_finalize(int pe, int waiter, const char *call);

#endif
