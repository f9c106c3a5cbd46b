/* The stream-ordered puts, gets, signals, wait and quiet. A transfer is either a kernel or a CUDA copy. */
#include "host/stream/transfer.h"

#include "host/failure/recorder.h"
#include "host/team/rails.h"
#include "host/world.h"

/* Up to this size, one block's stores finish sooner than a CUDA copy, as measured within one H200. */
enum { MAX_KERNEL_BYTES = 8 << 10 };

static bool is_mapped(const onehop_team_t *team, int pe)
{
    return oh_heap_is_mapped(&team->world->heap, team->host_group.world_pes[pe]);
}

onehop_status_t oh_check_pe(const onehop_team_t *team, const char *call, int pe)
{
    if (pe < 0 || pe >= team->host_group.n_pes)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: there is no PE %d; the team has 0 to %d", call, pe,
                        team->host_group.n_pes - 1);
    return is_mapped(team, pe) ? ONEHOP_OK : oh_check_network_peer(team, call, pe);
}

onehop_status_t oh_check_symmetric(const onehop_team_t *team, const char *call, const char *name, const void *address,
                                   size_t bytes)
{
    if (oh_heap_contains(&team->world->heap, address, bytes))
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_INVALID,
                    "%s: the %zu bytes at `%s` (%p) are not in the heap; pass this PE's own pointer from onehop_malloc",
                    call, bytes, name, address);
}

static onehop_status_t check_signal_word(const onehop_team_t *team, const char *call, const uint64_t *signal)
{
    OH_TRY(oh_check_symmetric(team, call, "signal", signal, sizeof *signal));
    if ((uintptr_t)signal % sizeof *signal)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `signal` (%p) must be aligned to 8 bytes", call, (const void *)signal);
    return ONEHOP_OK;
}

static onehop_status_t check_signal(const onehop_team_t *team, const char *call, oh_signal_t signal, int pe)
{
    OH_TRY(check_signal_word(team, call, signal.word));
    if (signal.op != ONEHOP_SET && signal.op != ONEHOP_ADD)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: op is %d; pass ONEHOP_SET or ONEHOP_ADD", call, signal.op);
    if (signal.op == ONEHOP_ADD && !oh_heap_has_peer_atomics(&team->world->heap) && !team->dev.internal.qps &&
        pe != team->host_group.pe)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "%s: PE %d cannot take ONEHOP_ADD, as this job's GPUs are linked without native atomics "
                        "(PCIe); use ONEHOP_SET, with a word for each sender" OH_OR_SHOW_THE_GPUS,
                        call, pe);
    return signal.op == ONEHOP_ADD ? oh_team_check_nic(team, call, pe) : ONEHOP_OK;
}

static onehop_status_t check_transfer(const onehop_team_t *team, const char *call, const char *name,
                                      const void *symmetric, const void *local, size_t bytes, int pe)
{
    OH_TRY(oh_check_pe(team, call, pe));
    if (bytes == 0)
        return ONEHOP_OK;
    if (!local)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the local buffer is NULL", call);
    return oh_check_symmetric(team, call, name, symmetric, bytes);
}

/* A kernel may fault on another GPU's memory. On pageable memory it faults, or migrates pages, which is slow. */
bool oh_suits_a_kernel(const oh_gpu_t *gpu, const void *local)
{
    struct cudaPointerAttributes attributes;
    if (oh_runtime_status(cudaPointerGetAttributes(&attributes, local), "look up the local buffer") != ONEHOP_OK)
        return false;
    if (attributes.type == cudaMemoryTypeDevice)
        return attributes.device == gpu->ordinal;
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == local;
}

typedef struct {
    const onehop_team_t *team;
    void *dst;
    const void *src;
    size_t bytes;
    oh_signal_t signal;
    int pe;
    bool is_get;
    cudaStream_t stream;
} transfer_t;

static cudaError_t launch(transfer_t t)
{
    oh_launch_t config = oh_launch_on(t.team, t.stream);
    if (!t.is_get && t.bytes > MAX_KERNEL_BYTES && is_mapped(t.team, t.pe)) {
        cudaError_t error = oh_launch_long_put(config, &t.team->dev, t.dst, t.src, t.bytes, t.pe);
        if (error != cudaSuccess)
            return error;
        t.bytes = 0;
    }
    if (t.bytes == 0 && !t.signal.word)
        return cudaSuccess;
    return t.is_get ? oh_launch_get(config, &t.team->dev, t.dst, t.src, t.bytes, t.pe)
                    : oh_launch_put(config, &t.team->dev, t.dst, t.src, t.bytes, t.signal, t.pe);
}

/* A local buffer that a kernel cannot access is copied through a temporary in GPU memory. */
static cudaError_t launch_through_copy(transfer_t t)
{
    void *copy, *destination = t.dst;
    cudaError_t error = cudaMallocAsync(&copy, t.bytes, t.stream);
    if (error != cudaSuccess)
        return error;
    if (t.is_get) {
        t.dst = copy;
        if ((error = launch(t)) == cudaSuccess)
            error = cudaMemcpyAsync(destination, copy, t.bytes, cudaMemcpyDefault, t.stream);
    } else if ((error = cudaMemcpyAsync(copy, t.src, t.bytes, cudaMemcpyDefault, t.stream)) == cudaSuccess) {
        t.src = copy;
        error = launch(t);
    }
    cudaError_t freed = cudaFreeAsync(copy, t.stream);
    return error != cudaSuccess ? error : freed;
}

/* Only a kernel can reach the network. A put to an attached buffer needs a kernel too: it must first check whether the
 * world has failed, and a copy engine cannot. */
static bool needs_kernel(transfer_t t)
{
    const oh_heap_t *heap = &t.team->world->heap;
    return !is_mapped(t.team, t.pe) || (!t.is_get && (uintptr_t)t.dst >= oh_heap_annex_start(heap));
}

static cudaError_t enqueue(transfer_t t)
{
    bool needs_copy = t.bytes && !oh_suits_a_kernel(&t.team->world->gpu, t.is_get ? t.dst : t.src);
    if (needs_kernel(t))
        return needs_copy ? launch_through_copy(t) : launch(t);
    if (needs_copy || t.bytes > MAX_KERNEL_BYTES) {
        cudaError_t error = cudaMemcpyAsync(t.is_get ? t.dst : onehop_peer_ptr(t.team, t.dst, t.pe),
                                            t.is_get ? onehop_peer_ptr(t.team, t.src, t.pe) : t.src, t.bytes,
                                            cudaMemcpyDefault, t.stream);
        if (error != cudaSuccess)
            return error;
        t.bytes = 0;
    }
    return launch(t);
}

static onehop_status_t put(const onehop_team_t *team, const char *call, void *dst, const void *src, size_t bytes,
                           const oh_signal_t *signal, int pe, cudaStream_t stream)
{
    OH_TRY(check_transfer(team, call, "dst", dst, src, bytes, pe));
    if (signal)
        OH_TRY(check_signal(team, call, *signal, pe));
    oh_record_enqueued(team, call, bytes, pe);
    return oh_runtime_status(
        enqueue((transfer_t){team, dst, src, bytes, signal ? *signal : (oh_signal_t){0}, pe, false, stream}),
        "start the put");
}

onehop_status_t onehop_put_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes, int pe,
                                     cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    return put(team, __func__, dst, src, bytes, NULL, pe, stream);
}

onehop_status_t onehop_put_signal_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes,
                                            uint64_t *signal, onehop_signal_op_t op, uint64_t value, int pe,
                                            cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    return put(team, __func__, dst, src, bytes, &(oh_signal_t){signal, value, op}, pe, stream);
}

onehop_status_t onehop_signal_on_stream(onehop_team_t *team, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                        int pe, cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    return put(team, __func__, NULL, NULL, 0, &(oh_signal_t){signal, value, op}, pe, stream);
}

onehop_status_t onehop_get_on_stream(onehop_team_t *team, void *dst, const void *src, size_t bytes, int pe,
                                     cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    OH_TRY(check_transfer(team, __func__, "src", src, dst, bytes, pe));
    oh_record_enqueued(team, __func__, bytes, pe);
    return oh_runtime_status(enqueue((transfer_t){team, dst, src, bytes, {0}, pe, true, stream}), "start the get");
}

onehop_status_t onehop_wait_on_stream(onehop_team_t *team, const uint64_t *signal, onehop_cmp_t cmp, uint64_t value,
                                      cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    OH_TRY(check_signal_word(team, __func__, signal));
    if ((unsigned)cmp > ONEHOP_GE)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: cmp is %d; pass a comparison such as ONEHOP_GE", __func__, cmp);
    oh_record_enqueued(team, __func__, 0, team->host_group.pe);
    return oh_runtime_status(oh_launch_wait(oh_launch_on(team, stream), &team->dev, signal, cmp, value),
                             "launch the wait");
}

onehop_status_t onehop_quiet_on_stream(onehop_team_t *team, cudaStream_t stream)
{
    OH_BEGIN_ON_STREAM(team);
    oh_record_enqueued(team, __func__, 0, -1);
    return oh_runtime_status(oh_launch_quiet(oh_launch_on(team, stream), &team->dev), "launch the quiet");
}
