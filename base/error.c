/* Each thread's last error, and lists of PEs for messages. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(oh_outcome_t) == 512, "other versions read this many bytes");

/* `status` is unused here, since callers return the status. */
static _Thread_local oh_outcome_t last_error = {.message = "no error", .blamed_pe = OH_NO_PE};

void oh_set_message(const char *format, ...)
{
    char message[OH_MESSAGE_BYTES]; /* an argument may be the current message */
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    last_error = (oh_outcome_t){.blamed_pe = OH_NO_PE};
    memcpy(last_error.message, message, strlen(message));
}

void oh_blame(int pe)
{
    last_error.blamed_pe = pe;
}

const char *oh_message(void)
{
    return last_error.message;
}

void oh_set_errno_message(const char *action)
{
    const char *remedy = errno == EMFILE ? "; raise the limit with `ulimit -n`" : "";
    char buffer[128];
    oh_set_message("cannot %s: %s%s", action, strerror_r(errno, buffer, sizeof buffer), remedy);
}

oh_outcome_t oh_outcome_of(onehop_status_t status)
{
    oh_outcome_t outcome = status == ONEHOP_OK ? (oh_outcome_t){.blamed_pe = OH_NO_PE} : last_error;
    outcome.status = (int32_t)status;
    return outcome;
}

onehop_status_t oh_raise(const oh_outcome_t *outcome)
{
    if (outcome->status == ONEHOP_OK)
        return ONEHOP_OK;
    last_error = *outcome;
    last_error.message[OH_MESSAGE_BYTES - 1] = '\0';
    return (onehop_status_t)outcome->status;
}

onehop_status_t oh_raise_from(int pe, const oh_outcome_t *outcome)
{
    return oh_raise(outcome) == ONEHOP_OK ? ONEHOP_OK : OH_ERROR_ON(pe, outcome->status);
}

void oh_pe_list_add(oh_pe_list_t *list, int pe)
{
    enum { MAX_NAMED = 8 };
    char *end = list->text + list->length;
    size_t room = sizeof list->text - (size_t)list->length;
    list->first = list->count ? list->first : pe;
    if (++list->count <= MAX_NAMED)
        list->length += snprintf(end, room, "%sPE %d", list->count > 1 ? ", " : "", pe);
    else
        snprintf(end, room, " and %d more", list->count - MAX_NAMED);
}

oh_pe_list_t oh_pe_list_of(int pe)
{
    oh_pe_list_t list = {0};
    oh_pe_list_add(&list, pe);
    return list;
}
