/* The host API, in plain C.
 *
 * Callers.   A collective call is made by every PE of the team, in the same order, by one thread of each at a time.
 *            A local call involves no other PE. A call works whichever CUDA device is current, and leaves it so.
 * Streams.   An `_on_stream` call only enqueues work, which starts after the stream's earlier work, and can be
 *            captured in a CUDA graph, even as the first call. Its buffers are free again when the stream has passed
 *            it. What goes wrong while it runs is reported by onehop_check.
 * Failure.   Outputs are written only on ONEHOP_OK; otherwise onehop_last_error has the cause. A bad argument
 *            (ONEHOP_ERR_INVALID), a full heap (NOMEM) or PEs that disagree (MISMATCH) harm nothing. A timeout, a lost
 *            peer, a network error, an abort, a wrong checksum, or a bad argument in a kernel fails the whole world for
 *            good: every call that communicates then returns that first failure. No call waits for a peer longer than
 *            option `timeout`, but see onehop_finalize. Time in which the process is suspended does not count.
 *            In a world with attached buffers, any call that returns the failure may wait for the GPU, even one that
 *            otherwise makes no CUDA call; see onehop_attach.
 * Forks.     In a forked child, onehop_finalize, onehop_free and the calls that destroy do nothing and succeed. Others
 *            that return a status refuse the parent's worlds with ONEHOP_ERR_INVALID.
 * Structs.   Argument structs begin with their own `size`, have no tail padding, and take zero as the default, so
 *            that they can grow. */
#ifndef ONEHOP_H
#define ONEHOP_H
#include <onehop/types.h>
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct CUstream_st *cudaStream_t;
typedef struct onehop_team onehop_team_t;
typedef struct {
    char bytes[128];
} onehop_unique_id_t;

/* Gathers `bytes` from every PE into `all`, in PE order. Returns 0 on success. Its deadline is the caller's own. */
typedef int (*onehop_allgather_fn)(void *context, void *all, const void *mine, size_t bytes);

typedef struct {
    size_t size;
    int pe, n_pes;                       /* n_pes 0: ask the launcher (PMIx, or `onehop run`) */
    const onehop_unique_id_t *unique_id; /* with pe and n_pes: either this, */
    onehop_allgather_fn allgather;       /* or this, which is called only inside onehop_init */
    void *context;
    const char *options; /* "heap_size=4G,timeout=30s"; wins over the environment */
} onehop_config_t;

/* ---- Worlds ---- */

/* Collective. Makes a world and returns its team; a process may hold several. Uses the calling thread's current CUDA
 * device; where none has been chosen, chooses one by the PE's place on its node and makes it current. `config` may be
 * NULL. Started with no launcher, the program is a world of one. If any PE fails, all return the first cause. */
onehop_status_t onehop_init(const onehop_config_t *config, onehop_team_t **world);

/* Collective; after a failure, local. Waits for all work on the GPU, as cudaFree does, so no kernel there may be
 * waiting for something that this thread does later. Then it releases the world, its teams and its heap, whatever it
 * returns. It returns a failure only if no earlier call has. To leave alone, call onehop_abort first. Unless option
 * `timeout` is set, it waits for a PE as long as that sends heartbeats. A PE that still awaits this one in a
 * collective fails the world with ONEHOP_ERR_MISMATCH. */
onehop_status_t onehop_finalize(onehop_team_t *world);

/* Collective. The waiting of onehop_finalize alone: for this GPU's work, and for every PE. No other thread may use the
 * world meanwhile. The world stays, to be asked about a failure. After this call, an onehop_finalize in an exit handler
 * that runs after onehop's own makes no CUDA call, and leaves the memory to the end of the process. */
onehop_status_t onehop_drain(onehop_team_t *world);

/* Local; no CUDA call. Makes the secret that the PEs of one job pass to onehop_init. It serves one host, unless the
 * variable ONEHOP_INTERFACE is set, and PE 0 must run on the host that made it. */
onehop_status_t onehop_get_unique_id(onehop_unique_id_t *id);
onehop_status_t onehop_get_unique_id_with(const char *options, onehop_unique_id_t *id); /* a config's `options` */

typedef struct {
    size_t size;
    int pe, n_pes;
    int local_pe, n_local_pes; /* on this node */
} onehop_launch_info_t;

/* Local; no CUDA call, so it can choose the GPU before onehop_init. Reads this process's place from the launcher.
 * Fails with ONEHOP_ERR_UNSUPPORTED where a launcher started several tasks but offers no PMIx. */
onehop_status_t onehop_launch_info(onehop_launch_info_t *info);

/* Collective. The two halves of onehop_init, between which a PE can choose its GPU whichever way the PEs met. The first
 * makes no CUDA call, and gives this PE's `place`. Until the second has succeeded, the world serves only onehop_my_pe,
 * onehop_n_pes, onehop_host_barrier, onehop_check, the aborts, onehop_drain and onehop_finalize, which releases it in
 * any case. */
onehop_status_t onehop_init_begin(const onehop_config_t *config, onehop_team_t **world, onehop_launch_info_t *place);
onehop_status_t onehop_init_end(onehop_team_t *world);

/* ---- Teams ---- */

/* Local; any thread; no CUDA call. For a NULL team they give -1, or a handle that must not be used. */
int onehop_my_pe(const onehop_team_t *team);
int onehop_n_pes(const onehop_team_t *team);
int onehop_n_channels(const onehop_team_t *team);
onehop_dev_t onehop_dev(const onehop_team_t *team); /* for kernels; valid as long as the team */

/* Local; any thread. The network mode that the team's world took, such as "ibgda", or "none" if it needs no network. */
const char *onehop_network_mode(const onehop_team_t *team);

/* Local; any thread. The number in `to` of PE `pe` of `from`, or -1 if it has none there. */
int onehop_team_translate_pe(const onehop_team_t *from, int pe, const onehop_team_t *to);

enum { ONEHOP_NO_TEAM = -1 };

/* Collective on `parent`. PEs of one `color` form a team, numbered by `key` and then as in `parent`. The colour
 * ONEHOP_NO_TEAM gives NULL. A team's scratch space comes from the heap, so ONEHOP_ERR_NOMEM is possible. */
onehop_status_t onehop_team_split(onehop_team_t *parent, int color, int key, onehop_team_t **team);

/* As onehop_team_split: the PEs of this node; or of this rail, those with the same place on each node. */
onehop_status_t onehop_team_split_node(onehop_team_t *parent, onehop_team_t **team);
onehop_status_t onehop_team_split_rail(onehop_team_t *parent, onehop_team_t **team);

/* Collective on the listed PEs of `parent` alone, which all pass the same list; its order is their new numbering. */
onehop_status_t onehop_team_create(onehop_team_t *parent, const int *pes, int n_pes, onehop_team_t **team);

/* The same for members that do not know each other: `n_pes` PEs of `parent` pass one `id`, which no earlier call in
 * the world has used, and each its own number in the new team. */
onehop_status_t onehop_team_join(onehop_team_t *parent, uint64_t id, int pe, int n_pes, onehop_team_t **team);

/* Local; no CUDA call. This PE's work on the team must have finished. Its blocks and the teams made from it live on.
 * NULL is allowed; the world is refused. */
onehop_status_t onehop_team_destroy(onehop_team_t *team);

/* ---- Memory ---- */

/* Collective, with equal arguments. Gives a zeroed block, aligned to 256 bytes, at the same offset in each member's
 * heap; on return every member's copy may be written. 0 bytes give NULL. It may run beside a stream capture. */
onehop_status_t onehop_malloc(onehop_team_t *team, size_t bytes, void **ptr);

/* The same with an `alignment` that is a power of two, at most 2 MiB. */
onehop_status_t onehop_malloc_aligned(onehop_team_t *team, size_t alignment, size_t bytes, void **ptr);

/* Local; any thread; no CUDA call; through any team of the world, also after a failure. This PE's work that uses the
 * block must have finished. It waits for what that work left in the NIC. The range is reused once every member has
 * freed it. NULL is allowed. */
onehop_status_t onehop_free(onehop_team_t *team, void *ptr);

/* Local; any thread; no CUDA call. `pe`'s copy of a symmetric address, for this PE's kernels and CUDA copies. NULL if
 * `pe` is not mapped here, or if an argument is bad. */
void *onehop_peer_ptr(const onehop_team_t *team, const void *symmetric, int pe);

/* Local. Prepares a buffer outside the heap as a put's source or a get's destination. Pageable host memory is pinned,
 * so that kernels can use it and stream-ordered copies do not block; the NIC then uses it directly, for up to 32
 * buffers, which is only faster. Ranges must not overlap, and no kernel may be using one while it is registered or
 * unregistered. Unregister by the same address; onehop_finalize does too. */
onehop_status_t onehop_register(onehop_team_t *team, void *buffer, size_t bytes);
onehop_status_t onehop_unregister(onehop_team_t *team, void *buffer);

/* Collective on the world, with equal sizes; it needs the option annex_size. Gives a symmetric address for `buffer`,
 * which is one whole allocation from cuMemCreate on this PE's GPU, and keeps its contents. One kernel must not use both
 * addresses. It waits for the GPU, as cudaDeviceSynchronize does, and no thread may start the world's work meanwhile.
 * Once the world has failed, no call writes to a peer's attached buffer. Pointers to the peers' lead to a decoy from
 * when this thread is told of the failure; docs/guide/failures.md has the details. */
onehop_status_t onehop_attach(onehop_team_t *world, void *buffer, size_t bytes, void **symmetric);

/* Undoes that, in any order, and waits likewise. On return no PE holds the memory. onehop_finalize detaches all. */
onehop_status_t onehop_detach(onehop_team_t *world, void *symmetric, size_t bytes);

/* ---- Stream-ordered transfers ----
 * Local calls. The remote side and every signal are symmetric addresses; the local side is any device or host memory.
 * A PE that cannot be reached is ONEHOP_ERR_UNSUPPORTED. Large NVLink transfers use the copy engines, and no SM,
 * except for puts to attached buffers. */

/* Copies to or from `pe`. A get's data is there when the stream has passed it; a put's, after a later quiet, barrier
 * or signal on the stream. */
onehop_status_t onehop_put_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes, int pe,
                                     cudaStream_t stream);
onehop_status_t onehop_get_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes, int pe,
                                     cudaStream_t stream);

/* dst[i * dst_stride] = src[i * src_stride], for `count` elements of `element_bytes`. Strides are at least 1. */
onehop_status_t onehop_put_strided_on_stream(onehop_team_t *team, void *dst, const void *src, ptrdiff_t dst_stride,
                                             ptrdiff_t src_stride, size_t element_bytes, size_t count, int pe,
                                             cudaStream_t stream);
onehop_status_t onehop_get_strided_on_stream(onehop_team_t *team, void *dst, const void *src, ptrdiff_t dst_stride,
                                             ptrdiff_t src_stride, size_t element_bytes, size_t count, int pe,
                                             cudaStream_t stream);

/* Puts one aligned value of 1, 2, 4 or 8 bytes, whole. `value` is host memory, and is free again on return. */
onehop_status_t onehop_store_on_stream(onehop_team_t *team, void *dst, const void *value, size_t bytes, int pe,
                                       cudaStream_t stream);

/* One of the device API's atomics, on a 32- or 64-bit `dtype`. `operand` and, for a compare-swap, `expected` are the
 * values' bits. `earlier` is memory that the GPU can use, or NULL; without it, a swap only sets. */
onehop_status_t onehop_atomic_on_stream(onehop_team_t *team, onehop_atomic_t atomic, onehop_dtype_t dtype, void *dst,
                                        uint64_t operand, uint64_t expected, void *earlier, int pe,
                                        cudaStream_t stream);

/* Sets or adds to a word on `pe`. Who sees it also sees this put and the stream's earlier puts to `pe`. */
onehop_status_t onehop_put_signal_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes,
                                            uint64_t *signal, onehop_signal_op_t op, uint64_t value, int pe,
                                            cudaStream_t stream);
onehop_status_t onehop_signal_on_stream(onehop_team_t *team, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                        int pe, cudaStream_t stream);

/* Holds the stream until this PE's `*signal cmp value`; later work sees the data that the signal covers. */
onehop_status_t onehop_wait_on_stream(onehop_team_t *team, const uint64_t *signal, onehop_cmp_t cmp, uint64_t value,
                                      cudaStream_t stream);

/* The same for `count` integers of type `dtype`, as onehop_wait_all. `skip` and `values` are memory that the GPU can
 * use, or NULL. */
onehop_status_t onehop_wait_all_on_stream(onehop_team_t *team, const void *words, size_t count, onehop_dtype_t dtype,
                                          onehop_cmp_t cmp, uint64_t value, const int *skip, const void *values,
                                          cudaStream_t stream);

/* Holds the stream until its earlier puts, and those of its earlier kernels on every channel, have arrived. */
onehop_status_t onehop_quiet_on_stream(onehop_team_t *team, cudaStream_t stream);

/* ---- Collectives ----
 * A team's stream-ordered collectives run one at a time, in the order in which the host enqueued them or launched their
 * graphs, on any streams. To overlap two, split the team again. A call that every PE refused harms nothing. If only
 * some refused it, the team's next call that moves data fails the world with ONEHOP_ERR_MISMATCH. A stream or a launch
 * that CUDA refuses fails the world too. */

/* Collective. Blocks the calling thread until every PE has called, and the puts and atomics of their finished kernels
 * have arrived. It waits for no stream and makes no CUDA call. */
onehop_status_t onehop_host_barrier(onehop_team_t *team);

/* Collective. Quiet, then holds the stream until every PE's stream has reached the barrier. */
onehop_status_t onehop_barrier_on_stream(onehop_team_t *team, cudaStream_t stream);

/* The calls below are collective, with equal arguments but for the pointers. Those are any memory that the GPU can use,
 * aligned to their element. Where `in` and `out` overlap, the shorter must be the longer or one PE's part of it. PEs
 * that disagree fail the world with ONEHOP_ERR_MISMATCH; `out` is then undefined. After a timeout, a lost peer or an
 * abort, what is missing in `out` is NaN, or all ones. */

/* Any type and operation; the bitwise ones take integers. Floats narrower than FP32 are combined in FP32 and rounded
 * once, FP8 with saturation. The order is that of the PEs within an NVLink domain, and then that of the domains, so the
 * bits do not depend on the PE, the run, the algorithm or the count. A NaN wins a minimum or maximum, and integers
 * wrap. Option multicast=reduce leaves the order of large floating-point sums to the switch. */
onehop_status_t onehop_allreduce_on_stream(onehop_team_t *team, void *out, const void *in, size_t count,
                                           onehop_dtype_t dtype, onehop_op_t op, cudaStream_t stream);

/* Local; no CUDA call. The name of the algorithm that such a call takes, or NULL for a bad argument. */
const char *onehop_allreduce_algorithm(const onehop_team_t *team, size_t count, onehop_dtype_t dtype, onehop_op_t op);

typedef struct {
    size_t size;
    const void *in;           /* [tokens][hidden]; all pointers but the scales are aligned to 16 bytes */
    const void *residual;     /* the same shape, or NULL */
    const void *weight;       /* [hidden] */
    void *residual_out;       /* gets sum + residual, rounded; may be `residual` or `in`, or NULL */
    void *out;                /* gets the norm of that, times `weight`; may be `in` if it has the same type */
    const float *scale;       /* for FP8, either one on the device by which the norm is divided, */
    float *token_scales;      /* or an output with one for each token: its largest magnitude over 448 */
    size_t tokens, hidden;    /* hidden is a multiple of 8, below 262,144 */
    onehop_dtype_t dtype;     /* BF16 (the default), FP16 or FP32 */
    onehop_dtype_t out_dtype; /* the same (the default), or FP8_E4M3 */
    float epsilon;            /* by default 1e-6 */
    uint32_t reserved;        /* 0 */
} onehop_rmsnorm_args_t;

/* Sums `in` as onehop_allreduce_on_stream does, adds the residual, and applies RMSNorm to each token, in the same
 * kernel. A token's result does not depend on the others, nor on their number. */
onehop_status_t onehop_allreduce_rmsnorm_on_stream(onehop_team_t *team, const onehop_rmsnorm_args_t *args,
                                                   cudaStream_t stream);

/* `in` has `count` elements for each PE, and each PE gets the AllReduce's result for its own. */
onehop_status_t onehop_reduce_scatter_on_stream(onehop_team_t *team, void *out, const void *in, size_t count,
                                                onehop_dtype_t dtype, onehop_op_t op, cudaStream_t stream);

/* `out` gets `bytes` from each PE, in PE order. For all-to-all, `in` has `bytes` for each PE. */
onehop_status_t onehop_allgather_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes,
                                           cudaStream_t stream);
onehop_status_t onehop_alltoall_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes,
                                          cudaStream_t stream);

/* Every PE's `out`, the root's too, gets the root's `in`. The others may pass NULL for `in`. */
onehop_status_t onehop_broadcast_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes, int root,
                                           cudaStream_t stream);

/* ---- Kernels that wait ----
 * Local calls. Blocks that wait for each other must all be resident. `kernel` is a __global__ function
 * or, outside nvcc, a cudaKernel_t. */

/* The largest such grid, leaving equal room to the world's other PEs on this GPU. It also loads the kernel, which
 * CUDA might otherwise do at its first launch, behind a kernel that is waiting for it. */
onehop_status_t onehop_max_resident_blocks(const onehop_team_t *team, const void *kernel, int block_threads,
                                           size_t shared_bytes, int *blocks);

/* Launches `blocks` blocks cooperatively, or the largest grid if 0; more than that is ONEHOP_ERR_INVALID. `args`
 * points to each argument, as for cudaLaunchKernel, and is free again on return. */
onehop_status_t onehop_launch_on_stream(const onehop_team_t *team, const void *kernel, int blocks, int block_threads,
                                        void **args, size_t shared_bytes, cudaStream_t stream);

/* ---- Failure ---- */

/* Local; any thread; no CUDA call. The world's first failure, or ONEHOP_OK. Call it after synchronising a stream. All
 * PEs get the same status and message, so just after a failure it waits for them to agree: 1.5 s if one is silent. */
onehop_status_t onehop_check(const onehop_team_t *team);

/* As onehop_check, but gives the PE that the failure is put down to, in the world's numbering; or -1 for none. */
int onehop_blamed_pe(const onehop_team_t *team);

/* Local; any thread. Fails the world with ONEHOP_ERR_ABORTED, which releases every PE's kernels. */
onehop_status_t onehop_abort(onehop_team_t *team);

/* The same with a number for the other PEs, such as an exit status; it is logged as info, not as an error.
 * onehop_abort_code gives it and returns 1 if that was the world's first failure, and otherwise returns 0. */
onehop_status_t onehop_abort_with_code(onehop_team_t *team, int code);
int onehop_abort_code(const onehop_team_t *team, int *code);

/* Collective on the survivors of a failed world. Finalizes it, and makes a world of those that call within option
 * `timeout`, on the same GPUs and with the same options. A PE that is gone, is silent or calls onehop_finalize is left
 * out without a wait. The PEs keep their order; `former_pes` may be NULL, or has room for the old world's PEs and gets
 * each new PE's old number. Fewer than half the PEs get ONEHOP_ERR_PEER_LOST; so do PEs that come too late, and an
 * exact half without PE 0 if the other half may only be cut off. The old world is released whatever this returns,
 * unless it has not failed or is no whole world, or `smaller` is NULL. */
onehop_status_t onehop_shrink(onehop_team_t *world, onehop_team_t **smaller, int *former_pes);

/* Local; any thread; no CUDA call; also after a failure. Writes this PE's flight record, for `onehop report`. With a
 * `path` of NULL it goes where option record_dir says. */
onehop_status_t onehop_write_record(onehop_team_t *team, const char *path);

typedef struct {
    size_t size;
    int pe;             /* the member that keeps the others waiting, or -1 if all are alike */
    int reserved;       /* 0 */
    uint64_t wait_ns;   /* how long the others waited, on average, for the member that they waited for most, */
    uint64_t median_ns; /* and for the median one, */
    uint64_t period_ns; /* in this time: since the team's last such call, or since onehop_init */
} onehop_straggler_t;

/* These need option stragglers, and make no CUDA call. Waits in every team of the world count.
 * The first is collective, and gives all the same answer. The second is local, for any thread, and gives how long this
 * PE has waited for each member since onehop_init. */
onehop_status_t onehop_find_straggler(onehop_team_t *team, onehop_straggler_t *straggler);
onehop_status_t onehop_wait_times(const onehop_team_t *team, uint64_t *nanoseconds);

/* Cause and remedy of this thread's last status other than ONEHOP_OK; never NULL. Names a PE as "PE 3". */
const char *onehop_last_error(void);

/* The enumerator's name, such as "ONEHOP_ERR_TIMEOUT"; and the library's version. Any thread; never NULL. */
const char *onehop_status_name(onehop_status_t status);
const char *onehop_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#if defined(__CUDACC__) && !defined(__CUDACC_RTC__)
/* nvcc links the CUDA runtime statically by default, and then only the program's copy knows its __global__ functions.
 * So these two calls are given the kernel's handle, which every copy understands. */
static inline const void *oh_kernel_handle(const void *kernel)
{
    cudaKernel_t handle;
    return kernel && cudaGetKernel(&handle, kernel) == cudaSuccess ? (const void *)handle : kernel;
}

template <class Kernel>
static onehop_status_t oh_max_resident_blocks(const onehop_team_t *team, Kernel kernel, int block_threads,
                                              size_t shared_bytes, int *blocks)
{
    return onehop_max_resident_blocks(team, oh_kernel_handle((const void *)kernel), block_threads, shared_bytes,
                                      blocks);
}

template <class Kernel>
static onehop_status_t oh_launch_on_stream(const onehop_team_t *team, Kernel kernel, int blocks, int block_threads,
                                           void **args, size_t shared_bytes, cudaStream_t stream)
{
    return onehop_launch_on_stream(team, oh_kernel_handle((const void *)kernel), blocks, block_threads, args,
                                   shared_bytes, stream);
}

#define onehop_max_resident_blocks oh_max_resident_blocks
#define onehop_launch_on_stream oh_launch_on_stream
#endif
#endif
