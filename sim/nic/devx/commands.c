/* The way of a command through Linux to the firmware: which call may carry it, how it is read, and its answer. */
#include "nic/devx/devx.h"

#include <stdarg.h>
#include <stdio.h>

enum { QUERY_HCA_CAP = 0x100, CREATE_CQ = 0x400, CREATE_QP = 0x500, RST2INIT = 0x502, INIT2RTR, RTR2RTS };
enum { QUERY_BYTES = 0x10, CAPABILITIES = 0x10, CAPABILITY_BYTES = 0x1000 };

uint32_t command_take(command_t *command, unsigned offset, unsigned top, unsigned bottom)
{
    const uint32_t mask = UINT32_MAX >> (31 - top) & UINT32_MAX << bottom, word = be32toh(command->words[offset / 4]);
    command->words[offset / 4] = htobe32(word & ~mask);
    return (word & mask) >> bottom;
}

uint64_t command_take_64(command_t *command, unsigned offset)
{
    return (uint64_t)command_take(command, offset, 31, 0) << 32 | command_take(command, offset + 4, 31, 0);
}

/* Adds a field to a word of an answer, which need not be aligned. */
static void report(uint8_t *answer, unsigned offset, unsigned bottom, uint32_t value)
{
    for (unsigned i = 0; i < 4; i++)
        answer[offset + i] |= value << bottom >> (24 - 8 * i);
}

/* A real syndrome stands for one check in the firmware, so here it is a hash of the message's form. */
int command_refuse(command_t *command, uint8_t status, const char *format, ...)
{
    char why[WHY_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    uint32_t syndrome = 0;
    for (const char *letter = format; *letter; letter++)
        syndrome = syndrome * 31 + (uint8_t)*letter;
    report(command->answer, 0x00, 24, status);
    report(command->answer, 0x04, 0, syndrome >> 8 | 1);
    return nic_refuse(EREMOTEIO, "%s: %s", command->name, why);
}

int command_refuse_the_rest(command_t *command)
{
    for (unsigned i = 0; i < COUNT_OF(command->words); i++)
        if (command->words[i])
            return command_refuse(command, BAD_PARAMETER,
                                  "the bits 0x%08x of the word at 0x%x are reserved, or are not simulated",
                                  be32toh(command->words[i]), 4 * i);
    return 0;
}

static const char *name_of(uint16_t opcode)
{
    static const char *const steps[] = {"RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP"};
    return opcode == QUERY_HCA_CAP                   ? "QUERY_HCA_CAP"
           : opcode == CREATE_CQ                     ? "CREATE_CQ"
           : opcode == CREATE_QP                     ? "CREATE_QP"
           : opcode >= RST2INIT && opcode <= RTR2RTS ? steps[opcode - RST2INIT]
                                                     : NULL;
}

/* Returns the opcode, or 0 with errno set. Linux lets a context without DEVX ask for the capabilities. */
static uint16_t receive(command_t *command, const char *call, context_t *context, const mailboxes_t *boxes)
{
    *command = (command_t){.context = context, .answer = boxes->out};
    if (gpusim_bus_fail_call(call))
        return 0;
    if (boxes->in_bytes < QUERY_BYTES || boxes->out_bytes < ANSWER_BYTES)
        return !nic_refuse(EINVAL, "%s: a command and its answer each have at least %d bytes", call, ANSWER_BYTES);
    memset(boxes->out, 0, boxes->out_bytes);
    memcpy(command->words, boxes->in, LESSER(boxes->in_bytes, sizeof command->words));
    const uint16_t opcode = command_take(command, 0x00, 31, 16);
    command_take(command, 0x00, 15, 0); /* Linux puts the context's own number there */
    const size_t expected = opcode == QUERY_HCA_CAP ? QUERY_BYTES : COMMAND_BYTES;
    if (!(command->name = name_of(opcode)))
        return !nic_refuse(EOPNOTSUPP, "%s: the opcode 0x%x is not simulated", call, opcode);
    if (!context->has_devx && opcode != QUERY_HCA_CAP)
        return !nic_refuse(EINVAL, "%s: the context has no DEVX", call);
    if (boxes->in_bytes != expected)
        return !command_refuse(command, BAD_INPUT_LENGTH, "it has %zu bytes, not %zu", expected, boxes->in_bytes);
    return opcode;
}

static int refuse_call(const command_t *command, const char *call)
{
    return nic_refuse(EINVAL, "%s cannot carry %s", call, command->name);
}

/* Those of a ConnectX-7 whose clock gives only real time, as far as they concern what is simulated. */
static int report_capabilities(command_t *command, uint8_t *caps)
{
    enum { GENERAL = 0, ATOMIC = 3, ROCE = 4, REAL_TIME_ONLY = 1 };
    const bool is_roce = NIC_SETTING(is_roce), has_atomics = NIC_SETTING(atomics) != ATOMICS_NONE;
    const bool has_masked = has_atomics && NIC_SETTING(atomics) != ATOMICS_UNMASKED;
    const uint32_t kind = command_take(command, 0x04, 15, 1);
    command_take(command, 0x04, 0, 0); /* the present values are the greatest */
    if (command_refuse_the_rest(command))
        return errno;
    if (kind == GENERAL) {
        report(caps, 0x10, 16, __builtin_ctz(MAX_RING_BLOCKS));   /* log_max_qp_sz */
        report(caps, 0x18, 16, __builtin_ctz(MAX_CQES + 1));      /* log_max_cq_sz */
        report(caps, 0x34, 8, is_roce);                           /* port_type */
        report(caps, 0x34, 0, 1);                                 /* num_ports */
        report(caps, 0x38, 24, __builtin_ctz(MAX_MESSAGE_BYTES)); /* log_max_msg */
        report(caps, 0x40, 2, is_roce);                           /* roce */
        report(caps, 0x40, 1, has_atomics);                       /* atomic */
        report(caps, 0x44, 31, 1);                                /* cq_oi */
        report(caps, 0x44, 0, 1);                                 /* rc */
        report(caps, 0x50, 0, MAX_WQE_BYTES);                     /* max_wqe_sz_sq */
        report(caps, 0x88, 30, REAL_TIME_ONLY);                   /* sq_ts_format */
    } else if (kind == ATOMIC && has_atomics) {
        report(caps, 0x10, 0, has_masked ? 0xf : 0x3); /* atomic_operations */
        report(caps, 0x14, 0, has_masked ? 4 | 8 : 8); /* atomic_size_qp */
    } else if (kind == ROCE && is_roce) {
        report(caps, 0x00, 0, REAL_TIME_ONLY); /* qp_ts_format */
        report(caps, 0x18, 16, UINT16_MAX);    /* r_roce_max_src_udp_port */
        report(caps, 0x18, 0, FIRST_UDP_PORT); /* r_roce_min_src_udp_port */
    } else {
        return command_refuse(command, BAD_PARAMETER, "the NIC has no capabilities of type %u", kind);
    }
    return 0;
}

int gpusim_direct_general_command(struct ibv_context *context, const mailboxes_t *boxes)
{
    const char *call = "mlx5dv_devx_general_cmd";
    command_t command;
    const uint16_t opcode = receive(&command, call, context_of(context), boxes);
    if (opcode != QUERY_HCA_CAP)
        return opcode ? refuse_call(&command, call) : errno;
    if (boxes->out_bytes < CAPABILITIES + CAPABILITY_BYTES)
        return command_refuse(&command, BAD_OUTPUT_LENGTH, "its answer has %d bytes, not %zu",
                              CAPABILITIES + CAPABILITY_BYTES, boxes->out_bytes);
    return report_capabilities(&command, command.answer + CAPABILITIES);
}

static void count_users(const struct mlx5dv_devx_obj *object, int change)
{
    object->ring_umem->users += change;
    object->record_umem->users += change;
    object->uar->users += change;
}

struct mlx5dv_devx_obj *gpusim_direct_create_object(struct ibv_context *context, const mailboxes_t *boxes)
{
    const char *call = "mlx5dv_devx_obj_create";
    command_t command;
    const uint16_t opcode = receive(&command, call, context_of(context), boxes);
    if (opcode != CREATE_CQ && opcode != CREATE_QP)
        return opcode ? (refuse_call(&command, call), NULL) : NULL;
    LOCKED;
    struct mlx5dv_devx_obj object = {.context = command.context};
    if (opcode == CREATE_CQ ? devx_create_cq(&command, &object) : devx_create_qp(&command, &object))
        return NULL;
    count_users(&object, 1);
    report(command.answer, 0x08, 0, object.qp ? object.qp->verbs.qp_num : object.cq->number);
    return gpusim_duplicate(&object, sizeof object);
}

int gpusim_direct_modify_object(struct mlx5dv_devx_obj *object, const mailboxes_t *boxes)
{
    const char *call = "mlx5dv_devx_obj_modify";
    command_t command;
    const uint16_t opcode = receive(&command, call, object->context, boxes);
    if (opcode < RST2INIT)
        return opcode ? refuse_call(&command, call) : errno;
    LOCKED;
    qp_t *qp = object->qp;
    if (!qp || command_take(&command, 0x08, 23, 0) != qp->verbs.qp_num)
        return nic_refuse(EINVAL, "%s: the command's qpn is not the object's", command.name);
    static const enum ibv_qp_state origins[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR};
    if (qp->state != origins[opcode - RST2INIT])
        return command_refuse(&command, BAD_QP_STATE, "the QP is in %s", connect_name_state(qp->state));
    return (opcode == RST2INIT   ? devx_reset_to_init
            : opcode == INIT2RTR ? devx_init_to_rtr
                                 : devx_rtr_to_rts)(&command, qp);
}

int gpusim_direct_destroy_object(struct mlx5dv_devx_obj *object)
{
    const int error = object->qp ? ibv_destroy_qp(&object->qp->verbs) : ibv_destroy_cq(&object->cq->verbs);
    if (error)
        return error;
    LOCKED;
    count_users(object, -1);
    free(object);
    return 0;
}
