/* An expert-parallel MoE layer: router, dispatch, expert MLPs and combine. Two micro-batches share one graph, and the
 * rows of one travel while the other computes. The result is checked against the whole layer on one GPU.
 *
 *     onehop cc moe_layer.cu -o moe_layer && onehop run -n 4 ./moe_layer */
#include <onehop/moe.h>

#include <cuda_bf16.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef __nv_bfloat16 bf16;

constexpr int HIDDEN = 64, INNER = 32, LOCAL_EXPERTS = 4, TOP_K = 3, TOKENS = 6, BATCHES = 2, STEPS = 3;
constexpr int EXPERT_WEIGHTS = 2 * INNER * HIDDEN; /* the up projection, then the down projection */

/* The router. Each thread picks the experts of one token, and weights them by a softmax. */
__global__ void route(int64_t *ids, float *weights, const bf16 *x, const float *gate, int n_experts)
{
    const int token = threadIdx.x;
    ids += token * TOP_K;
    weights += token * TOP_K;
    float best[TOP_K], total = 0;
    for (float &score : best)
        score = -INFINITY;
    for (int expert = 0; expert < n_experts; expert++) {
        float score = 0;
        for (int i = 0; i < HIDDEN; i++)
            score += gate[expert * HIDDEN + i] * (float)x[token * HIDDEN + i];
        int worst = 0;
        for (int k = 1; k < TOP_K; k++)
            worst = best[k] < best[worst] ? k : worst;
        if (score > best[worst]) {
            best[worst] = score;
            ids[worst] = expert;
        }
    }
    for (float score : best)
        total += expf(score);
    for (int k = 0; k < TOP_K; k++)
        weights[k] = expf(best[k]) / total;
}

/* Applies one expert's MLP to one row. The block has a thread for each channel, and each returns its channel. */
__device__ float apply_expert(const float *weights, const bf16 *x)
{
    __shared__ float inner[INNER];
    float sum = 0;
    for (int i = 0; threadIdx.x < INNER && i < HIDDEN; i++)
        sum += weights[threadIdx.x * HIDDEN + i] * (float)x[i];
    __syncthreads();
    if (threadIdx.x < INNER)
        inner[threadIdx.x] = sum / (1 + expf(-sum));
    __syncthreads();
    sum = 0;
    for (int i = 0; i < INNER; i++)
        sum += weights[INNER * HIDDEN + threadIdx.x * INNER + i] * inner[i];
    return sum;
}

/* Each block runs one local expert on its received rows. The counts stay on the device, so one graph serves every
 * routing. */
__global__ void run_experts(bf16 *out, const bf16 *in, const int32_t *counts, int rows, const float *weights)
{
    const int expert = blockIdx.x;
    for (int row = expert * rows; row < expert * rows + counts[expert]; row++)
        out[row * HIDDEN + threadIdx.x] = apply_expert(weights + expert * EXPERT_WEIGHTS, in + row * HIDDEN);
}

/* The reference: the whole layer on a GPU that has every expert, with a block for each token. */
__global__ void run_unsharded(float *out, const bf16 *x, const int64_t *ids, const float *shares, const float *weights)
{
    float sum = 0;
    for (int k = blockIdx.x * TOP_K; k < (blockIdx.x + 1) * TOP_K; k++)
        sum += shares[k] * apply_expert(weights + ids[k] * EXPERT_WEIGHTS, x + blockIdx.x * HIDDEN);
    out[blockIdx.x * HIDDEN + threadIdx.x] = sum;
}

/* Fills `values` from a seed, so that every PE can generate the same model. */
template <class T> __global__ void make_up(T *values, int count, unsigned seed, float range)
{
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        unsigned bits = (i + 1) * 2654435761u ^ seed * 40503u;
        values[i] = (int)((bits ^ bits >> 15) * 2246822519u) * 0x1p-31f * range;
    }
}

static void check(onehop_status_t status)
{
    if (status != ONEHOP_OK) {
        fprintf(stderr, "moe_layer: %s\n", onehop_last_error());
        exit(1);
    }
}

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "moe_layer: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

template <class T> static T *device_array(size_t count)
{
    T *array;
    check(cudaMalloc(&array, count * sizeof(T)));
    return array;
}

/* Each micro-batch has an MoE object and buffers of its own. */
struct batch_t {
    onehop_moe_t *moe;
    int rows; /* the rows that one expert can receive */
    bf16 *x, *received, *expert_out, *out;
    int64_t *ids;
    float *weights, *expected;
    int32_t *counts;

    void create(onehop_team_t *team)
    {
        onehop_moe_config_t config = {};
        config.size = sizeof config;
        config.n_experts = LOCAL_EXPERTS * onehop_n_pes(team);
        config.top_k = TOP_K;
        config.hidden = HIDDEN;
        config.max_tokens = TOKENS;
        check(onehop_moe_create(team, &config, &moe));
        rows = onehop_n_pes(team) * TOKENS;
        x = device_array<bf16>(TOKENS * HIDDEN);
        out = device_array<bf16>(TOKENS * HIDDEN);
        expected = device_array<float>(TOKENS * HIDDEN);
        received = device_array<bf16>(LOCAL_EXPERTS * rows * HIDDEN);
        expert_out = device_array<bf16>(LOCAL_EXPERTS * rows * HIDDEN);
        ids = device_array<int64_t>(TOKENS * TOP_K);
        weights = device_array<float>(TOKENS * TOP_K);
        counts = device_array<int32_t>(LOCAL_EXPERTS);
    }

    /* The dispatch gets the weights, so each PE returns one row for a token, however many of the token's experts it
     * has. */
    void dispatch(onehop_moe_phase_t phase, cudaStream_t stream) const
    {
        onehop_moe_dispatch_t args = {};
        args.size = sizeof args;
        args.phase = phase;
        args.n_tokens = TOKENS;
        args.x = x;
        args.topk_ids = ids;
        args.topk_weights = weights;
        args.recv_x = received;
        args.recv_counts = counts;
        check(onehop_moe_dispatch(moe, &args, stream));
    }

    void combine(onehop_moe_phase_t phase, cudaStream_t stream) const
    {
        onehop_moe_combine_t args = {sizeof args, phase, TOKENS, expert_out, NULL, out};
        check(onehop_moe_combine(moe, &args, stream));
    }

    int count_wrong(const float *all_experts) const
    {
        bf16 found[TOKENS * HIDDEN];
        float wanted[TOKENS * HIDDEN], peak = 0;
        run_unsharded<<<TOKENS, HIDDEN>>>(expected, x, ids, weights, all_experts);
        check(cudaMemcpy(found, out, sizeof found, cudaMemcpyDeviceToHost));
        check(cudaMemcpy(wanted, expected, sizeof wanted, cudaMemcpyDeviceToHost));
        for (float value : wanted)
            peak = fmaxf(peak, fabsf(value));
        int wrong = 0;
        for (int i = 0; i < TOKENS * HIDDEN; i++)
            wrong += !(fabsf((float)found[i] - wanted[i]) < peak / 64); /* a few roundings to BF16 */
        return wrong;
    }
};

int main()
{
    onehop_team_t *world;
    check(onehop_init(NULL, &world));
    const int me = onehop_my_pe(world), n_experts = LOCAL_EXPERTS * onehop_n_pes(world);
    float *gate = device_array<float>(n_experts * HIDDEN), *experts = device_array<float>(n_experts * EXPERT_WEIGHTS);
    const float *own_experts = experts + me * LOCAL_EXPERTS * EXPERT_WEIGHTS;
    make_up<<<1, 256>>>(gate, n_experts * HIDDEN, 1, 0.25f);
    make_up<<<1, 256>>>(experts, n_experts * EXPERT_WEIGHTS, 2, 0.25f);
    batch_t batches[BATCHES];
    for (batch_t &batch : batches)
        batch.create(world);

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t layer;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (const batch_t &batch : batches) {
        route<<<1, TOKENS, 0, stream>>>(batch.ids, batch.weights, batch.x, gate, n_experts);
        batch.dispatch(ONEHOP_MOE_SEND, stream);
    }
    for (const batch_t &batch : batches) {
        batch.dispatch(ONEHOP_MOE_RECV, stream);
        run_experts<<<LOCAL_EXPERTS, HIDDEN, 0, stream>>>(batch.expert_out, batch.received, batch.counts, batch.rows,
                                                          own_experts);
        batch.combine(ONEHOP_MOE_SEND, stream);
    }
    for (const batch_t &batch : batches)
        batch.combine(ONEHOP_MOE_RECV, stream);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&layer, graph, 0));

    int wrong = 0;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < BATCHES; i++)
            make_up<<<1, 256, 0, stream>>>(batches[i].x, TOKENS * HIDDEN, 3 + (me * STEPS + step) * BATCHES + i, 1);
        check(cudaGraphLaunch(layer, stream));
        check(cudaStreamSynchronize(stream));
        check(onehop_check(world));
        for (const batch_t &batch : batches)
            wrong += batch.count_wrong(experts);
    }
    printf("PE %d ran %d tokens through %d experts, with %d values unlike one GPU's\n", me, STEPS * BATCHES * TOKENS,
           n_experts, wrong);
    for (const batch_t &batch : batches)
        check(onehop_moe_destroy(batch.moe));
    check(onehop_finalize(world));
    return wrong != 0;
}
