/* Collectives on the control channel, among any list of PEs. Each PE sends to every other, so each can say for itself
 * exactly who is missing, and no outsider takes part. */
#ifndef ONEHOP_BOOTSTRAP_HOST_GROUP_H
#define ONEHOP_BOOTSTRAP_HOST_GROUP_H
#include "bootstrap/control.h"

/* The API call that an exchange belongs to. PEs that meet in different calls get ONEHOP_ERR_MISMATCH. */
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

/* Tags with a fixed meaning, below the channel's own 16 and 17; those of parties are hashes. */
enum { OH_TAG_HEAP_DESCRIPTOR = 1, OH_TAG_BLOCK_FREED, OH_TAG_FINAL_BARRIER };

typedef struct {
    oh_control_t *control;
    uint64_t tag; /* the same on all members */
    uint64_t timeout;
    int pe, n_pes;
    int *world_pes; /* by member */
} oh_host_group_t;

/* Gathers `bytes` from each member into `all`. A member passes its own `status` so far, with this thread's message; if
 * any has failed, all return the failure of the first such member. A timeout fails the world, and so does a
 * member that is ending and so will never come. */
onehop_status_t oh_host_allgather(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                  const void *mine, size_t bytes);

/* The same into a new array, which the caller frees whatever the status. */
onehop_status_t oh_host_allgather_alloc(const oh_host_group_t *group, oh_call_t call, onehop_status_t status,
                                        void **all, const void *mine, size_t bytes);

/* As oh_host_allgather, but `mine` holds a part for each member, and `all` gets each member's part for this one. */
onehop_status_t oh_host_alltoall(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                 const void *mine, size_t bytes);

/* The same with no data: a barrier that agrees on a status. */
onehop_status_t oh_host_agree(const oh_host_group_t *group, oh_call_t call, onehop_status_t status);

/* The whole world's last collective. It uses direct connections alone, so on return no PE needs this one to forward. */
onehop_status_t oh_host_final_barrier(const oh_host_group_t *world, oh_call_t call);

/* The error for `pe`, which has announced its end, while `waiter` still needs it in `call`. */
onehop_status_t oh_describe_early_finalize(int pe, int waiter, const char *call);

#endif
