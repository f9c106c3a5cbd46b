/* Floating-point sums within an NVLink domain, where the data is its own flag. A PE stores into a slot on its peers,
 * and polls its own slots until no word is the sentinel, so there is no barrier and no fence.
 * docs/guide/collectives.md has the rules that make this safe.
 *
 * A lane is a warp, and takes one row of 512 bytes in each pass. One-shot sends the row to every PE. Two-shot sends it
 * to its owner, who sends the sum to every PE.
 *
 * A small call runs one warp to a scheduler, where every instruction is latency. So a PE sends to itself like any peer,
 * the slots of all sources lie at constant distances, and odd buffers and large teams get a kernel of their own. */
#ifndef ONEHOP_COLLECTIVES_ALLREDUCE_LAMPORT_CUH
#define ONEHOP_COLLECTIVES_ALLREDUCE_LAMPORT_CUH
#define ONEHOP_NO_NETWORK
#include "collectives/formats.cuh"
#include "collectives/launch.cuh"
#include "device/protocol/lamport.cuh"

#include <initializer_list>
#include <onehop/device.cuh>

constexpr int OH_MAX_UNROLLED_PES = 8;

/* A kernel for teams of MIN_PES to MAX_PES PEs, with its loops over them unrolled; with a MAX_PES of 0, for any team.
 * Only that one has the registers to take a message in several steps. Multicast has kernels of its own, since a
 * branch would cost the others a register. */
template <int MIN_PES, int MAX_PES, bool HAS_MULTICAST = false> struct oh_team_size {
    static constexpr bool MULTICASTS = HAS_MULTICAST;
    static constexpr bool IS_ANY = MAX_PES == 0;
    static constexpr int BATCH = IS_ANY ? 4 : MAX_PES;

    static OH_INLINE bool has(int pe, int n_pes)
    {
        return (!IS_ANY && pe < MIN_PES) || pe < n_pes;
    }
};
typedef oh_team_size<1, 0> oh_any_size;
typedef oh_team_size<1, 0, true> oh_any_size_multicast;

struct oh_sum_plan {
    const char *in;
    uint32_t *generations;
    char *slots;
    uint64_t signature;
    uint32_t bytes;
    uint32_t lanes;      /* that have work */
    uint32_t pass_bytes; /* of the message that they take together */
    uint32_t passes;     /* of a step */
    uint32_t lane_bytes; /* of a lane's slots in one generation */
    bool releases_early;
    bool continues_call; /* so the flight recorder has it already */
    union {
        /* The slots on each PE, from the next one round, so that all do not start on one link. */
        char *targets[OH_MAX_UNROLLED_PES];
        char *multicast_slots;
    };
};

/* Where a thread's vector lies in the message. */
struct oh_place_in_message {
    uint32_t at;
    bool exists; /* not so past the end of a token */
};

OH_INLINE uint32_t oh_warp_in_grid()
{
    return (blockIdx.x * blockDim.x + threadIdx.x) / OH_LANE_THREADS;
}

OH_INLINE oh_vector *oh_slot_on(const onehop_dev_t &dev, const oh_sum_plan &plan, int pe, uint32_t slot)
{
    int64_t offset = 0;
    oh_peer_offset(dev, pe, &offset);
    return (oh_vector *)(plan.slots + offset + slot);
}

template <class Size>
OH_INLINE void oh_store_to_all(const onehop_dev_t &dev, const oh_sum_plan &plan, uint32_t slot, oh_vector vector)
{
    if constexpr (Size::MULTICASTS) {
        oh_multimem_store((oh_vector *)(plan.multicast_slots + slot), vector);
    } else if constexpr (Size::IS_ANY) {
#pragma unroll 1
        for (int left = dev.n_pes, pe = dev.pe; left; left--)
            oh_store_relaxed(oh_slot_on(dev, plan, pe = pe + 1 < dev.n_pes ? pe + 1 : 0, slot), vector);
    } else {
#pragma unroll
        for (int i = 0; i < Size::BATCH; i++)
            if (Size::has(i, dev.n_pes))
                oh_store_relaxed((oh_vector *)(plan.targets[i] + slot), vector);
    }
}

/* Waits for one vector from each PE, and gives their sum. */
template <class Format, class Size>
OH_INLINE onehop_status_t oh_await_sum(const onehop_dev_t &dev, const oh_sum_plan &plan, const oh_vector *slots,
                                       oh_vector *result)
{
    oh_running_sum<Format> sum;
#pragma unroll 1
    for (int first = 0; first < (Size::IS_ANY ? dev.n_pes : 1); first += Size::BATCH) {
        oh_vector part[Size::BATCH];
        auto poll = [&] {
#pragma unroll
            for (int i = 0; i < Size::BATCH; i++) /* adding -0 changes no bit */
                part[i] = Size::has(first + i, dev.n_pes) ? oh_load_relaxed(slots + (first + i) * OH_LANE_THREADS)
                                                          : oh_filled_with(Format::NEGATIVE_ZEROS);
            bool incomplete = false;
#pragma unroll
            for (const oh_vector &vector : part)
                incomplete |= oh_is_incomplete(vector);
            return !incomplete;
        };
        /* It reads again, so that the parts need no registers while the wait looks round. */
        auto describe = [&] {
            int missing = first;
#pragma unroll 1
            while (missing + 1 < dev.n_pes && !oh_is_incomplete(oh_load_relaxed(slots + missing * OH_LANE_THREADS)))
                missing++;
            return oh_incident_t{OH_WAITED_IN_COLLECTIVE, missing, 0, plan.signature, 0};
        };
        if (onehop_status_t failure = oh_wait_until(dev, ONEHOP_OK, poll, describe))
            return failure;
        sum.add(part, !Size::IS_ANY);
    }
    *result = sum.rounded();
    return ONEHOP_OK;
}

/* The end of this kernel, or the fence after a step, shows the arming to each peer, which reuses the slot only after
 * our next send. */
template <class Size> OH_INLINE void oh_arm_all(const onehop_dev_t &dev, oh_vector *slots)
{
#pragma unroll
    for (int pe = 0; pe < (Size::IS_ANY ? dev.n_pes : Size::BATCH); pe++)
        if (Size::has(pe, dev.n_pes))
            oh_store_relaxed(slots + pe * OH_LANE_THREADS, oh_filled_with(OH_SENTINEL));
}

/* An owner may itself be waiting for the PE that is missing. So this gives the lane that compares the calls, which
 * waits for all, a head start at naming it. */
template <class Owner>
OH_INLINE onehop_status_t oh_await_row(onehop_dev_t dev, const oh_sum_plan &plan, const oh_vector *slot, Owner owner,
                                       oh_vector *result)
{
    oh_vector row;
    dev.internal.timeout_ns += dev.internal.timeout_ns / 4;
    onehop_status_t failure = oh_wait_until(
        dev, ONEHOP_OK, [&] { return !oh_is_incomplete(row = oh_load_relaxed(slot)); },
        [&] {
            return oh_incident_t{OH_WAITED_IN_COLLECTIVE, owner(), 0, plan.signature, 0};
        });
    if (!failure)
        *result = row;
    return failure;
}

/* An empty step of the first mailbox, beside the lanes that move the data. The kernel cannot end before it. */
OH_INLINE void oh_compare_calls(const onehop_dev_t &dev, const oh_sum_plan &plan)
{
    oh_mailbox box = {dev, {ONEHOP_WARP, threadIdx.x % OH_LANE_THREADS, OH_LANE_THREADS}, plan.signature};
    oh_peers all = {nullptr, (uint32_t)dev.n_pes};
    box.has_waited = plan.continues_call;
    box.open_on_stream();
    box.greet(all, 0);
    box.await(all, 0);
    box.end_step();
    box.close_on_stream();
}

/* What a lane must know before it sends. Both loads start here, so that the caller can overlap more with them. */
struct oh_lane_start {
    uint32_t generation;
    uint64_t failed;

    OH_INLINE oh_lane_start(const onehop_dev_t &dev, const oh_sum_plan &plan, uint32_t lane, uint32_t thread)
        : generation(thread == 0 ? oh_load_relaxed(plan.generations + lane) : 0),
          failed(oh_load_relaxed(&dev.internal.health->failed))
    {
    }

    /* Only the thread that will store the generation has loaded it, or a slow thread could read the next one. */
    OH_INLINE bool is_odd() const
    {
        return __shfl_sync(~0u, generation, 0);
    }
};

/* Begins a kernel of lanes, and says whether this warp is one. The first that is not compares the calls. */
OH_INLINE bool oh_begin_as_lane(const onehop_dev_t &dev, const oh_sum_plan &plan, uint32_t lane)
{
    oh_begin_kernel(plan.releases_early);
    if (lane < plan.lanes)
        return true;
    if (lane == plan.lanes)
        oh_compare_calls(dev, plan);
    return false;
}

/* A thread's part of one step. `Finish` says where its vectors lie, and what becomes of their sums. */
template <class Format, class Buffer, class Size, bool IS_TWO_SHOT, class Finish> struct oh_sum_step {
    const onehop_dev_t &dev;
    const oh_sum_plan &plan;
    const Finish &finish;
    oh_place_in_message place; /* of the step's first pass */
    uint32_t first_slot;       /* of the step's generation */
    onehop_status_t failure;

    OH_INLINE uint32_t at(uint32_t pass) const
    {
        return place.at + pass * plan.pass_bytes;
    }

    OH_INLINE bool lane_has(uint32_t pass) const
    {
        return pass < plan.passes && at(pass) - oh_lane() * OH_VECTOR_BYTES < plan.bytes;
    }

    OH_INLINE bool thread_has(uint32_t pass) const
    {
        return pass < plan.passes && place.exists && at(pass) < plan.bytes;
    }

    OH_INLINE oh_vector load(uint32_t pass) const
    {
        return thread_has(pass) ? Buffer::load(plan.in + at(pass), plan.bytes - at(pass)) : oh_vector{};
    }

    /* In two-shot, the slots for each PE's part follow those for the sums. */
    OH_INLINE uint32_t parts_slot(uint32_t round) const
    {
        return first_slot + ((IS_TWO_SHOT ? plan.passes : 0) + round * dev.n_pes) * OH_ROW_BYTES;
    }

    /* The owner moves on with each pass, so that every lane has as much to add. */
    OH_INLINE uint32_t first_owner() const
    {
        return oh_warp_in_grid() % dev.n_pes;
    }

    /* A PE that has failed waits for nobody, so nothing would stop its data from overwriting an unread call. */
    OH_INLINE void send(oh_vector own) const
    {
        uint32_t slot = parts_slot(0) + dev.pe * OH_ROW_BYTES, first = IS_TWO_SHOT ? first_owner() : 0, owner = first;
#pragma unroll 1
        for (uint32_t pass = 0; thread_has(pass) && !failure; own = load(++pass)) {
            if constexpr (IS_TWO_SHOT) {
                oh_store_relaxed(oh_slot_on(dev, plan, owner, slot), oh_without_sentinel(own));
                owner = owner + 1 < dev.n_pes ? owner + 1 : 0;
            } else {
                oh_store_to_all<Size>(dev, plan, slot, oh_without_sentinel(own));
            }
            slot += owner == first ? dev.n_pes * OH_ROW_BYTES : 0;
        }
    }

    OH_INLINE void serve_own_rows()
    {
        uint32_t first = first_owner(), pass = dev.pe - first + (dev.pe < first ? dev.n_pes : 0);
#pragma unroll 1
        for (oh_vector sum, *parts = (oh_vector *)(plan.slots + parts_slot(0)); thread_has(pass) && !failure;
             pass += dev.n_pes, parts += dev.n_pes * OH_LANE_THREADS) {
            if ((failure = oh_await_sum<Format, Size>(dev, plan, parts, &sum)))
                return;
            oh_store_to_all<Size>(dev, plan, first_slot + pass * OH_ROW_BYTES, oh_without_sentinel(sum));
            oh_arm_all<Size>(dev, parts);
        }
    }

    OH_INLINE void collect()
    {
#pragma unroll 1
        for (uint32_t pass = 0; lane_has(pass); pass++) {
            auto early = finish.template prefetch<IS_TWO_SHOT>(at(pass), thread_has(pass));
            oh_vector sum = oh_filled_with(OH_OTHER_NAN);
            if (thread_has(pass) && !failure) {
                oh_vector *slots =
                    (oh_vector *)(plan.slots + (IS_TWO_SHOT ? first_slot + pass * OH_ROW_BYTES : parts_slot(pass)));
                if constexpr (IS_TWO_SHOT) {
                    auto owner = [&] { return (int)((first_owner() + pass) % dev.n_pes); };
                    if (!(failure = oh_await_row(dev, plan, slots, owner, &sum)))
                        oh_store_relaxed(slots, oh_filled_with(OH_SENTINEL));
                } else if (!(failure = oh_await_sum<Format, Size>(dev, plan, slots, &sum))) {
                    oh_arm_all<Size>(dev, slots);
                }
            }
            failure = finish.template complete<Buffer>(dev, plan, at(pass), thread_has(pass), early, sum, failure);
        }
    }
};

/* A lane owns the same slots whatever the message, and keeps its own generation. */
template <class Format, class Buffer, class Size, bool IS_TWO_SHOT, class Finish>
__global__ void __launch_bounds__(OH_MAX_SUM_THREADS, 4)
    oh_sum_kernel(const onehop_dev_t dev, const oh_sum_plan plan, const Finish finish)
{
    __shared__ uint32_t next_generation[OH_MAX_SUM_THREADS / OH_LANE_THREADS]; /* here to spare registers */
    const uint32_t lane = oh_warp_in_grid(), thread = oh_lane();
    oh_sum_step<Format, Buffer, Size, IS_TWO_SHOT, Finish> step = {dev, plan,     finish, finish.place(lane, thread),
                                                                   0,   ONEHOP_OK};
    if (!oh_begin_as_lane(dev, plan, lane))
        return;
    oh_vector own = Finish::LOADS_INPUT_FIRST ? step.load(0) : oh_vector{};
    const oh_lane_start start(dev, plan, lane, thread);
    own = Finish::LOADS_INPUT_FIRST ? own : step.load(0);
    bool is_odd = start.is_odd();
    step.failure = oh_status_in(start.failed);
    step.first_slot = (2 * lane + is_odd) * plan.lane_bytes + thread * OH_VECTOR_BYTES;
    if (thread == 0)
        next_generation[threadIdx.x / OH_LANE_THREADS] = !is_odd;

#pragma unroll 1
    for (;;) {
        step.send(own);
        if constexpr (IS_TWO_SHOT)
            step.serve_own_rows();
        step.collect();
        is_odd = !is_odd;
        step.first_slot += is_odd ? plan.lane_bytes : -plan.lane_bytes;
        step.place.at += plan.passes * plan.pass_bytes;
        if (!(Size::IS_ANY && Finish::STREAMS && step.lane_has(0)))
            break;
        own = step.load(0);
        if (oh_lane() == 0)
            next_generation[threadIdx.x / OH_LANE_THREADS] ^= 1;
        oh_fence_acq_rel_sys(); /* shows this step's arming to a peer that has seen any of our next step's data */
        __syncwarp();
    }
    if (oh_lane() == 0)
        oh_store_relaxed(plan.generations + oh_warp_in_grid(), next_generation[threadIdx.x / OH_LANE_THREADS]);
}

/* ---- The host's side ---- */

inline oh_sum_plan oh_plan_sum(oh_launch_t launch, const onehop_dev_t &dev, const oh_sum_scratch_t &scratch,
                               oh_algorithm_t algorithm)
{
    oh_sum_plan plan = {};
    plan.generations = scratch.generations;
    plan.slots = scratch.slots;
    plan.lane_bytes = scratch.rows * OH_ROW_BYTES;
    plan.passes = oh_passes_a_step(&scratch, dev.n_pes, algorithm);
    plan.releases_early = launch.releases_early;
    for (int i = 0; i < dev.n_pes && dev.n_pes <= OH_MAX_UNROLLED_PES; i++)
        plan.targets[i] = scratch.slots + scratch.peer_offsets[(dev.pe + 1 + i) % dev.n_pes];
    if (scratch.multicast_slots)
        plan.multicast_slots = scratch.multicast_slots;
    return plan;
}

/* The warps spread over the SMs, each of which moves only a part of what the link does. */
template <class Kernel, class Finish>
cudaError_t oh_launch_sum(oh_launch_t launch, Kernel kernel, const onehop_dev_t &dev, const oh_sum_scratch_t &scratch,
                          const oh_sum_plan &plan, const Finish &finish)
{
    unsigned warps = plan.lanes + 1, block = 1;
    while (block * scratch.sm_count < warps && block < OH_MAX_SUM_THREADS / OH_LANE_THREADS)
        block *= 2;
    return oh_launch(launch, kernel, (warps + block - 1) / block, block * OH_LANE_THREADS, dev, plan, finish);
}

inline cudaError_t oh_preload_sum_kernel(const void *kernel, oh_kernel_limits_t *limits)
{
    cudaFuncAttributes attributes;
    if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
        return error;
    limits->can_launch_early = attributes.ptxVersion >= 90; /* older code lacks the wait, even on a newer GPU */
    for (int threads : {(int)OH_LANE_THREADS, (int)OH_MAX_SUM_THREADS}) {
        int blocks;
        if (cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, 0))
            return error;
        limits->sum_threads_an_sm = min(limits->sum_threads_an_sm, blocks * threads);
    }
    return cudaSuccess;
}

#endif
