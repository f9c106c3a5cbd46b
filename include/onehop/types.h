/* The types that host and device code share. The values of the enums are part of the ABI. */
#ifndef ONEHOP_TYPES_H
#define ONEHOP_TYPES_H

#ifdef __CUDACC_RTC__ /* NVRTC has no C library; these agree with libcu++ */
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#else
#include <stddef.h>
#include <stdint.h>
#endif

/* The version of the structs and protocols that kernels share with the library. If a kernel was compiled with an older
 * or newer version than the library's, its calls fail with ONEHOP_ERR_MISMATCH. Only tests define the macro
 * themselves. */
#ifndef ONEHOP_LAYOUT_VERSION
#define ONEHOP_LAYOUT_VERSION 3
#endif

typedef enum {
    ONEHOP_OK = 0,
    ONEHOP_ERR_INVALID = 1, /* a bad argument or option */
    ONEHOP_ERR_NOMEM = 2,
    ONEHOP_ERR_MISMATCH = 3, /* the PEs disagree about a collective call, or the headers and the library differ */
    ONEHOP_ERR_TIMEOUT = 4,
    ONEHOP_ERR_PEER_LOST = 5,
    ONEHOP_ERR_ABORTED = 6,
    ONEHOP_ERR_UNSUPPORTED = 7,
    ONEHOP_ERR_CUDA = 8,
    ONEHOP_ERR_NETWORK = 9,
    ONEHOP_ERR_SYSTEM = 10,
    ONEHOP_ERR_CORRUPT = 11 /* option checksums found data that had changed */
} onehop_status_t;

/* No type has the value 0, which in an argument struct selects the default. */
typedef enum {
    ONEHOP_BF16 = 1,
    ONEHOP_FP16 = 2,
    ONEHOP_FP32 = 3,
    ONEHOP_FP64 = 4,
    ONEHOP_FP8_E4M3 = 5,
    ONEHOP_I32 = 6,
    ONEHOP_I64 = 7,
    ONEHOP_U32 = 8,
    ONEHOP_U64 = 9,
    ONEHOP_I8 = 10,
    ONEHOP_U8 = 11,
    ONEHOP_I16 = 12,
    ONEHOP_U16 = 13
} onehop_dtype_t;

/* The onehop_dtype_t of the C integer type T. */
#define ONEHOP_INTEGER_DTYPE(T)                                                                                        \
    ((T)-1 < (T)1 ? (sizeof(T) == 1   ? ONEHOP_I8                                                                      \
                     : sizeof(T) == 2 ? ONEHOP_I16                                                                     \
                     : sizeof(T) == 4 ? ONEHOP_I32                                                                     \
                                      : ONEHOP_I64)                                                                    \
                  : (sizeof(T) == 1   ? ONEHOP_U8                                                                      \
                     : sizeof(T) == 2 ? ONEHOP_U16                                                                     \
                     : sizeof(T) == 4 ? ONEHOP_U32                                                                     \
                                      : ONEHOP_U64))

typedef enum {
    ONEHOP_SUM = 0,
    ONEHOP_MIN = 1,
    ONEHOP_MAX = 2,
    ONEHOP_PROD = 3,
    ONEHOP_AVG = 4, /* the sum divided by the team's size; an integer's wrapped sum is rounded towards zero */
    ONEHOP_AND = 8, /* AND, OR and XOR take only integer types */
    ONEHOP_OR = 9,
    ONEHOP_XOR = 10
} onehop_op_t;

typedef enum { ONEHOP_SET = 0, ONEHOP_ADD = 1 } onehop_signal_op_t;
typedef enum { ONEHOP_EQ = 0, ONEHOP_NE = 1, ONEHOP_GT = 2, ONEHOP_LE = 3, ONEHOP_LT = 4, ONEHOP_GE = 5 } onehop_cmp_t;

typedef enum {
    ONEHOP_ATOMIC_FETCH = 0,
    ONEHOP_ATOMIC_SWAP = 1,
    ONEHOP_ATOMIC_COMPARE_SWAP = 2,
    ONEHOP_ATOMIC_ADD = 3,
    ONEHOP_ATOMIC_AND = 4,
    ONEHOP_ATOMIC_OR = 5,
    ONEHOP_ATOMIC_XOR = 6
} onehop_atomic_t;

/* Which threads make a device call together, with equal arguments. */
typedef enum { ONEHOP_THREAD = 0, ONEHOP_WARP = 1, ONEHOP_BLOCK = 2 } onehop_scope_t;

/* Not for callers; docs/internals/handle.md describes it. The fields up to `near_count` keep their place in every
 * layout, so that a kernel built against another layout can still report the mismatch. */
struct onehop_dev_internal {
    struct oh_health *health;
    uint32_t layout;  /* the library's ONEHOP_LAYOUT_VERSION */
    uint32_t team_id; /* 0 for the world */
    /* The near run: the heaps of `near_count` consecutive PEs, this PE among them, lie `near_stride` times
     * OH_HEAP_SPACING apart. `near_origin` is OH_NEAR_ORIGIN of the run's first PE. */
    uint32_t near_origin, near_count;
    uint32_t annex_upper; /* the upper half of the annex's first address, whose lower half is 0; all ones for none */
    int32_t near_stride;
    const struct oh_team_descriptor *team; /* the cold fields and the tables, in device memory */
    struct oh_barrier_slot *barrier_slots;
    char *ll_buffers;        /* one LL buffer for each channel */
    struct oh_qp_state *qps; /* [world PE][qp_index]; NULL for a team that needs no network, or has none */
    uint64_t timeout_ns;     /* 0 for none */
    int32_t channel, n_channels;
    uint32_t slot_bytes;      /* of each slot of an LL buffer */
    unsigned short n_domains; /* the NVLink domains that the team spans */
    unsigned char algorithm, diagnostics;
    /* The symmetric addresses, rounded out to whole MiB, so that nvshmem_ptr checks its argument without a load. */
    uint32_t heap_first_mib, heap_mib;
    uint32_t n_qps;                /* queue pairs to each PE, a power of two */
    unsigned char uses_peer_table; /* 0 if the near run has every mapped heap, and there is no annex */
    unsigned char peer_atomics;    /* whether the links between mapped heaps carry atomics */
    unsigned char reach;           /* an oh_rail_reach_t */
    unsigned char reserved[17];    /* zero; a new hot field takes its bytes from here */
};

/* The handle: a team as a kernel sees it. It is passed by value, so its size, 128 bytes, is part of the ABI. Only `pe`
 * and `n_pes` are public. */
typedef struct {
    int pe, n_pes;
    struct onehop_dev_internal internal;
} onehop_dev_t;

#endif
