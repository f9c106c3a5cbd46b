/* The Lamport AllReduce with an epilogue that adds a residual and applies RMSNorm; see docs/internals/allreduce.md.
 *
 * Each chunk of a token belongs to a different warp, often on a different SM. A token's warps exchange their chunks'
 * statistics through this GPU's own memory, in 64-bit words that are their own flags. */
#include "collectives/allreduce_lamport.cuh"

#include "collectives/rmsnorm.cuh"

namespace
{

/* A pass takes whole tokens, so a warp has the same chunk of each token that it works on. */
template <class Format> struct rmsnorm_epilogue {
    static constexpr bool STREAMS = false;
    static constexpr bool LOADS_INPUT_FIRST = true; /* modelled 0.5 us faster when the last pass is short */
    oh_norm_t norm;
    uint64_t *stats;   /* a word for each chunk; all ones while it is empty */
    uint32_t *readers; /* for each token, how many warps have read its statistics; 0 between calls */
    uint32_t token_chunks;

    OH_INLINE oh_message_position position(uint32_t warp, uint32_t lane) const
    {
        uint32_t token = warp / token_chunks, within = (warp - token * token_chunks) * OH_CHUNK_BYTES;
        within += lane * OH_VECTOR_BYTES;
        return {token * norm.token_bytes + within, within < norm.token_bytes};
    }

    /* Loads the residual, weight and scale, and returns a function that gives them. One-shot has no registers to spare
     * while it polls every PE, so it keeps them in shared memory. */
    template <bool HAS_REGISTERS> OH_INLINE auto prefetch(uint32_t at, bool exists) const
    {
        oh_norm_inputs inputs = oh_norm_inputs::load<Format>(norm, at, at % norm.token_bytes, exists);
        if constexpr (HAS_REGISTERS) {
            return [inputs] { return inputs; };
        } else {
            __shared__ oh_norm_inputs stashed[OH_MAX_LAMPORT_THREADS];
            stashed[threadIdx.x] = inputs;
            return [] { return stashed[threadIdx.x]; };
        }
    }

    /* Publishes this chunk's statistics, and replaces `own` with the total over every 32nd chunk of the token, starting
     * at this lane's index. `amax` never has its top bit set, so a published word never looks empty. */
    OH_INLINE onehop_status_t exchange_stats(const onehop_dev_t &dev, uint32_t token, uint32_t chunk,
                                             onehop_status_t failure, oh_norm_stats *own) const
    {
        uint32_t lane = threadIdx.x % OH_WARP_THREADS;
        uint64_t *chunks = stats + token * token_chunks;
        if (lane == 0)
            oh_store_relaxed(chunks + chunk, oh_pair_of(__float_as_uint(own->sum_squares), own->amax));
        oh_norm_stats all = {};
#pragma unroll 1
        for (uint32_t i = lane; i < token_chunks; i += OH_WARP_THREADS) {
            uint64_t word;
            failure = oh_wait_until(
                dev, failure, [&] { return (word = oh_load_relaxed(chunks + i)) != ~0ull; },
                [&] {
                    return oh_incident_t{OH_WAITED_IN_RMSNORM, 0, 0, 0, 0};
                });
            all.add({oh_float_in(word, 0), (uint32_t)(word >> 32)});
        }
        *own = all;
        return failure;
    }

    /* The last warp to have read a token's statistics resets them. The kernel's end shows the reset to the next
     * kernel. */
    OH_INLINE void reset_if_last(uint32_t token, uint32_t earlier_readers) const
    {
        if (__shfl_sync(~0u, earlier_readers, 0) != token_chunks - 1)
            return;
#pragma unroll 1
        for (uint32_t i = threadIdx.x % OH_WARP_THREADS; i < token_chunks; i += OH_WARP_THREADS)
            oh_store_relaxed(stats + token * token_chunks + i, ~(uint64_t)0);
        oh_store_relaxed(readers + token, 0u);
    }

    template <class, class Inputs>
    OH_INLINE onehop_status_t complete(onehop_dev_t dev, const oh_lamport_plan &, uint32_t at, bool exists,
                                       Inputs prefetched, oh_vector sum, onehop_status_t failure) const
    {
        oh_norm_inputs inputs = prefetched();
        bool is_lane_0 = threadIdx.x % OH_WARP_THREADS == 0;
        uint32_t chunk_at = at - threadIdx.x % OH_WARP_THREADS * OH_VECTOR_BYTES;
        uint32_t token = chunk_at / norm.token_bytes, chunk = (chunk_at - token * norm.token_bytes) / OH_CHUNK_BYTES;
        oh_normed_vector<Format> vector(exists ? sum : oh_vector{}, inputs.residual, inputs.weight);
        oh_norm_stats all = vector.stats.over_warp();
        if (exists && norm.residual_out)
            oh_store_global((oh_vector *)(norm.residual_out + at), vector.hidden);
        dev.internal.timeout_ns *= 2; /* lets a warp that waits for a peer report the missing PE first */
        failure = exchange_stats(dev, token, chunk, failure, &all);
        __syncwarp(); /* all lanes have read before the warp is counted; the add overlaps what follows */
        uint32_t earlier_readers = is_lane_0 ? oh_fetch_add(readers + token, 1u) : 0;
        all = all.over_warp();
        if (exists)
            vector.store(norm, at, all, inputs.scale, is_lane_0 && chunk == 0 ? norm.token_scales + token : nullptr);
        reset_if_last(token, earlier_readers);
        return failure;
    }
};

template <class Format, class Size> auto kernel_for(bool is_two_shot)
{
    return is_two_shot ? oh_lamport_kernel<Format, oh_aligned_buffer, Size, true, rmsnorm_epilogue<Format>>
                       : oh_lamport_kernel<Format, oh_aligned_buffer, Size, false, rmsnorm_epilogue<Format>>;
}

/* The kernel for any team polls four PEs at a time, so it also suits teams of up to four. */
template <class Format> auto kernel_for(int n_pes, bool is_two_shot, bool multicasts = false)
{
    if (multicasts)
        return kernel_for<Format, oh_any_size_multicast>(is_two_shot);
    return n_pes > 4 && n_pes <= OH_MAX_UNROLLED_PES ? kernel_for<Format, oh_team_size<5, 8>>(is_two_shot)
                                                     : kernel_for<Format, oh_any_size>(is_two_shot);
}

/* Launches one kernel for each run of tokens that fits a step. */
template <class Format>
cudaError_t launch_runs(oh_launch_t launch, const onehop_dev_t &dev, const oh_lamport_scratch_t &scratch,
                        oh_algorithm_t algorithm, uint64_t signature, const char *in, const oh_norm_t &norm)
{
    oh_lamport_plan plan = oh_plan_lamport(launch, dev, scratch, algorithm);
    plan.signature = signature;
    auto kernel = kernel_for<Format>(dev.n_pes, algorithm != OH_ONE_SHOT, scratch.multicast_slots);
    uint32_t token_chunks = oh_chunks_in(norm.token_bytes);
    size_t tokens = OH_SIG_BYTES(signature) / norm.token_bytes, first = 0;
    do {
        uint32_t run = min(tokens - first, (size_t)(scratch.n_warps / token_chunks * min(plan.passes, OH_NORM_PASSES)));
        uint32_t tokens_per_pass = min(run, scratch.n_warps / token_chunks);
        plan.in = in + first * norm.token_bytes;
        plan.continues_call = first != 0;
        plan.bytes = run * norm.token_bytes;
        plan.n_warps = tokens_per_pass * token_chunks;
        plan.pass_bytes = tokens_per_pass * norm.token_bytes;
        rmsnorm_epilogue<Format> epilogue = {oh_norm_from(&norm, first), scratch.stats, scratch.readers, token_chunks};
        if (cudaError_t error = oh_launch_planned(launch, kernel, dev, scratch, plan, epilogue))
            return error;
        first += run;
    } while (first < tokens);
    return cudaSuccess;
}

} // namespace

cudaError_t oh_preload_rmsnorm(int n_pes, oh_kernel_limits_t *limits)
{
    for (int size : {1, min(n_pes, OH_MAX_UNROLLED_PES)})
        for (bool is_two_shot : {false, true})
            for (const void *kernel : {(const void *)kernel_for<oh_bf16>(size, is_two_shot),
                                       (const void *)kernel_for<oh_fp16>(size, is_two_shot)})
                if (cudaError_t error = oh_preload_lamport_kernel(kernel, limits))
                    return error;
    return cudaSuccess;
}

cudaError_t oh_preload_multicast_rmsnorm(oh_kernel_limits_t *limits)
{
    for (bool is_two_shot : {false, true})
        for (const void *kernel : {(const void *)kernel_for<oh_bf16>(2, is_two_shot, true),
                                   (const void *)kernel_for<oh_fp16>(2, is_two_shot, true)})
            if (cudaError_t error = oh_preload_lamport_kernel(kernel, limits))
                return error;
    return cudaSuccess;
}

cudaError_t oh_launch_rmsnorm(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, const void *in, const oh_norm_t *norm)
{
    auto launcher = OH_SIG_DTYPE(signature) == ONEHOP_BF16 ? launch_runs<oh_bf16> : launch_runs<oh_fp16>;
    return launcher(launch, *dev, *scratch, algorithm, signature, (const char *)in, *norm);
}
