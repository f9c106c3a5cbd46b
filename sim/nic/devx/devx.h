/* DEVX, through which a program sends commands to the NIC's firmware itself. What the files in this folder share. */
#ifndef GPUSIM_NIC_DEVX_H
#define GPUSIM_NIC_DEVX_H
#include "nic/nic.h"

enum { COMMAND_BYTES = 0x110, ANSWER_BYTES = 0x10 };
enum { FIRST_UDP_PORT = 0xc000 };

/* The statuses of an answer. */
enum { BAD_PARAMETER = 0x03, BAD_RESOURCE = 0x05, BAD_QP_STATE = 0x10, BAD_INPUT_LENGTH = 0x50, BAD_OUTPUT_LENGTH };

/* A copy of a command. Reading a field clears it, so what is left in the end was not understood. */
typedef struct {
    const char *name;
    context_t *context;
    __be32 words[COMMAND_BYTES / 4];
    uint8_t *answer;
} command_t;

/* Memory that queues can be placed in. */
typedef struct umem {
    struct mlx5dv_devx_umem handle;
    context_t *context;
    pinned_t pinned;
    uint64_t page_bytes; /* 0 if the program left them to Linux */
    bool is_writable;
    unsigned users;
} umem_t;

typedef struct uar {
    struct mlx5dv_devx_uar handle;
    doorbell_register_t *doorbell;
    unsigned users;
} uar_t;

/* A QP or a CQ, with what it keeps in use. */
struct mlx5dv_devx_obj {
    context_t *context;
    qp_t *qp;
    cq_t *cq;
    umem_t *ring_umem, *record_umem;
    uar_t *uar;
};

/* commands.c. A field is named as in NVIDIA's manual: by the offset of its big-endian word, and its top and bottom bit.
 * command_refuse says why, fills in the answer's status, and sets and returns errno. */
uint32_t command_take(command_t *command, unsigned offset, unsigned top, unsigned bottom);
uint64_t command_take_64(command_t *command, unsigned offset);
PRINTF_LIKE(3) int command_refuse(command_t *command, uint8_t status, const char *format, ...);
int command_refuse_the_rest(command_t *command);

/* resources.c. The first finds a queue's ring or record in a umem, and returns an errno. */
int resource_place(command_t *command, const char *what, uint32_t umem_id, uint64_t offset, uint64_t size,
                   uint64_t alignment, umem_t **umem, buffer_t *buffer);
uint32_t resource_eqn(const context_t *context);

/* queues.c. Each returns an errno. */
int devx_create_cq(command_t *command, struct mlx5dv_devx_obj *object);
int devx_create_qp(command_t *command, struct mlx5dv_devx_obj *object);
int devx_reset_to_init(command_t *command, qp_t *qp);
int devx_init_to_rtr(command_t *command, qp_t *qp);
int devx_rtr_to_rts(command_t *command, qp_t *qp);

#endif
