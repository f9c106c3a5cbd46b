/* The stream-ordered calls on single elements: strided transfers, stores, atomics and waits of any width. */
#include "host/stream/collective.h"
#include "host/stream/transfer.h"
#include "host/team/rails.h"

#include <string.h>

static onehop_status_t check_words(const oh_entry_t *entry, const char *name, const void *words, size_t count,
                                   size_t width)
{
    OH_TRY(
        oh_check_symmetric(entry->team, entry->name, name, words, count > SIZE_MAX / width ? SIZE_MAX : count * width));
    if ((uintptr_t)words % width)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `%s` (%p) must be aligned to %zu bytes", entry->name, name, words,
                        width);
    return ONEHOP_OK;
}

/* ---- Strided transfers ---- */

static cudaError_t copy_elements(const oh_elements_t *move, cudaStream_t stream)
{
    return cudaMemcpy2DAsync(move->dst, move->dst_pitch, move->src, move->src_pitch, move->element_bytes, move->count,
                             cudaMemcpyDefault, stream);
}

/* A local buffer that a kernel cannot access is copied through a packed temporary in GPU memory. */
static cudaError_t launch_through_copy(const oh_entry_t *entry, const oh_elements_t *move)
{
    void *packed;
    cudaError_t error = cudaMallocAsync(&packed, move->count * move->element_bytes, entry->stream);
    if (error != cudaSuccess)
        return error;
    oh_elements_t inward = *move, outward = *move;
    outward.src = inward.dst = packed;
    outward.src_pitch = inward.dst_pitch = move->element_bytes;
    if (!move->is_get)
        error = copy_elements(&inward, entry->stream);
    if (error == cudaSuccess)
        error = oh_launch_elements(oh_launch_on(entry->team, entry->stream), &entry->team->dev,
                                   move->is_get ? &inward : &outward);
    if (error == cudaSuccess && move->is_get)
        error = copy_elements(&outward, entry->stream);
    cudaError_t freed = cudaFreeAsync(packed, entry->stream);
    return error != cudaSuccess ? error : freed;
}

/* Gives the pitch and the span in bytes. Returns false for a stride below 1, or a span larger than any memory. */
static bool find_span(const oh_elements_t *move, ptrdiff_t stride, size_t *pitch, size_t *span)
{
    return stride >= 1 && !__builtin_mul_overflow(stride, move->element_bytes, pitch) &&
           !__builtin_mul_overflow(*pitch, move->count - 1, span) &&
           !__builtin_add_overflow(*span, move->element_bytes, span) && *span <= OH_MAX_COLLECTIVE_BYTES;
}

static onehop_status_t move_strided(oh_entry_t entry, oh_elements_t move, ptrdiff_t dst_stride, ptrdiff_t src_stride)
{
    const onehop_team_t *team = entry.team;
    OH_TRY(oh_check_pe(team, entry.name, move.pe));
    if (move.count == 0 || move.element_bytes == 0)
        return ONEHOP_OK;
    size_t dst_span, src_span;
    if (!find_span(&move, dst_stride, &move.dst_pitch, &dst_span) ||
        !find_span(&move, src_stride, &move.src_pitch, &src_span))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "%s: the strides are %td and %td, for %zu elements; each must be at least 1, and keep the "
                        "elements in their buffer",
                        entry.name, dst_stride, src_stride, move.count);
    const void *local = move.is_get ? move.dst : move.src;
    if (!local)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the local buffer is NULL", entry.name);
    OH_TRY(move.is_get ? oh_check_symmetric(team, entry.name, "src", move.src, src_span)
                       : oh_check_symmetric(team, entry.name, "dst", move.dst, dst_span));
    return oh_runtime_status(oh_suits_a_kernel(&team->world->gpu, local)
                                 ? oh_launch_elements(oh_launch_on(team, entry.stream), &team->dev, &move)
                                 : launch_through_copy(&entry, &move),
                             "start the strided transfer");
}

onehop_status_t onehop_put_strided_on_stream(onehop_team_t *team, void *dst, const void *src, ptrdiff_t dst_stride,
                                             ptrdiff_t src_stride, size_t element_bytes, size_t count, int pe,
                                             cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    oh_elements_t move = {.dst = dst, .src = src, .element_bytes = element_bytes, .count = count, .pe = pe};
    return move_strided((oh_entry_t){__func__, team, stream}, move, dst_stride, src_stride);
}

onehop_status_t onehop_get_strided_on_stream(onehop_team_t *team, void *dst, const void *src, ptrdiff_t dst_stride,
                                             ptrdiff_t src_stride, size_t element_bytes, size_t count, int pe,
                                             cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    oh_elements_t move = {
        .dst = dst, .src = src, .element_bytes = element_bytes, .count = count, .pe = pe, .is_get = true};
    return move_strided((oh_entry_t){__func__, team, stream}, move, dst_stride, src_stride);
}

/* ---- Words ---- */

onehop_status_t onehop_store_on_stream(onehop_team_t *team, void *dst, const void *value, size_t bytes, int pe,
                                       cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    OH_REQUIRE(value);
    OH_TRY(oh_check_pe(team, __func__, pe));
    if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the value has %zu bytes; it must have 1, 2, 4 or 8", __func__, bytes);
    OH_TRY(check_words(&(oh_entry_t){__func__, team, stream}, "dst", dst, 1, bytes));
    oh_elements_t move = {.dst = dst, .element_bytes = bytes, .count = 1, .pe = pe};
    memcpy(&move.value, value, bytes);
    return oh_runtime_status(oh_launch_elements(oh_launch_on(team, stream), &team->dev, &move), "start the store");
}

static bool is_atomic(onehop_atomic_t atomic, onehop_dtype_t dtype)
{
    if (dtype == ONEHOP_FP32 || dtype == ONEHOP_FP64)
        return atomic == ONEHOP_ATOMIC_FETCH || atomic == ONEHOP_ATOMIC_SWAP || atomic == ONEHOP_ATOMIC_ADD;
    return dtype >= ONEHOP_I32 && dtype <= ONEHOP_U64 && (unsigned)atomic <= ONEHOP_ATOMIC_XOR;
}

onehop_status_t onehop_atomic_on_stream(onehop_team_t *team, onehop_atomic_t atomic, onehop_dtype_t dtype, void *dst,
                                        uint64_t operand, uint64_t expected, void *earlier, int pe, cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    OH_TRY(oh_check_pe(team, __func__, pe));
    OH_TRY(oh_team_check_nic(team, __func__, pe));
    if (!is_atomic(atomic, dtype))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "%s: atomic is %d and dtype is %d; atomics take 32- and 64-bit integers, and fetch, swap and "
                        "add also ONEHOP_FP32 and ONEHOP_FP64",
                        __func__, atomic, dtype);
    oh_entry_t entry = {__func__, team, stream};
    size_t width = OH_DTYPE_BYTES(dtype);
    OH_TRY(check_words(&entry, "dst", dst, 1, width));
    OH_TRY(oh_check_buffer(&entry, "earlier", earlier, earlier ? width : 0, width));
    bool is_plain = atomic == ONEHOP_ATOMIC_FETCH || (atomic == ONEHOP_ATOMIC_SWAP && !earlier);
    if (!is_plain && !oh_heap_has_peer_atomics(&team->world->heap) && !team->dev.internal.qps &&
        pe != team->host_group.pe)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "%s: PE %d cannot take it, as this job's GPUs are linked without native atomics (PCIe); use "
                        "stores, with a word for each sender" OH_OR_SHOW_THE_GPUS,
                        __func__, pe);
    oh_atomic_call_t call = {atomic, dtype, dst, earlier, operand, expected, pe};
    return oh_runtime_status(oh_launch_atomic(oh_launch_on(team, stream), &team->dev, &call), "start the atomic");
}

onehop_status_t onehop_wait_all_on_stream(onehop_team_t *team, const void *words, size_t count, onehop_dtype_t dtype,
                                          onehop_cmp_t cmp, uint64_t value, const int *skip, const void *values,
                                          cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    if (!OH_IS_INTEGER(dtype) || (unsigned)cmp > ONEHOP_GE)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "%s: dtype is %d and cmp is %d; pass an integer type, and a comparison such as ONEHOP_GE",
                        __func__, dtype, cmp);
    if (count == 0)
        return ONEHOP_OK;
    oh_entry_t entry = {__func__, team, stream};
    size_t width = OH_DTYPE_BYTES(dtype);
    OH_TRY(check_words(&entry, "words", words, count, width));
    OH_TRY(oh_check_buffer(&entry, "skip", skip, skip ? count * sizeof *skip : 0, sizeof *skip));
    OH_TRY(oh_check_buffer(&entry, "values", values, values ? count * width : 0, width));
    oh_awaited_t awaited = {words, values, skip, count, value, dtype, cmp};
    return oh_runtime_status(oh_launch_wait_all(oh_launch_on(team, stream), &team->dev, &awaited), "launch the wait");
}
