/* Error handling. A failing function sets the thread's error message once, where the cause is known, and its callers
 * pass the status up. */
#ifndef ONEHOP_BASE_ERROR_H
#define ONEHOP_BASE_ERROR_H
#include <onehop/types.h>

enum { OH_MESSAGE_BYTES = 496, OH_NO_PE = -1 };

/* A status with its message, in a form that can be stored or sent to another PE. Its size and first fields never
 * change, since PEs exchange an outcome before they have compared their versions. */
typedef struct {
    int32_t status;
    char message[OH_MESSAGE_BYTES];
    int32_t blamed_pe; /* in the world's numbering, or OH_NO_PE */
    int32_t has_abort_code, abort_code;
} oh_outcome_t;

/* Sets this thread's error message, and clears the blamed PE. */
void oh_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *oh_message(void);

/* Sets the message and yields `status`. A macro, so that analysers see which status comes back. */
#define OH_ERROR(status, ...) (oh_set_message(__VA_ARGS__), (onehop_status_t)(status))
/* As OH_ERROR, for a failure that is blamed on `pe`. */
#define OH_ERROR_OF(pe, status, ...) (oh_set_message(__VA_ARGS__), oh_blame(pe), (onehop_status_t)(status))
void oh_blame(int pe);
/* Blames this thread's current error on `pe`, and prefixes the message with "PE n: ". */
#define OH_ERROR_ON(pe, status) OH_ERROR_OF(pe, status, "PE %d: %s", pe, oh_message())
#define OH_NO_HOST_MEMORY() OH_ERROR(ONEHOP_ERR_NOMEM, "the host is out of memory")
#define OH_SYSTEM_ERROR(action) (oh_set_errno_message(action), ONEHOP_ERR_SYSTEM)
void oh_set_errno_message(const char *action);

#define OH_TRY(call)                                                                                                   \
    do {                                                                                                               \
        onehop_status_t oh_tried = (call);                                                                             \
        if (oh_tried != ONEHOP_OK)                                                                                     \
            return oh_tried;                                                                                           \
    } while (0)

/* Saves `status`, with this thread's error message unless the status is ONEHOP_OK. */
oh_outcome_t oh_outcome_of(onehop_status_t status);
/* Makes a saved outcome this thread's error, and returns its status. */
onehop_status_t oh_raise(const oh_outcome_t *outcome);
/* As oh_raise, for an outcome that happened on `pe`: it also does OH_ERROR_ON. */
onehop_status_t oh_raise_from(int pe, const oh_outcome_t *outcome);

/* Logs a warning. */
void oh_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Builds "PE 1, PE 5 and 20 more". */
typedef struct {
    char text[128];
    int count, length, first;
} oh_pe_list_t;
void oh_pe_list_add(oh_pe_list_t *list, int pe);
oh_pe_list_t oh_pe_list_of(int pe);

#endif
