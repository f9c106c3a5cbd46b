/* The names of types and operations, in onehop and in nccl-tests. */
#ifndef ONEHOP_BENCH_SETTINGS_DTYPES_H
#define ONEHOP_BENCH_SETTINGS_DTYPES_H
#include <onehop/types.h>
#include <stdbool.h>
#ifdef __cplusplus
extern "C" {
#endif

const char *dtype_name(onehop_dtype_t dtype);
const char *dtype_nccl_name(onehop_dtype_t dtype);
size_t dtype_bytes(onehop_dtype_t dtype);
const char *op_name(onehop_op_t op);

/* These accept either name, in any letter case. */
bool find_dtype(const char *name, onehop_dtype_t *dtype);
bool find_op(const char *name, onehop_op_t *op);

#ifdef __cplusplus
}
#endif
#endif
