/* Memory regions (MRs): the memory that a NIC may touch. */
#ifndef ONEHOP_IBGDA_MR_H
#define ONEHOP_IBGDA_MR_H
#include "ibgda/nic.h"

/* Requests name registered memory by its own address, on the GPU too. */
typedef struct {
    struct ibv_mr *handle;
    uint32_t lkey, rkey;
    const char *method;
} oh_mr_t;

typedef enum { OH_HOST_BUFFER, OH_GPU_BUFFER, OH_GPU_HEAP /* open to peers */ } oh_mr_kind_t;

/* For GPU memory, its context must be current. */
onehop_status_t oh_mr_register(const oh_nic_t *nic, void *start, size_t bytes, oh_mr_kind_t kind, oh_mr_t *mr);
void oh_mr_deregister(oh_mr_t *mr);

#endif
