/* What the files of the software NIC share. One lock guards all of it, and whoever takes that holds the bus first. */
#ifndef GPUSIM_NIC_H
#define GPUSIM_NIC_H
#include "nic/direct.h"
#include "nic/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The limits of a ConnectX-7. */
enum {
    MAX_RING_BLOCKS = 1 << 15,
    MAX_CQES = (1 << 22) - 1,
    MAX_SEGMENTS = 30,
    MAX_WQE_BYTES = 512,
    MAX_READS_AT_ONCE = 16,
    MAX_MESSAGE_BYTES = 1 << 30,
    GID_TABLE_LENGTH = 8,
    PKEY_TABLE_LENGTH = 4,
};

enum { BLOCK_BYTES = MLX5_SEND_WQE_BB, UNIT_BYTES = 16, CQE_BYTES = 64, RECORD_BYTES = 8, REGISTER_HALF_BYTES = 256 };
/* mlx5dv.h lacks these. */
enum { OPCODE_MASKED_CS = 0x14, OPCODE_MASKED_FA = 0x15, OPCODE_DUMP = 0x23, OPMOD_4_BYTES = 0x08 };
/* The top three bits of a WQE's flags. The other two modes are MLX5_WQE_CTRL_FENCE and none. */
enum { FENCE_MODE_BITS = 0xe0, FENCE_ONLY = 0x40, STRONG_ORDERING = 0x60 };
enum { WHY_BYTES = 240 };

typedef struct qp qp_t;

typedef struct doorbell_register {
    char *address;
    struct context *context;
    bool is_taken;
    qp_t *exposed; /* the QPs that the program rings itself */
    struct doorbell_register *next;
} doorbell_register_t;

enum { SHARED_REGISTERS = 4 };

typedef struct context {
    int nic;
    unsigned users, qps_made;
    doorbell_register_t *shared_registers[SHARED_REGISTERS];
    bool has_devx;
    struct uar *shared_uar;
    map_t numbered;
    struct verbs_context verbs;
} context_t;

typedef struct {
    struct ibv_td verbs;
    unsigned users;
    doorbell_register_t *doorbell;
} thread_domain_t;

typedef struct domain {
    struct ibv_pd verbs;
    unsigned users;
    uint32_t number;
    struct domain *protection; /* itself, unless it is a parent domain */
    struct ibv_parent_domain_init_attr parent;
} domain_t;

/* A ring or a doorbell record. */
typedef struct {
    pinned_t pinned;
    uint64_t resource_type;
    domain_t *allocator; /* NULL if it is the library's own memory */
    bool is_in_umem;     /* and so the program's to free */
} buffer_t;

typedef struct {
    struct ibv_mr verbs;
    pinned_t pinned;
    uint64_t iova;
    unsigned access;
} region_key_t;

typedef struct {
    union {
        struct ibv_cq verbs;
        struct ibv_cq_ex extended;
    };
    unsigned users;
    domain_t *parent;
    buffer_t ring, record;
    uint32_t number, capacity;
    uint64_t produced, consumed;
    bool ignores_overrun, is_overrun, is_exposed;
} cq_t;

/* The state of the WQE that starts at a block of the ring. */
typedef struct {
    /* From its doorbell. */
    int64_t rung_at, not_before;
    cause_t cause;
    bool is_rung_by_host;

    /* From ibv_post_send. */
    uint64_t wr_id, post_number;

    /* From reading it. */
    uint64_t index;
    const char *data; /* its inline or data segments, in the QP's copy */
    uint64_t address, source_use;
    operands_t operands;
    uint64_t placed_stamp, completed_stamp;
    int64_t flipped_bit; /* of its payload, or -1 */
    uint32_t rkey, length;
    uint32_t pieces, first_piece, pieces_sent, pieces_answered;
    uint8_t opcode, flags, blocks, units, segments, syndrome;
    bool is_inline, is_cut_off, is_repeated;
} request_t;

enum { REORDER_WINDOW = 8 };

struct qp {
    struct ibv_qp verbs;
    int nic;
    enum ibv_qp_state state; /* the NIC's; the one in `verbs` changes only with a call */
    struct ibv_qp_attr attributes;
    bool signals_all, scatters_to_cqe, is_exposed;
    bool refuses_masked, has_wrong_mac; /* only DEVX can make it so */
    buffer_t buffer, record;
    uint32_t ring_offset, ring_blocks, receive_entries, receive_stride;
    doorbell_register_t *doorbell;
    qp_t *next_exposed;
    bool is_ahead_of_record; /* its last doorbell was */
    route_t route;
    link_t *link;

    /* Blocks of the ring, from the furthest on. `reported` is as far as a CQE has told the program. */
    uint64_t rung, fetched, retired, reported;
    request_t *requests;
    char *copy; /* of the WQEs that were fetched */
    request_t *unsent[REORDER_WINDOW];
    unsigned unsent_count, results_due;
    cause_t last_result;
    uint32_t resets;
    bool is_active;
    qp_t *next_active;

    /* The earliest request that went wrong, or UINT64_MAX. */
    uint64_t failed_index;
    int64_t fails_at;
    char why[WHY_BYTES];

    uint64_t refused_index; /* the same among its peer's requests */

    /* Of ibv_post_send: blocks written, and requests posted and polled. */
    uint64_t written, posts, posts_polled;
    uint64_t first_cqe; /* of its CQ, since the last reset */
};

static inline context_t *context_of(struct ibv_context *context)
{
    return OWNER_OF(context, context_t, verbs.context);
}

static inline domain_t *domain_of(struct ibv_pd *pd)
{
    return OWNER_OF(pd, domain_t, verbs);
}

static inline cq_t *cq_of(struct ibv_cq *cq)
{
    return OWNER_OF(cq, cq_t, verbs);
}

static inline qp_t *qp_of(struct ibv_qp *qp)
{
    return OWNER_OF(qp, qp_t, verbs);
}

static inline request_t *request_at(const qp_t *qp, uint64_t index)
{
    return &qp->requests[index & (qp->ring_blocks - 1)];
}

static inline bool is_masked(uint8_t opcode)
{
    return opcode == OPCODE_MASKED_CS || opcode == OPCODE_MASKED_FA;
}

static inline bool is_atomic(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA || is_masked(opcode);
}

static inline bool has_result(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_RDMA_READ || is_atomic(opcode);
}

/* Every simulated mode waits for the earlier reads and atomics. */
static inline bool is_fenced(uint8_t flags)
{
    return flags & FENCE_MODE_BITS;
}

static inline bool is_strongly_ordered(uint8_t flags)
{
    return (flags & FENCE_MODE_BITS) == STRONG_ORDERING;
}

static inline unsigned blocks_for(unsigned units)
{
    return (units * UNIT_BYTES + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

static inline uint64_t power_of_two_from(uint64_t least)
{
    return least <= 1 ? 1 : UINT64_C(2) << (63 - __builtin_clzll(least - 1));
}

/* device.c */
extern const settings_t *nic_machine;
#define NIC_SETTING(name) (nic_machine->nic.name)
const char *nic_name(int nic);
PRINTF_LIKE(2) void nic_report(bool is_fault, const char *format, ...);

/* Each says what was wrong with a call, and sets errno. */
PRINTF_LIKE(2) int nic_refuse(int error, const char *format, ...);
#define REFUSE_OBJECT(...) (nic_refuse(__VA_ARGS__), NULL)

/* The objects that DEVX commands name by a number, which holds within a context. number_find returns NULL for none. */
typedef enum { NUMBERED_DOMAIN, NUMBERED_CQ, NUMBERED_UMEM, NUMBERED_UAR } numbered_t;
uint32_t number_give(context_t *context, numbered_t kind, void *object);
void *number_find(const context_t *context, numbered_t kind, uint32_t number);
void number_withdraw(context_t *context, numbered_t kind, uint32_t number);

/* address.c */
uint16_t address_lid(int nic);
uint64_t address_guid(int nic);
bool address_gid(int nic, unsigned index, struct ibv_gid_entry *entry);
uint16_t address_pkey(unsigned index);                       /* 0 for an empty entry */
uint64_t address_next_hop(const union ibv_gid *destination); /* its Ethernet address */
enum ibv_mtu address_port_mtu(void);
void address_find_peer(const route_t *route, uint16_t *node, uint8_t *nic);
bool address_is_link_cut(int nic);
int address_resolve(int nic, const union ibv_gid *destination);                /* returns 0, or refuses */
const char *address_why_unreachable(const route_t *route, const qp_t *target); /* NULL if it is reached */

/* progress.c */
extern const bus_device_t nic_bus_device;
int nic_lock(void);
void nic_unlock(const int *unused);
#define LOCKED __attribute__((cleanup(nic_unlock))) UNUSED const int locked = nic_lock()
int nic_power_on(void); /* these two count, and take the lock themselves */
void nic_power_off(void);
void nic_wake(void);
void nic_note_doorbell(void);
void nic_note_write(void);
bool nic_hurry(void); /* takes the lock itself */
uint64_t nic_roll(void);

/* domains.c. Allocators may call CUDA, so buffers come and go without the lock. */
struct ibv_td *domain_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes);
int domain_dealloc_td(struct ibv_td *td);
struct ibv_pd *domain_alloc_parent(struct ibv_context *context, struct ibv_parent_domain_init_attr *attributes);
int domain_alloc_queue(domain_t *domain, uint64_t resource_type, size_t size, buffer_t *ring, buffer_t *record);
void domain_free_queue(buffer_t *ring, buffer_t *record);

/* keys.c. The first returns NULL and fills `why` unless the key gives `access` to the range. */
const region_key_t *key_check(const qp_t *qp, uint32_t key, bool is_remote, uint64_t address, uint64_t size,
                              unsigned access, char why[WHY_BYTES]);
bool key_read(const region_key_t *key, uint64_t address, void *to, uint64_t size, dma_t *dma);
bool key_write(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma);
bool key_write_result(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma);
bool key_write_payload(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma);
int64_t key_land_results(int64_t due_by); /* returns when the next is due, or INT64_MAX */

/* Each pins memory as Linux would for this call, and returns an errno. */
int key_pin(const char *call, void *address, size_t size, pinned_t *pinned);
int key_pin_dmabuf(const char *call, int fd, uint64_t offset, size_t size, pinned_t *pinned);

/* connect.c. The first does ibv_modify_qp's work, with the lock held. */
int connect_step(const char *call, qp_t *qp, const struct ibv_qp_attr *given, int mask);
const char *connect_name_state(enum ibv_qp_state state);

/* completions.c */
cq_t *completion_add_queue(const cq_t *plan); /* with the lock held */
struct ibv_cq_ex *completion_create_queue(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes);
void completion_write(qp_t *qp, const request_t *request);
enum ibv_wc_status completion_status(uint8_t syndrome);
int completion_poll(struct ibv_cq *cq, int most, struct ibv_wc *completions);

/* queues.c */
struct ibv_qp *queue_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes);
qp_t *queue_add(const qp_t *plan); /* with the lock held; NULL and errno if it fails */
qp_t *queue_find(uint32_t qpn);

/* post.c */
int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad);

/* doorbells.c */
doorbell_register_t *doorbell_take_register(context_t *context);
void doorbell_free_registers(const context_t *context);
void doorbell_expose(qp_t *qp);
void doorbell_withdraw(qp_t *qp);
bool doorbell_has_registers_at(uint64_t address, uint64_t size);
bool doorbell_ring_from_gpu(uint64_t address, uint64_t value, cause_t cause);
void doorbell_announce(qp_t *qp, uint64_t end, cause_t cause, bool is_from_host);
bool doorbell_are_any_exposed(void);
bool doorbell_collect(void); /* those that host threads have stored; returns whether there was one */

/* decode.c. Each returns a syndrome, or 0, and fills `why` with the former. */
uint8_t decode_request(qp_t *qp, request_t *request, char why[WHY_BYTES]);
uint8_t decode_move_data(const qp_t *qp, request_t *request, uint32_t offset, char *bytes, uint32_t size,
                         char why[WHY_BYTES]);
bool decode_read_block(const qp_t *qp, uint64_t index, void *block, dma_purpose_t purpose);
bool decode_is_unchanged(const qp_t *qp, const request_t *request);

/* requester.c */
void requester_activate(qp_t *qp);
void requester_reset(qp_t *qp);
void requester_enter_error(qp_t *qp);
void requester_take_answer(link_t *link, const packet_t *packet);
void requester_lose_link(const link_t *link);

typedef struct {
    int64_t next_due; /* INT64_MAX if nothing waits for a time */
    bool has_work, expects_answer;
} outlook_t;

/* Does what can be done now. Unless it is hurried, it lets a request lie for a while after its doorbell. */
outlook_t requester_run(bool is_hurried);

/* responder.c */
void responder_serve(link_t *link, const packet_t *packet);

#endif
