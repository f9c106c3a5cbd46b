/* The bits of DEVX commands and answers. */
#include "ibgda/devx/command.h"

#include "ibgda/verbs.h"

#include <string.h>

static unsigned first_bit_of(oh_field_t field)
{
    return field >> 8;
}

static unsigned width_of(oh_field_t field)
{
    return field & 0xff;
}

oh_command_t oh_command(uint16_t opcode)
{
    oh_command_t command = {0};
    oh_command_set(&command, OH_FIELD_OPCODE, opcode);
    return command;
}

void oh_command_set(oh_command_t *command, oh_field_t field, uint64_t value)
{
    for (unsigned bit = first_bit_of(field) + width_of(field); bit-- > first_bit_of(field); value >>= 1)
        command->in[bit / 8] |= (uint8_t)((value & 1) << (7 - bit % 8));
}

void oh_command_copy(oh_command_t *command, oh_field_t field, const uint8_t *bytes)
{
    memcpy(&command->in[first_bit_of(field) / 8], bytes, width_of(field) / 8);
}

uint64_t oh_answer_get(const uint8_t *answer, oh_field_t field)
{
    uint64_t value = 0;
    for (unsigned bit = first_bit_of(field); bit < first_bit_of(field) + width_of(field); bit++)
        value = value << 1 | (answer[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

/* Older versions of Linux do not pass the answer on, and turn its status into an errno value. */
onehop_status_t oh_command_error(const oh_nic_t *nic, const uint8_t *answer, int error, const char *action)
{
    unsigned status = (unsigned)oh_answer_get(answer, OH_FIELD_STATUS);
    if (!status)
        return oh_verbs_error(nic, error, action);
    return OH_ERROR(ONEHOP_ERR_NETWORK,
                    "%s cannot %s: its firmware answers with status 0x%02x and syndrome 0x%08x; set ONEHOP_NET=ibgda, "
                    "and report these numbers with the firmware's version",
                    nic->address.name, action, status, (unsigned)oh_answer_get(answer, OH_FIELD_SYNDROME));
}
