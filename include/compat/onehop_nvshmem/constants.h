/* NVSHMEM's types and constants, with NVSHMEM's values, and the state that libonehop-nvshmem shares with kernels. */
#ifndef ONEHOP_NVSHMEM_CONSTANTS_H
#define ONEHOP_NVSHMEM_CONSTANTS_H
#include <onehop/types.h>

/* Lets a program tell this implementation from NVIDIA's. */
#define ONEHOP_NVSHMEM 1

/* The version of OpenSHMEM, and then the version of the NVSHMEM release whose API these headers provide. */
#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 4
#define NVSHMEM_VENDOR_PATCH_VERSION 5
#define NVSHMEM_VENDOR_VERSION 30405
#define NVSHMEM_VENDOR_STRING "NVSHMEM v3.4.5 API on onehop"
#define NVSHMEM_MAX_NAME_LEN 256

typedef enum {
    NVSHMEM_CMP_EQ,
    NVSHMEM_CMP_NE,
    NVSHMEM_CMP_GT,
    NVSHMEM_CMP_LE,
    NVSHMEM_CMP_LT,
    NVSHMEM_CMP_GE
} nvshmemx_cmp_type_t;
typedef enum { NVSHMEM_SIGNAL_SET = 9, NVSHMEM_SIGNAL_ADD = 10 } nvshmemx_signal_op_t;
enum { NVSHMEM_THREAD_SINGLE, NVSHMEM_THREAD_FUNNELED, NVSHMEM_THREAD_SERIALIZED, NVSHMEM_THREAD_MULTIPLE };

typedef enum {
    NVSHMEM_STATUS_NOT_INITIALIZED,
    NVSHMEM_STATUS_IS_BOOTSTRAPPED,
    NVSHMEM_STATUS_IS_INITIALIZED,
    NVSHMEM_STATUS_LIMITED_MPG,
    NVSHMEM_STATUS_FULL_MPG,
    NVSHMEM_STATUS_INVALID = 0x7fffffff
} nvshmemx_init_status_t;

enum nvshmemx_status {
    NVSHMEMX_SUCCESS,
    NVSHMEMX_ERROR_INVALID_VALUE,
    NVSHMEMX_ERROR_OUT_OF_MEMORY,
    NVSHMEMX_ERROR_NOT_SUPPORTED,
    NVSHMEMX_ERROR_SYMMETRY,
    NVSHMEMX_ERROR_GPU_NOT_SELECTED,
    NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED,
    NVSHMEMX_ERROR_INTERNAL
};

/* ---- Teams ---- */

typedef int32_t nvshmem_team_t;
typedef nvshmem_team_t nvshmemx_team_t;
typedef uint64_t nvshmemx_team_uniqueid_t;

enum {
    NVSHMEM_TEAM_INVALID = -1,
    NVSHMEM_TEAM_WORLD = 0,
    NVSHMEM_TEAM_SHARED = 1,
    NVSHMEMX_TEAM_NODE = 2,
    NVSHMEMX_TEAM_SAME_MYPE_NODE = 3
};

typedef struct {
    int version;
    int num_contexts; /* only stored for nvshmem_team_get_config */
    nvshmemx_team_uniqueid_t uniqueid;
    char padding[48];
} nvshmem_team_config_t;

#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1L
#define NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID 2L

/* ---- Set-up ---- */

enum { NVSHMEMX_INIT_WITH_MPI_COMM = 2, NVSHMEMX_INIT_WITH_SHMEM = 4, NVSHMEMX_INIT_WITH_UNIQUEID = 8 };

typedef struct {
    int version;
    char internal[124];
} nvshmemx_uniqueid_t;

typedef struct {
    int version;
    nvshmemx_uniqueid_t *id;
    int myrank, nranks;
} nvshmemx_uniqueid_args_t;

typedef struct {
    int version;
    nvshmemx_uniqueid_args_t uid_args;
    char content[96];
} nvshmemx_init_args_t;

/* Programs often set one field and leave the others uninitialised, so init reads only the fields that its flags
 * name. */
typedef struct {
    int version;
    void *mpi_comm; /* points to an MPI_Comm */
    nvshmemx_init_args_t args;
} nvshmemx_init_attr_t;

/* clang-format off */
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {1, 0, 0, {0}}
#define NVSHMEMI_TEAM_CONFIG_INITIALIZER NVSHMEM_TEAM_CONFIG_INITIALIZER
#define NVSHMEMX_UNIQUEID_INITIALIZER {1, {0}}
#define NVSHMEMX_UNIQUEID_ARGS_INITIALIZER {1, 0, -1, -1}
#define NVSHMEMX_INIT_ARGS_INITIALIZER {1, NVSHMEMX_UNIQUEID_ARGS_INITIALIZER, {0}}
#define NVSHMEMX_INIT_ATTR_INITIALIZER {1, 0, NVSHMEMX_INIT_ARGS_INITIALIZER}
/* clang-format on */

/* ---- Not for callers ---- */

/* The state that each CUDA module holds in constant memory. It is all zero until libonehop-nvshmem has filled it. */
typedef struct {
    onehop_dev_t world;
    /* Indexed by nvshmem_team_t; an unused entry has n_pes 0. Under MPS a pointer follows the last entry. It leads to
     * a 32-bit word that the host sets to make stopped threads trap. After the pointer's place comes an
     * oh_nvshmem_spread_t. */
    const onehop_dev_t *teams;
    int32_t n_teams;
    unsigned short is_under_mps; /* 0 with a library of an older layout, which has no such pointer */
    unsigned short n_spread;     /* the QPs to each PE over which blocks spread; a power of two */
} oh_nvshmem_state_t;

/* The map of queues.cuh follows this: a bit for each PE, in 32-bit words. */
typedef struct {
    uint32_t has_ended; /* the program makes native calls too, which cover only the first QP */
} oh_nvshmem_spread_t;
#define OH_NVSHMEM_SPREAD(state)                                                                                       \
    ((oh_nvshmem_spread_t *)((const char *)((state).teams + (state).n_teams) + sizeof(void *)))

/* The `form` of a transfer: blocking, or non-blocking (_nbi). */
enum { OH_NVSHMEM_BLOCKING, OH_NVSHMEM_NBI };

#endif
