/* PTX after parsing: modules, their variables and functions, and decoded instructions. */
#ifndef GPUSIM_PROGRAM_H
#define GPUSIM_PROGRAM_H
#include "base/settings.h"
#include "base/support.h"

enum { LANES = 32 };
typedef uint32_t lanes_t; /* a bit for each lane of a warp */
#define ALL_LANES UINT32_MAX

/* One register of every lane. The bits above an instruction's type are junk: whoever reads a value trims it. */
typedef uint64_t row_t[LANES];

// clang-format off
typedef enum __attribute__((packed)) {
    TYPE_NONE, TYPE_PRED,
    TYPE_B8, TYPE_B16, TYPE_B32, TYPE_B64, TYPE_B128,
    TYPE_U8, TYPE_U16, TYPE_U32, TYPE_U64,
    TYPE_S8, TYPE_S16, TYPE_S32, TYPE_S64,
    TYPE_U16X2, TYPE_S16X2,
    TYPE_F16, TYPE_BF16, TYPE_TF32, TYPE_F32, TYPE_F64, TYPE_E4M3, TYPE_E5M2,
    TYPE_F16X2, TYPE_BF16X2, TYPE_E4M3X2, TYPE_E5M2X2,
    TYPE_COUNT
} type_t;
// clang-format on

typedef struct {
    const char *name;
    unsigned bits;
    type_t element; /* the type itself, or half of a packed pair */
    bool is_signed, is_float;
} type_info_t;

extern const type_info_t gpusim_types[TYPE_COUNT];

typedef enum __attribute__((packed)) {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_CONST,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_PARAM
} space_t;

/* Generic addresses of what is not global memory. No host pointer lies this high. */
#define WINDOW_BYTES (UINT64_C(1) << 32)
#define SHARED_WINDOW (UINT64_C(1) << 60)
#define LOCAL_WINDOW (SHARED_WINDOW + 2 * WINDOW_BYTES)
#define PARAM_WINDOW (SHARED_WINDOW + 4 * WINDOW_BYTES)
#define CODE_WINDOW (SHARED_WINDOW + 6 * WINDOW_BYTES)

/* Above these bits a shared address holds 0 for the thread's own block, or 1 more than a block's rank in the cluster.
 */
enum { SHARED_OFFSET_BITS = 24 };

typedef enum __attribute__((packed)) {
    ORDER_WEAK,
    ORDER_RELAXED, /* also .volatile, at system scope */
    ORDER_ACQUIRE,
    ORDER_RELEASE,
    ORDER_ACQ_REL,
    ORDER_SC
} order_t;

typedef enum __attribute__((packed)) { SCOPE_CTA, SCOPE_CLUSTER, SCOPE_GPU, SCOPE_SYS } scope_t;

typedef enum __attribute__((packed)) {
    ROUND_NEAREST_EVEN,
    ROUND_TO_ZERO,
    ROUND_DOWN,
    ROUND_UP,
    ROUND_NEAREST_AWAY
} rounding_t;

/* An index into the frame's rows, the function's constants or the frame's predicates, above these flags. */
typedef uint32_t operand_t;
enum { OPERAND_CONSTANT = 1, OPERAND_PREDICATE = 2, OPERAND_NEGATED = 4, OPERAND_INDEX_SHIFT = 3 };

/* The first rows of every frame. The first predicate of every frame is false. */
enum { ROW_CALL_SITE, ROW_CALLER_FRAME, ROW_LOCAL_BASE, ROW_LOCAL_TOP, ROW_STACK_USED, FRAME_HEADER_ROWS };
enum { OPERAND_FALSE = OPERAND_PREDICATE, OPERAND_TRUE = OPERAND_PREDICATE | OPERAND_NEGATED };

typedef struct warp warp_t;
typedef struct function function_t;
typedef struct instruction instruction_t;
typedef struct module module_t;

/* Carries out an instruction for the lanes in `mask`, of which there is at least one. */
typedef void handler_t(warp_t *warp, const instruction_t *ins, lanes_t mask);

typedef struct {
    uint32_t offset, size;
} parameter_t;

/* Parameters and results of device functions lie in local memory, at these offsets in the caller's frame. */
typedef struct {
    function_t *callee; /* NULL when the call is indirect or built in */
    parameter_t result;
    size_t argument_count;
    parameter_t arguments[];
} call_t;

enum { MAX_VECTOR = 8 };

struct instruction {
    handler_t *run;
    operand_t guard;
    type_t type, source_type;
    uint8_t dst_count, src_count;
    uint64_t value_bits, sign_bit; /* of source_type; sign_bit is 0 unless that is a signed integer */
    operand_t dst[MAX_VECTOR], src[MAX_VECTOR + 2];
    int64_t offset; /* added to the address in src[0] */
    space_t space;
    order_t order;
    scope_t scope;
    rounding_t rounding;
    uint8_t operation, variant; /* their meaning is the handler's */
    uint16_t flags;
    uint8_t timing; /* what it costs: see model/model.h */
    bool ends_flow; /* never goes on to the next instruction, unless guarded */
    bool is_multimem, is_alias_fence, is_mmio;
    bool has_unused_result; /* an atomic that ptxas makes a reduction */
    bool skips_l1;          /* a load with a hint not to be cached there */
    bool reaches_cluster;   /* it names .shared::cluster */
    const instruction_t *target;
    handler_t *finish; /* what lanes do once those that they waited for have come */
    call_t *call;
    const function_t *function;
    uint32_t location, ptx_line;
    uint32_t check_site; /* the location as text, once the checker has needed it */
};

/* The scope that a fence pays for. An alias fence orders nothing for other threads, but ptxas makes it a full fence. */
static inline scope_t fence_scope(const instruction_t *ins)
{
    return ins->is_alias_fence ? SCOPE_SYS : ins->scope;
}

typedef struct {
    uint32_t file, line, column;
    uint32_t inlined_at; /* another location; number 0 stands for none */
} location_t;

/* The text of one compilation. */
typedef struct {
    module_t *module;
    const char *text;
    map_t symbols; /* those that other units cannot see */
    char **files;
    size_t file_count;
} unit_t;

typedef struct {
    uint64_t offset, addend;
    char *name;
    int byte; /* which byte of the address is stored, or -1 for all */
} relocation_t;

typedef struct {
    char *name;
    bool is_function;
    unit_t *unit;
} symbol_t;

typedef struct {
    symbol_t symbol;
    space_t space;
    uint64_t size, alignment;
    bool is_managed, is_dynamic;
    unsigned char *initial; /* may be shorter than the variable */
    size_t initial_size;
    relocation_t *relocations;
    size_t relocation_count;
    uint64_t address[GPUSIM_MAX_GPUS]; /* by device; 0 until it is needed there */
} variable_t;

typedef struct {
    uint64_t value;
    symbol_t *symbol; /* if set, its address is added */
} constant_t;

typedef struct image image_t;

/* What the machine code of a kernel takes, with all that it calls. */
typedef struct {
    uint32_t registers; /* 0 if nothing was counted */
    uint32_t stack_bytes, shared_bytes;
    bool has_shared_bytes;
} counts_t;

struct function {
    symbol_t symbol;
    size_t index; /* in the module */
    bool is_kernel;
    const char *source; /* where its declaration goes on after .entry or .func */
    uint32_t source_line;

    /* The rest is filled when the function is first needed. */
    bool is_decoded;
    char *error; /* why it cannot run */
    parameter_t *parameters, result;
    size_t parameter_count;
    uint32_t parameter_bytes;
    uint32_t max_threads, required_threads[3], max_registers, min_blocks;
    uint32_t required_cluster[3], max_cluster_blocks;
    bool needs_cluster;
    counts_t counts;
    instruction_t *code;
    size_t code_length;
    constant_t *constants;
    size_t constant_count;
    location_t *locations;
    size_t location_count;
    uint32_t frame_rows;
    uint32_t local_bytes; /* .local variables, and parameters on their way to and from calls */
    uint32_t stack_bytes; /* what a GPU would take from the stack */
    bool calls_indirectly, uses_reserved_shared, uses_heap;
    uint32_t check_name;
    image_t *images[GPUSIM_MAX_GPUS]; /* of a kernel, by device */
};

struct module {
    unit_t *units;
    size_t unit_count;
    map_t symbols;
    function_t **functions;
    size_t function_count;
    variable_t **variables;
    size_t variable_count;
    int target;           /* 90 for sm_90 */
    bool target_is_exact; /* sm_90a runs on nothing newer */
};

/* What cuFuncSetAttribute has said about a kernel's clusters. */
typedef struct {
    uint32_t required[3];
    bool must_be_set, may_be_non_portable;
    int policy;
} cluster_attributes_t;

/* A kernel with all that it can reach, bound to the addresses of one device. */
struct image {
    function_t *kernel;
    row_t **constants;  /* by function index; NULL for a function that cannot be called */
    uint32_t registers; /* of each thread */
    uint32_t static_shared_bytes, dynamic_shared_start;
    uint32_t stack_bytes; /* enough for any chain of calls without recursion */
    bool uses_reserved_shared, uses_heap;
    bool is_linked; /* until then it has only what the kernel's counts say, and the attributes */
    bool is_loaded;
    int max_dynamic_shared_bytes, carveout;
    cluster_attributes_t cluster;
};

/* Finds the symbols of the texts, which must outlive the module. On failure *error is a message to free. */
module_t *gpusim_parse_module(const char *const *texts, size_t count, char **error);
void gpusim_free_module(module_t *module);
symbol_t *gpusim_find_symbol(const unit_t *unit, const char *name, size_t length);

/* Decodes a function, once. Sets function->error if it holds anything that is not known. */
void gpusim_decode_function(function_t *function);

/* Decodes only a kernel's parameters and directives. */
void gpusim_decode_heading(function_t *kernel);

/* Lets virtual registers that are never live together share a row, and sets frame_rows. */
void gpusim_assign_registers(function_t *function, uint32_t virtual_count);

/* The most threads that a kernel's directives allow in a block, or 0. */
static inline uint32_t declared_threads(const function_t *kernel)
{
    const uint32_t *required = kernel->required_threads;
    return required[0] ? required[0] * required[1] * required[2] : kernel->max_threads;
}

/* Returns whether a report of ptxas or nvlink has the kernel of this name. If not, `counts` is left as it was. */
bool gpusim_read_counts(const char *report, const char *name, counts_t *counts);

/* The most registers for each thread with which an SM holds this many warps. */
uint32_t gpusim_registers_that_fit(uint64_t warps);

/* For a kernel without counts: the most that its directives allow, if they limit its registers. */
uint32_t gpusim_assumed_registers(const function_t *kernel);

/* The image of a kernel whose counts have its shared memory. It need not be linked. */
image_t *gpusim_counted_image(function_t *kernel, int device);

/* On failure these return NULL or 0, and *error is a message to free. */
image_t *gpusim_link_kernel(function_t *kernel, int device, char **error);
uint64_t gpusim_place_variable(variable_t *variable, int device, char **error);

/* Gives a module's variables on one device their first values again, and has its kernels loaded anew. */
void gpusim_restart_module(module_t *module, int device);

/* Frees the images and the device memory of a module. */
void gpusim_unlink_module(module_t *module);

#endif
