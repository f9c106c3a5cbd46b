/* The AllReduce with RMSNorm on the Lamport protocol. The plain algorithms run up to their last operation, in whose
 * place crews of warps receive whole tokens and normalise them. See docs/internals/norm.md. */
#include "collectives/lamport/lamport_kernel.cuh"

#include "collectives/norm/token.cuh"
#include "device/collective/allreduce_one_shot.cuh"
#include "device/collective/allreduce_two_shot.cuh"

namespace
{

struct plan_t {
    oh_lamport_scratch_t slots;
    uint64_t signature;
    char *in;
    oh_shard_size shards;
    oh_norm_t norm;
    oh_norm_scratch_t scratch;
    oh_crew_shape crew;
    uint32_t n_tokens, n_crews;            /* in the grid */
    uint32_t crews_per_block;              /* 1 if a crew has several blocks */
    uint32_t sender_threads, crew_threads; /* both are the block's first */
    bool pdl_trigger;
};

template <class Protocol> struct without_last_operation : Protocol {
    OH_INLINE void reduce(const oh_float_sum &, const oh_range &) {}

    OH_INLINE void gather(uint32_t, const oh_shard_parts &) {}
};

/* The last operation of one-shot, in a team of up to kPes. */
template <uint32_t kPes> struct one_shot {
    typedef oh_allreduce_one_shot algorithm_t;
    typedef oh_lamport<kPes, oh_relaxed_access> protocol_t;
    static constexpr int kCount = protocol_t::kColumns;

    template <class Slots>
    static OH_INLINE void receive(Slots &slots, const plan_t &plan, const oh_norm_places<kCount> &places,
                                  oh_vector (&sums)[kCount])
    {
        uint32_t of_first_pe[kCount];
#pragma unroll
        for (int i = 0; i < kCount; i++)
            of_first_pe[i] =
                slots.offset_of(0, 0, ((uint32_t)places.token_offset() + places.within(i)) / OH_VECTOR_BYTES);
        auto exists = [&](int i) { return places.has(i / kPes) & (i % kPes < slots.n_pes); };
        auto offset = [&](int i) { return (uint64_t)of_first_pe[i / kPes] + i % kPes * OH_CHUNK_BYTES; };
        oh_vector terms[kCount][kPes];
        slots.receive(0, (oh_vector(&)[kCount * kPes]) terms, exists, offset);
        slots.template reset<kCount * kPes>(exists, offset);
        oh_with_float_type(plan.norm.dtype, [&](auto type) {
#pragma unroll
            for (int i = 0; i < kCount; i++) {
                oh_vector_total total;
                total.add(type.sum(), terms[i], slots.n_pes, true);
                sums[i] = total.round(type.sum());
            }
        });
    }
};

/* The last operation of two-shot. A token may lie in several shards. */
template <class Protocol, int kVectors> struct two_shot {
    typedef oh_allreduce_two_shot algorithm_t;
    typedef Protocol protocol_t;
    static constexpr int kCount = kVectors;

    template <class Slots>
    static OH_INLINE void receive(Slots &slots, const plan_t &plan, const oh_norm_places<kCount> &places,
                                  oh_vector (&sums)[kCount])
    {
        uint32_t offsets[kCount];
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const oh_shard_place place = plan.shards.place_of((uint32_t)places.token_offset() + places.within(i));
            offsets[i] = slots.offset_of(1, place.shard, place.at / OH_VECTOR_BYTES);
        }
        auto exists = [&](int i) { return places.has(i); };
        auto offset = [&](int i) { return offsets[i]; };
        slots.receive(1, sums, exists, offset);
        slots.template reset<kCount>(exists, offset);
    }
};

/* A warp that has not sent takes the parity from one that has, since the block's copy may have been flipped. */
template <class Slots> OH_INLINE void share_parity(Slots &slots, const plan_t &plan)
{
    __shared__ uint32_t parity;
    constexpr uint32_t kBarrier = 2;
    if (threadIdx.x == 0)
        parity = slots.parity;
    if (threadIdx.x >= plan.sender_threads)
        slots.status = oh_status(slots.dev);
    oh_wait_at_barrier<kBarrier>(plan.crew_threads);
    slots.parity = parity;
}

/* The shards arrive side by side, each from its start. So the first token that starts in each shard comes first, then
 * the second, and last those of the shards that have one more. */
OH_INLINE uint32_t token_by_arrival(uint32_t turn, uint32_t n_tokens, uint32_t n_shards)
{
    const uint32_t place = turn / n_shards, shard = turn - place * n_shards;
    if (turn - shard + n_shards <= n_tokens)
        return (uint32_t)(shard * (n_tokens % n_shards) + n_shards - 1) / n_shards + shard * (n_tokens / n_shards) +
               place;
    return (shard * n_shards / (n_tokens - place * n_shards) + 1) * place + shard;
}

template <class Form>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    lamport_norm_kernel(const onehop_dev_t dev, const __grid_constant__ plan_t plan)
{
    typedef typename Form::protocol_t protocol_t;
    oh_begin_data_thread(dev, plan.signature, plan.pdl_trigger);
    const typename protocol_t::slots_t unopened = {
        dev,         plan.slots,         plan.signature, oh_lamport_key(ONEHOP_BF16), (uint32_t)dev.n_pes,
        threadIdx.x, plan.sender_threads};
    without_last_operation<protocol_t> protocol = {{unopened}};
    if (threadIdx.x < plan.sender_threads)
        Form::algorithm_t::run(protocol, oh_step<oh_float_sum>{plan.signature, nullptr, plan.in,
                                                               (uint32_t)plan.signature, plan.shards.bytes,
                                                               (uint32_t)dev.pe, oh_float_sum::of(plan.norm.dtype)});

    oh_norm_crew<Form::kCount> crew = {plan.norm, plan.crew};
    auto &slots = protocol.slots;
    const uint32_t first_crew = (blockIdx.x >> plan.crew.log2_blocks) * plan.crews_per_block;
    if (threadIdx.x >= plan.crew_threads || first_crew >= plan.n_crews)
        return;
    if (plan.crew_threads > plan.sender_threads)
        share_parity(slots, plan);
    auto receive = [&](const auto &places, auto &sums) {
        Form::receive(slots, plan, places, sums);
        oh_poison_if(slots.status, sums);
    };
    const oh_mail mail = {dev, slots.status, plan.scratch.mailboxes};
    const uint32_t number = first_crew + crew.index;
    const bool is_in_order = Form::algorithm_t::kLegs == 1 || plan.n_crews == plan.n_tokens;
#pragma unroll 1
    for (uint32_t turn = number; turn < plan.n_tokens && number < plan.n_crews; turn += plan.n_crews)
        crew.normalise(is_in_order ? turn : token_by_arrival(turn, plan.n_tokens, dev.n_pes),
                       plan.scratch.spare + oh_computed_now(number) * plan.norm.token_bytes, receive, &mail);
}

struct form_t {
    void (*kernel)(onehop_dev_t, plan_t);
    uint32_t n_vectors; /* that a lane holds */
};

template <class Form> form_t form_of()
{
    return {lamport_norm_kernel<Form>, Form::kCount};
}

/* A lane takes several vectors only if the warps are too few for one each. */
form_t form_for(oh_algorithm_t algorithm, oh_lamport_form plain, uint32_t n_pes, bool has_few_chunks)
{
    if (algorithm == OH_ONE_SHOT)
        return n_pes > 4 || has_few_chunks ? form_of<one_shot<8>>() : form_of<one_shot<4>>();
    return plain == OH_WIDE     ? form_of<two_shot<oh_lamport_wide<oh_relaxed_access>, OH_CREW_VECTORS>>()
           : plain == OH_SPREAD ? form_of<two_shot<oh_lamport_spread<oh_relaxed_access>, 1>>()
                                : form_of<two_shot<oh_lamport<OH_SMALL_TEAM, oh_relaxed_access>, OH_CREW_VECTORS>>();
}

/* A token stays in one block if that block takes it in one round, and stores it quickly. Otherwise it spreads over the
 * free blocks, until each stores little. The limits come from the time model. */
oh_crew_shape crew_for(const oh_stream_call_t *call, uint32_t n_vectors, uint32_t n_tokens)
{
    const uint32_t quick_bytes = 48 << 10, little_bytes = 6 << 10;
    const uint32_t token_bytes = call->norm->token_bytes, chunks = oh_chunks_in(token_bytes);
    const uint32_t resets = call->algorithm == OH_ONE_SHOT ? call->team->dev.n_pes : 1;
    const uint32_t stored_bytes = token_bytes * (resets + 2), max_warps = call->limit.threads / OH_WARP_THREADS;
    const oh_crew_shape alone = oh_crew_in_block(token_bytes, n_vectors, max_warps);
    if ((stored_bytes <= quick_bytes && alone.warps() * n_vectors >= chunks) ||
        n_tokens > oh_max_crews(call, alone, n_vectors))
        return alone;
    const uint32_t max_blocks = min(call->limit.blocks, call->team->norm.n_mailboxes);
    oh_crew_shape shape = {};
    while (shape.warps() < min(chunks, (uint32_t)OH_WARP_THREADS) && 2 * shape.warps() * n_tokens <= max_blocks &&
           stored_bytes > shape.warps() * little_bytes)
        shape.log2_blocks++;
    const uint32_t most = OH_MAILBOX_WORDS / (chunks <= OH_MAILBOX_WORDS ? 1 : 2);
    while (shape.warps() * n_vectors < chunks && shape.warps() < most && 2u << shape.log2_block_warps <= max_warps)
        shape.log2_block_warps++;
    return shape;
}

/* As few crews as finish in the fewest turns. A crew of several blocks was sized so that each token gets one. */
void plan_crews(const oh_stream_call_t *call, uint32_t n_vectors, plan_t *plan)
{
    const oh_crew_shape crew = plan->crew = crew_for(call, n_vectors, plan->n_tokens);
    const uint32_t places = max(call->limit.blocks >> crew.log2_blocks, 1u);
    const uint32_t per_place = crew.log2_blocks ? 1 : call->limit.threads / OH_WARP_THREADS >> crew.log2_block_warps;
    const uint32_t most = min(places * per_place, oh_max_crews(call, crew, n_vectors));
    plan->n_crews = plan->n_tokens ? oh_divide_up(plan->n_tokens, oh_divide_up(plan->n_tokens, most)) : 0;
    plan->crews_per_block = oh_divide_up(max(plan->n_crews, 1u), places);
    plan->crew_threads = plan->crews_per_block * OH_WARP_THREADS << crew.log2_block_warps;
}

struct launch_t {
    form_t form;
    oh_grid_t grid;
    plan_t plan;
};

launch_t plan_for(const oh_stream_call_t *call)
{
    const uint32_t n_pes = call->team->dev.n_pes, bytes = (uint32_t)OH_SIG_BYTES(call->signature);
    plan_t plan = {};
    plan.slots = call->team->lamport;
    plan.signature = call->signature;
    plan.in = (char *)call->in;
    plan.shards = oh_shard_size::of(bytes, call->algorithm == OH_ONE_SHOT ? 1 : n_pes);
    plan.norm = *call->norm;
    plan.scratch = call->team->norm;
    plan.n_tokens = bytes / plan.norm.token_bytes;
    const oh_lamport_shape plain = oh_lamport_shape_of(call, plan.shards.bytes, true);
    const form_t form = form_for(call->algorithm, plain.form, n_pes, oh_chunks_in(bytes) <= 2 * call->limit.blocks);
    plan.sender_threads = plain.grid.threads - OH_WARP_THREADS;
    plan_crews(call, form.n_vectors, &plan);
    /* The warp that checks the headers joins a crew only in a full block. */
    const uint32_t blocks = oh_divide_up(plan.n_crews, plan.crews_per_block) << plan.crew.log2_blocks;
    const uint32_t threads = min(plan.crew_threads + OH_WARP_THREADS, call->limit.threads);
    return {form, {max(blocks, plain.grid.blocks), max(threads, plain.grid.threads)}, plan};
}

/* In a large team one-shot would win only for a single short token, and by little. */
bool fits(const oh_stream_call_t *call)
{
    const int most_pes = call->algorithm == OH_TWO_SHOT ? OH_MAX_THREADS - OH_WARP_THREADS : (int)OH_SMALL_TEAM;
    return oh_lamport_kernels.fits(call) && call->team->dev.n_pes <= most_pes;
}

oh_grid_t grid(const oh_stream_call_t *call)
{
    return plan_for(call).grid;
}

cudaError_t launch(oh_launch_t launch, const oh_stream_call_t *call)
{
    launch_t planned = plan_for(call);
    planned.plan.pdl_trigger = launch.pdl_trigger;
    return oh_launch(launch, planned.form.kernel, planned.grid.blocks, planned.grid.threads, call->team->dev,
                     planned.plan);
}

cudaError_t preload()
{
    for (oh_algorithm_t algorithm : {OH_ONE_SHOT, OH_TWO_SHOT})
        for (int plain = 0; plain < OH_N_LAMPORT_FORMS; plain++)
            for (uint32_t n_pes : {4, 8})
                if (cudaError_t error = oh_preload(form_for(algorithm, (oh_lamport_form)plain, n_pes, false).kernel))
                    return error;
    return cudaSuccess;
}

} // namespace

oh_kernels_t oh_lamport_norm_kernels = {fits, grid, launch, preload};
