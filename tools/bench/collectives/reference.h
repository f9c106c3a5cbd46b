/* The collectives' inputs, and the plain CPU reductions that check its results. Every input is a function of
 * the PE, the index and the call. */
#ifndef ONEHOP_BENCH_COLLECTIVES_REFERENCE_H
#define ONEHOP_BENCH_COLLECTIVES_REFERENCE_H
#include "tools/bench/settings/dtypes.h"
#include "tools/bench/settings/norm_forms.h"
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    onehop_dtype_t dtype;
    onehop_op_t op;
    bool is_copy;        /* the data is only moved, so it may have any bits */
    size_t first, count; /* a range of every PE's input */
    int n_pes, call;
    const int *domains;      /* the first PE of each PE's NVLink domain */
    size_t hidden;           /* for a norm */
    const norm_form_t *form; /* for a norm */
    double *token;           /* for a norm: room for `hidden` values */
    size_t shard_bytes;      /* for a ring */
    bool rounds_each_term;   /* otherwise narrow types are combined in FP32, and rounded once */
    bool rounds_partials;    /* each domain's result is rounded too, as with the option partial_sums=16-bit */
} reduction_t;

void fill_input(const reduction_t *reduction, int pe, void *input);

#define NORM_EPSILON 1e-6f

/* The PEs whose inputs of call 0 serve as a norm's residual and weight. */
enum { RESIDUAL_PE = 1 << 19, WEIGHT_PE };

/* Counts the elements that differ in any bit from the input of `pe`. */
uint64_t count_wrong_in_copy(const reduction_t *reduction, int pe, const void *result);

/* Counts the elements that differ in any bit from a reduction in PE order and then in domain order. */
uint64_t count_wrong(const reduction_t *reduction, const void *result);

/* Counts the elements that differ in any bit from sum + residual. */
uint64_t count_wrong_in_residual(const reduction_t *reduction, const void *result);

/* Counts the elements that are further from RMSNorm(sum + residual) than rounding explains. */
uint64_t count_wrong_in_norm(const reduction_t *reduction, const void *result);

/* The same for the norm's result in FP8. It also counts the scales that are not those of their elements. Each token's
 * scales start `stride` bytes after those of the token before. */
uint64_t count_wrong_in_fp8_norm(const reduction_t *reduction, const void *result, const void *scales, size_t stride);

/* Counts the elements that are outside the error bound of the option allreduce_wire=fp8. */
uint64_t count_wrong_with_fp8_wire(const reduction_t *reduction, const void *result);

/* Like count_wrong, for the ring: shard s is summed from PE s onwards, and rounded after every term. */
uint64_t count_wrong_in_ring(const reduction_t *reduction, const void *result);

/* Counts the elements that are further from the exact result than any order of reduction explains. */
uint64_t count_wrong_in_any_order(const reduction_t *reduction, const void *result);

#ifdef __cplusplus
}
#endif
#endif
