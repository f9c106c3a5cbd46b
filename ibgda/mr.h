/* Memory regions (MRs): the memory that is registered with a NIC. */
#ifndef ONEHOP_IBGDA_MR_H
#define ONEHOP_IBGDA_MR_H
#include "ibgda/nic.h"

/* WQEs name an MR's memory by its ordinary virtual address, also where it is GPU memory. */
typedef struct {
    struct ibv_mr *handle;
    uint32_t lkey, rkey;
    const char *method;
} oh_mr_t;

typedef enum { OH_HOST_BUFFER, OH_GPU_BUFFER, OH_GPU_HEAP /* the only kind that peers may access */ } oh_mr_kind_t;

/* To register GPU memory, the GPU's context must be current. */
onehop_status_t oh_mr_register(const oh_nic_t *nic, void *start, size_t bytes, oh_mr_kind_t kind, oh_mr_t *mr);
void oh_mr_deregister(oh_mr_t *mr);

#endif
