/* The argument checks that the stream-ordered transfers share. `call` and `name` name the entry point and the argument
 * in the error message. */
#ifndef ONEHOP_HOST_STREAM_TRANSFER_H
#define ONEHOP_HOST_STREAM_TRANSFER_H
#include "host/stream/enqueue.h"

onehop_status_t oh_check_pe(const onehop_team_t *team, const char *call, int pe);
onehop_status_t oh_check_symmetric(const onehop_team_t *team, const char *call, const char *name, const void *address,
                                   size_t bytes);
/* Whether a kernel on `gpu` should access the local buffer directly. */
bool oh_suits_a_kernel(const oh_gpu_t *gpu, const void *local);

#endif
