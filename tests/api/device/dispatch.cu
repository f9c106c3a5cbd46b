/* A dispatch of tokens to experts, as MoE libraries write it, needs nothing but the public calls. */
#include "probe.cuh"

constexpr int TOKEN_WORDS = 45, MAX_TOKENS = 24, TOP_K = 3, EXPERTS_A_PE = 2, MAX_PES = 8;

struct token_t {
    uint32_t pe, index, words[TOKEN_WORDS];
};

struct expert_t {
    token_t tokens[MAX_PES * MAX_TOKENS * TOP_K];
    uint32_t n_taken;
    uint64_t n_arrived;
};

/* The first PE has none. */
__host__ __device__ int tokens_of(int pe)
{
    return pe == 1 ? MAX_TOKENS : pe;
}

/* Skewed: the first expert gets every token. */
__device__ int expert_for(const onehop_dev_t &dev, int pe, int token, int choice)
{
    return choice == 0 ? 0 : test_hash(pe, token, choice) % (dev.n_pes * EXPERTS_A_PE);
}

/* A warp for each token. */
__global__ void dispatch(probe_t probe, expert_t *experts)
{
    __shared__ token_t token;
    const onehop_dev_t dev = onehop_channel(probe.dev, blockIdx.x);
    if ((int)blockIdx.x >= tokens_of(dev.pe))
        return;
    token.pe = dev.pe;
    token.index = blockIdx.x;
    for (int i = threadIdx.x; i < TOKEN_WORDS; i += blockDim.x)
        token.words[i] = test_hash(dev.pe, blockIdx.x, i);
    for (int choice = 0; choice < TOP_K; choice++) {
        const int chosen = expert_for(dev, dev.pe, blockIdx.x, choice), pe = chosen / EXPERTS_A_PE;
        expert_t *expert = experts + chosen % EXPERTS_A_PE;
        uint32_t slot = threadIdx.x == 0 ? onehop_fetch_add(dev, &expert->n_taken, 1, pe) : 0;
        slot = __shfl_sync(~0u, slot, 0);
        EXPECT_OK(onehop_put_signal(dev, ONEHOP_WARP, expert->tokens + slot, &token, sizeof token, &expert->n_arrived,
                                    ONEHOP_ADD, 1, pe));
    }
}

/* A block for each expert, which works out from the routing what is due. */
__global__ void receive(probe_t probe, const expert_t *experts)
{
    const onehop_dev_t dev = onehop_channel(probe.dev, blockIdx.x);
    const expert_t *expert = experts + blockIdx.x;
    uint64_t n_due = 0, missing = 0;
    for (int pe = 0; pe < dev.n_pes; pe++)
        for (int token = 0; token < tokens_of(pe); token++)
            for (int choice = 0; choice < TOP_K; choice++)
                if (expert_for(dev, pe, token, choice) == dev.pe * EXPERTS_A_PE + (int)blockIdx.x) {
                    n_due++;
                    missing += test_hash(pe, token, 0);
                }
    EXPECT_OK(onehop_wait(dev, ONEHOP_BLOCK, &expert->n_arrived, ONEHOP_EQ, n_due));
    for (const token_t *token = expert->tokens; token < expert->tokens + n_due; token++) {
        missing -= test_hash(token->pe, token->index, 0);
        EXPECT(token->words[threadIdx.x] == (uint32_t)test_hash(token->pe, token->index, threadIdx.x));
    }
    EXPECT(missing == 0);
}

static void skewed_experts(test_t *t)
{
    CHECK(t->n_pes <= MAX_PES);
    expert_t *experts = symmetric_array<expert_t>(t, EXPERTS_A_PE);
    probe_t probe = make_probe(t, WARPS);
    dispatch<<<MAX_TOKENS, 32, 0, t->stream>>>(probe, experts);
    receive<<<EXPERTS_A_PE, TOKEN_WORDS, 0, t->stream>>>(probe, experts);
    CHECK_PROBE(t, probe, "dispatch");
}

static const test_case_t cases[] = {{"skewed_experts", skewed_experts, NULL, false}};
TEST_MAIN(cases)
