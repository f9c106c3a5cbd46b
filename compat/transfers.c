/* NVSHMEM's transfers, atomics and waits on the host. A call that takes no stream runs on the layer's own stream. */
#include "compat/layer.h"

#include <string.h>

static void finish_call(oh_nvshmem_call_t call, int form, onehop_status_t status)
{
    oh_require(call.name, status);
    if (call.has_stream)
        return;
    oh_layer.needs_quiet = true;
    if (form == OH_NVSHMEM_BLOCKING)
        oh_finish_stream(call.name, oh_layer.stream);
}

void oh_nvshmem_host_put(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    finish_call(call, form, onehop_put_on_stream(world, dest, source, bytes, pe, oh_stream_of(call)));
}

void oh_nvshmem_host_get(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    finish_call(call, form, onehop_get_on_stream(world, dest, source, bytes, pe, oh_stream_of(call)));
}

void oh_nvshmem_host_put_signal(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes,
                                uint64_t *signal, uint64_t value, int op, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    if (op != NVSHMEM_SIGNAL_SET && op != NVSHMEM_SIGNAL_ADD) {
        oh_report_error(0, call.name, "the operation is %d; pass NVSHMEM_SIGNAL_SET or NVSHMEM_SIGNAL_ADD", op);
        oh_end_job();
    }
    onehop_signal_op_t native_op = op == NVSHMEM_SIGNAL_SET ? ONEHOP_SET : ONEHOP_ADD;
    finish_call(
        call, form,
        onehop_put_signal_on_stream(world, dest, source, bytes, signal, native_op, value, pe, oh_stream_of(call)));
}

void oh_nvshmem_host_iput(oh_nvshmem_call_t call, size_t width, void *dest, const void *source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    finish_call(call, OH_NVSHMEM_BLOCKING,
                onehop_put_strided_on_stream(world, dest, source, dest_stride, source_stride, width, count, pe,
                                             oh_stream_of(call)));
}

void oh_nvshmem_host_iget(oh_nvshmem_call_t call, size_t width, void *dest, const void *source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    finish_call(call, OH_NVSHMEM_BLOCKING,
                onehop_get_strided_on_stream(world, dest, source, dest_stride, source_stride, width, count, pe,
                                             oh_stream_of(call)));
}

void oh_nvshmem_host_store(oh_nvshmem_call_t call, void *dest, const void *value, size_t bytes, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    finish_call(call, OH_NVSHMEM_BLOCKING, onehop_store_on_stream(world, dest, value, bytes, pe, oh_stream_of(call)));
}

/* The call returns a value, so it waits even when it runs on the program's stream. A strided get is used because it
 * moves its one element whole. */
void oh_nvshmem_host_load(oh_nvshmem_call_t call, void *value, const void *source, size_t bytes, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    oh_require(call.name,
               onehop_get_strided_on_stream(world, oh_layer.result, source, 1, 1, bytes, 1, pe, oh_stream_of(call)));
    oh_finish_stream(call.name, oh_stream_of(call));
    memcpy(value, oh_layer.result, bytes);
}

void oh_nvshmem_host_atomic(oh_nvshmem_call_t call, onehop_atomic_t atomic, onehop_dtype_t dtype, const void *dest,
                            void *value, const void *expected, int fetches, int pe)
{
    onehop_team_t *world = oh_ready_world(call.name);
    size_t bytes = dtype == ONEHOP_I32 || dtype == ONEHOP_U32 || dtype == ONEHOP_FP32 ? 4 : 8;
    uint64_t operand = 0, expected_bits = 0;
    memcpy(&operand, value, bytes);
    if (expected)
        memcpy(&expected_bits, expected, bytes);
    finish_call(call, OH_NVSHMEM_BLOCKING,
                onehop_atomic_on_stream(world, atomic, dtype, (void *)dest, operand, expected_bits,
                                        fetches ? oh_layer.result : NULL, pe, oh_layer.stream));
    if (fetches)
        memcpy(value, oh_layer.result, bytes);
}

void oh_nvshmem_host_wait_all(oh_nvshmem_call_t call, onehop_dtype_t dtype, const void *words, size_t count,
                              const int *skip, int cmp, uint64_t value, const void *values)
{
    onehop_team_t *world = oh_ready_world(call.name);
    oh_require(call.name, onehop_wait_all_on_stream(world, words, count, dtype, (onehop_cmp_t)cmp, value, skip, values,
                                                    call.stream));
}

/* The host's later calls use one QP to each PE, so they would not follow what kernels have posted to the others. */
static bool may_have_unfinished_puts(void)
{
    return oh_layer.needs_quiet || oh_layer.spreads;
}

void oh_nvshmem_host_fence(oh_nvshmem_call_t call)
{
    onehop_team_t *world = oh_ready_world(call.name);
    if (may_have_unfinished_puts())
        oh_require(call.name, onehop_quiet_on_stream(world, oh_layer.stream));
}

void oh_nvshmem_host_quiet(oh_nvshmem_call_t call)
{
    onehop_team_t *world = oh_ready_world(call.name);
    if (!call.has_stream && !may_have_unfinished_puts())
        return;
    finish_call(call, OH_NVSHMEM_BLOCKING, onehop_quiet_on_stream(world, oh_stream_of(call)));
    oh_layer.needs_quiet &= call.has_stream != 0;
}
