/* One open port of an RDMA NIC, with its protection domain and its limits. */
#ifndef ONEHOP_IBGDA_NIC_H
#define ONEHOP_IBGDA_NIC_H
#include "base/options/options.h"

enum { OH_FULL_MEMBER = 0x8000 };

/* What a peer needs to connect to the port. */
typedef struct {
    char name[32];
    uint8_t gid[16];
    uint16_t lid;
    uint8_t mtu;                /* enum ibv_mtu */
    uint8_t max_dest_rd_atomic; /* the reads and atomics that the NIC serves at a time, on one QP */
    uint8_t is_ethernet, needs_grh;
    uint16_t pkey; /* the partition key, whose top bit marks a full member */
} oh_nic_address_t;

typedef struct {
    struct ibv_context *context;
    struct ibv_pd *pd;
    oh_nic_address_t address;
    uint8_t port, gid_index, traffic_class;
    uint16_t pkey_index;
    bool sends_udp;             /* the GID is of RoCE v2 */
    int devx_error;             /* why the context takes no DEVX commands, as an errno value; or 0 */
    uint8_t max_rd_atomic;      /* the reads and atomics that the NIC may have in flight, on one QP */
    uint32_t max_message_bytes; /* the longest write or read */
    uint32_t max_depth;
} oh_nic_t;

onehop_status_t oh_verbs_load(void);

/* Opens the NIC called `nearest`. If that name is NULL or unknown to libibverbs, `pe_on_node` picks round-robin among
 * the NICs that option nic allows and that have an active port. Call oh_nic_close even after a failure. */
onehop_status_t oh_nic_open(const oh_options_t *options, const char *nearest, int pe_on_node, oh_nic_t *nic);
void oh_nic_close(oh_nic_t *nic);

#endif
