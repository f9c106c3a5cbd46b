/* Writing a DEVX command, and reading its answer. */
#ifndef ONEHOP_IBGDA_DEVX_COMMAND_H
#define ONEHOP_IBGDA_DEVX_COMMAND_H
#include "ibgda/devx/fields.h"
#include "ibgda/nic.h"

typedef struct {
    _Alignas(uint64_t) uint8_t in[OH_DEVX_COMMAND_BYTES], out[OH_DEVX_ANSWER_BYTES]; /* libmlx5 reads words of both */
} oh_command_t;

/* A command with no other field set. */
oh_command_t oh_command(uint16_t opcode);

/* Each field is set at most once. A field of more than 64 bits takes bytes. */
void oh_command_set(oh_command_t *command, oh_field_t field, uint64_t value);
void oh_command_copy(oh_command_t *command, oh_field_t field, const uint8_t *bytes);

uint64_t oh_answer_get(const uint8_t *answer, oh_field_t field);

/* Sets this thread's message for a command that failed with the errno value `error`, and returns the status. */
onehop_status_t oh_command_error(const oh_nic_t *nic, const uint8_t *answer, int error, const char *action);

#endif
