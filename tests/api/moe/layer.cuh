/* An MoE object, and rounds of dispatch, experts and combine on it, which are checked against the model. */
#ifndef TESTS_API_MOE_LAYER_CUH
#define TESTS_API_MOE_LAYER_CUH
#include "capture.cuh"
#include "model.cuh"

#include <initializer_list>
#include <new>
#include <stdlib.h>

constexpr unsigned char UNTOUCHED = 0xff; /* NaN in every format */

template <class T> struct host_array_t {
    T *items;

    explicit host_array_t(size_t count) : items((T *)calloc(count + 1, sizeof(T)))
    {
        CHECK(items);
    }
    host_array_t(test_t *t, const void *device, size_t count) : host_array_t(count)
    {
        if (count)
            test_download(t, items, device, count * sizeof(T));
    }
    host_array_t(const host_array_t &) = delete;
    ~host_array_t()
    {
        free(items);
    }
    T &operator[](size_t i) const
    {
        return items[i];
    }
};

inline onehop_moe_config_t config_of(int n_experts, int top_k, int hidden, int max_tokens,
                                     onehop_dtype_t dtype = ONEHOP_BF16)
{
    onehop_moe_config_t config = {};
    config.size = sizeof config;
    config.n_experts = n_experts;
    config.top_k = top_k;
    config.hidden = hidden;
    config.max_tokens = max_tokens;
    config.dispatch_dtype = dtype;
    config.max_sms = 2; /* idle warps are slow to simulate */
    return config;
}

struct layer_t {
    test_t *t;
    onehop_team_t *team;
    int pe;
    model_t model;
    onehop_moe_t *moe = nullptr;

    layer_t(test_t *test, const onehop_moe_config_t &config, onehop_team_t *on = nullptr)
        : t(test), team(on ? on : test->world), pe(onehop_my_pe(team)), model{config, onehop_n_pes(team)}
    {
        int *firsts, first = 0;
        CHECK_OK(onehop_malloc(team, model.n_pes * sizeof(int), (void **)&firsts));
        while (!onehop_peer_ptr(team, firsts, first))
            first++;
        test_upload(t, firsts + pe, &first, sizeof first);
        CHECK_OK(onehop_allgather_on_stream(team, firsts, firsts + pe, sizeof first, t->stream));
        test_download(t, model.domains, firsts, model.n_pes * sizeof(int));
        CHECK_OK(onehop_free(team, firsts));
        CHECK_OK(onehop_moe_create(team, &config, &moe));
    }
    layer_t(const layer_t &) = delete;
    ~layer_t()
    {
        test_finish(t);
        CHECK_OK(onehop_moe_destroy(moe));
    }
};

/* What the experts need to know. */
struct experts_t {
    onehop_moe_dispatch_t dispatch;
    __nv_bfloat16 *out;
    int hidden, top_k, lists, rows, n_scales, first_expert, n_local;
    bool is_rank_major, packs_scales;

    __device__ float value(int list, int row, int channel) const
    {
        size_t index = (size_t)list * rows + row;
        if (!n_scales)
            return ((const __nv_bfloat16 *)dispatch.recv_x)[index * hidden + channel];
        int group = channel / GROUP, which = packs_scales ? group / 4 : group;
        uint32_t bits =
            ((const uint32_t *)dispatch.recv_scales)[is_rank_major ? index * n_scales + which
                                                                   : ((size_t)list * n_scales + which) * rows + row];
        return __fmul_rn((float)((const __nv_fp8_e4m3 *)dispatch.recv_x)[index * hidden + channel],
                         __uint_as_float(packs_scales ? (bits >> group % 4 * 8 & 0xff) << 23 : bits));
    }

    __device__ float gain(int list, int row) const
    {
        float sum = is_rank_major ? 0 : gain_of(first_expert + list);
        for (int i = (list * rows + row) * top_k, end = i + top_k; is_rank_major && i < end; i++)
            if ((unsigned)dispatch.recv_ids[i] < (unsigned)n_local)
                sum = __fmaf_rn(dispatch.recv_weights[i], gain_of(first_expert + dispatch.recv_ids[i]), sum);
        return sum;
    }

    /* By a grid. Like a grouped GEMM, it reads the counts on the device. */
    __device__ void run() const
    {
        for (int list = blockIdx.x; list < lists; list += gridDim.x)
            for (int row = 0, count = dispatch.recv_counts[list]; row < count; row++) {
                float factor = gain(list, row);
                for (int channel = threadIdx.x; channel < hidden; channel += blockDim.x)
                    out[((size_t)list * rows + row) * hidden + channel] = __fmul_rn(value(list, row, channel), factor);
            }
    }
};

static __global__ void run_experts(experts_t experts)
{
    experts.run();
}

/* A round has buffers of its own, so many can be enqueued before any is checked. With no tokens their pointers are
 * NULL. */
struct round_t {
    layer_t &layer;
    test_t *t;
    model_t model;
    experts_t experts = {};
    onehop_moe_dispatch_t &dispatch = experts.dispatch;
    onehop_moe_combine_t combine = {};
    bool is_large; /* too much so for the arena, or to check its padding */
    void *x, *x_scales, *ids, *out;
    float *weights;

    size_t all_rows() const
    {
        return (size_t)experts.lists * experts.rows;
    }

    void *output(size_t bytes) const
    {
        void *memory = nullptr;
        if (is_large)
            CHECK_CUDA(cudaMalloc(&memory, bytes));
        else
            CHECK_CUDA(cudaMemsetAsync(memory = test_device_memory(t, bytes), UNTOUCHED, bytes, t->stream));
        return memory;
    }

    round_t(layer_t &owner, int round) : layer(owner), t(owner.t), model(owner.model)
    {
        const onehop_moe_config_t &config = model.config;
        const bool is_rank_major = model.is_rank_major();
        const size_t tokens = config.max_tokens, topk_slots = tokens * config.top_k, word = sizeof(uint32_t);
        experts = {{},
                   nullptr,
                   config.hidden,
                   config.top_k,
                   is_rank_major ? model.n_pes : model.n_local(),
                   config.max_tokens * (is_rank_major ? 1 : model.n_pes),
                   model.n_scales(),
                   layer.pe * model.n_local(),
                   model.n_local(),
                   is_rank_major,
                   model.packs_scales()};
        is_large = all_rows() * config.hidden > 16 << 20;
        dispatch.size = sizeof dispatch;
        dispatch.recv_x = output(all_rows() * model.row_bytes());
        dispatch.recv_scales = model.is_fp8() ? output(all_rows() * model.n_scales() * word) : nullptr;
        dispatch.recv_counts = (int32_t *)output(experts.lists * word);
        dispatch.recv_sources = (int32_t *)output(all_rows() * word);
        dispatch.recv_ids = is_rank_major ? (int32_t *)output(all_rows() * config.top_k * word) : nullptr;
        dispatch.recv_weights = is_rank_major ? (float *)output(all_rows() * config.top_k * word) : nullptr;
        if (config.expert_buffer)
            CHECK_OK(onehop_moe_expert_buffer(layer.moe, (void **)&experts.out));
        else
            experts.out = (__nv_bfloat16 *)output(all_rows() * config.hidden * 2);
        x = test_device_memory(t, tokens * config.hidden * 2);
        x_scales = test_device_memory(t, (tokens * model.n_scales() + 1) * word);
        ids = test_device_memory(t, topk_slots * sizeof(int64_t));
        weights = (float *)test_device_memory(t, topk_slots * word);
        out = test_device_memory(t, (tokens + 1) * config.hidden * 2);
        fill(round);
    }
    round_t(const round_t &) = delete;
    ~round_t()
    {
        if (!is_large)
            return;
        test_barrier(t);
        for (void *memory : {dispatch.recv_x, dispatch.recv_scales, (void *)dispatch.recv_counts,
                             (void *)dispatch.recv_sources, (void *)experts.out})
            CHECK_CUDA(cudaFree(memory));
    }

    void fill(int round)
    {
        model.round = round;
        const int pe = layer.pe, n_tokens = model.tokens(model, pe), top_k = model.config.top_k,
                  hidden = model.config.hidden;
        const size_t tokens = model.config.max_tokens, n_scales = model.n_scales();
        host_array_t<uint16_t> elements(tokens * hidden);
        host_array_t<uint32_t> scales(tokens * n_scales);
        host_array_t<int64_t> routing(tokens * top_k);
        host_array_t<float> factors(tokens * top_k);
        host_array_t<row_t> row(1);
        for (int token = 0; token < n_tokens; token++) {
            for (int channel = 0; channel < hidden && !model.gives_fp8(pe); channel++)
                elements[token * hidden + channel] = model.element(model, pe, token, channel);
            if (model.gives_fp8(pe)) {
                model.make_row(pe, token, row.items);
                memcpy(&elements[token * hidden / 2], row[0].bytes, hidden);
                memcpy(&scales[token * n_scales], row[0].scales, n_scales * sizeof(uint32_t));
            }
            for (int topk_slot = 0, i = token * top_k; topk_slot < top_k; topk_slot++, i++) {
                int64_t id = model.id(model, pe, token, topk_slot);
                if (model.config.ids_dtype == ONEHOP_I32)
                    ((int32_t *)routing.items)[i] = (int32_t)id;
                else
                    routing[i] = id;
                factors[i] = model.weight(pe, token, topk_slot);
            }
        }
        test_upload(t, x, elements.items, tokens * hidden * 2);
        test_upload(t, x_scales, scales.items, (tokens * n_scales + 1) * sizeof(uint32_t));
        test_upload(t, ids, routing.items, tokens * top_k * sizeof(int64_t));
        test_upload(t, weights, factors.items, tokens * top_k * sizeof(float));
        CHECK_CUDA(cudaMemsetAsync(out, UNTOUCHED, (tokens + 1) * hidden * 2, t->stream));
        const bool is_early = model.weighs_at_dispatch(pe), is_late = !is_early && !model.is_rank_major();
        dispatch.n_tokens = n_tokens;
        dispatch.x = n_tokens ? x : nullptr;
        dispatch.x_scales = n_tokens && model.gives_fp8(pe) ? x_scales : nullptr;
        dispatch.topk_ids = n_tokens ? ids : nullptr;
        dispatch.topk_weights = n_tokens && is_early ? weights : nullptr;
        combine = {
            sizeof combine,          ONEHOP_MOE_BOTH, n_tokens, experts.out, n_tokens && is_late ? weights : nullptr,
            n_tokens ? out : nullptr};
    }

    onehop_status_t enqueue_dispatch(onehop_moe_phase_t phase = ONEHOP_MOE_BOTH, cudaStream_t stream = nullptr) const
    {
        onehop_moe_dispatch_t args = dispatch;
        args.phase = phase;
        return onehop_moe_dispatch(layer.moe, &args, stream ? stream : t->stream);
    }

    void enqueue_experts(cudaStream_t stream = nullptr) const
    {
        const int blocks = min(experts.lists, 8), threads = experts.hidden > 1024 ? 256 : 32;
        run_experts<<<blocks, threads, 0, stream ? stream : t->stream>>>(experts);
    }

    onehop_status_t enqueue_combine(onehop_moe_phase_t phase = ONEHOP_MOE_BOTH, cudaStream_t stream = nullptr) const
    {
        onehop_moe_combine_t args = combine;
        args.phase = phase;
        return onehop_moe_combine(layer.moe, &args, stream ? stream : t->stream);
    }

    /* Bits 0 and 1 of `split` launch the phases of the dispatch and of the combine apart. */
    void enqueue(unsigned split = 0, cudaStream_t stream = nullptr) const
    {
        if (split & 1)
            CHECK_OK(enqueue_dispatch(ONEHOP_MOE_SEND, stream));
        CHECK_OK(enqueue_dispatch(split & 1 ? ONEHOP_MOE_RECV : ONEHOP_MOE_BOTH, stream));
        enqueue_experts(stream);
        if (split & 2)
            CHECK_OK(enqueue_combine(ONEHOP_MOE_SEND, stream));
        CHECK_OK(enqueue_combine(split & 2 ? ONEHOP_MOE_RECV : ONEHOP_MOE_BOTH, stream));
    }

    void check_ranks(size_t index, int source, int token) const
    {
        const int top_k = model.config.top_k, none = model.config.no_expert ? model.config.no_expert : -1;
        host_array_t<int32_t> found(t, dispatch.recv_ids + index * top_k, top_k);
        host_array_t<float> factors(t, dispatch.recv_weights + index * top_k, top_k);
        for (int topk_slot = 0; topk_slot < top_k; topk_slot++) {
            int64_t expert = token < 0 ? -1 : model.id(model, source, token, topk_slot);
            bool is_here = model.is_on(expert, layer.pe);
            CHECK(found[topk_slot] == (is_here ? expert % model.n_local() : none));
            CHECK(token < 0 || factors[topk_slot] == (is_here ? model.weight(source, token, topk_slot) : 0));
        }
    }

    void check_list(int list, int count, bool padding_is_fresh) const
    {
        const size_t rows = experts.rows, n_scales = model.n_scales(), row_bytes = model.row_bytes(),
                     first = list * rows;
        const size_t seen = padding_is_fresh ? rows : count;
        CHECK_THAT((size_t)count <= rows, "list %d has a count of %d", list, count);
        host_array_t<unsigned char> data(t, (char *)dispatch.recv_x + first * row_bytes, seen * row_bytes);
        host_array_t<uint32_t> scales(t, (uint32_t *)dispatch.recv_scales + first * n_scales, rows * n_scales);
        host_array_t<int32_t> sources(t, dispatch.recv_sources + first, seen);
        host_array_t<row_t> expected(1);
        auto scale = [&](size_t row, size_t i) {
            return scales[model.is_rank_major() ? row * n_scales + i : i * rows + row];
        };
        size_t row = 0;
        for (int source = 0; source < model.n_pes; source++)
            for (int token = 0; token < model.tokens(model, source); token++) {
                if (!model.is_listed(layer.pe, list, source, token))
                    continue;
                CHECK_THAT(row < (size_t)count && sources[row] == source * model.config.max_tokens + token,
                           "round %d, list %d of %d rows: row %zu is not token %d of PE %d", model.round, list, count,
                           row, token, source);
                model.make_row(source, token, expected.items);
                CHECK_THAT(memcmp(&data[row * row_bytes], expected[0].bytes, row_bytes) == 0,
                           "round %d, list %d: token %d of PE %d has other bytes", model.round, list, token, source);
                for (size_t i = 0; i < n_scales; i++)
                    CHECK_THAT(scale(row, i) == expected[0].scales[i], "scale %zu is %#x, not %#x", i, scale(row, i),
                               expected[0].scales[i]);
                if (model.is_rank_major())
                    check_ranks(first + row, source, token);
                row++;
            }
        CHECK_THAT(row == (size_t)count, "round %d: list %d has %d rows, not %zu", model.round, list, count, row);
        for (size_t unused = row; unused < rows && model.is_rank_major(); unused++)
            check_ranks(first + unused, -1, -1);
        for (; row < seen; row++) {
            CHECK(sources[row] == -1);
            for (size_t i = 0; i < row_bytes; i++)
                CHECK(data[row * row_bytes + i] == UNTOUCHED && (i >= n_scales || scale(row, i) == ~0u));
        }
    }

    void check_dispatch(bool padding_is_fresh = true) const
    {
        host_array_t<int32_t> counts(t, dispatch.recv_counts, experts.lists);
        for (int list = 0; list < experts.lists; list++)
            check_list(list, counts[list], padding_is_fresh && !is_large);
    }

    /* `may_be_lost` allows NaN in place of a result. Gives how many there are. */
    size_t check_combine(bool may_be_lost = false) const
    {
        const int hidden = model.config.hidden, n_tokens = combine.n_tokens;
        host_array_t<uint16_t> found(t, out, (size_t)(n_tokens + 1) * hidden);
        host_array_t<row_t> row(1);
        size_t lost = 0;
        for (int token = 0; token < n_tokens; token++) {
            const token_model_t reference(model, layer.pe, token);
            model.make_row(layer.pe, token, row.items);
            for (int channel = 0; channel < hidden; channel++) {
                float value = float_of((uint32_t)found[token * hidden + channel] << 16);
                float wanted = reference.result(model.value_in(row[0], channel));
                lost += isnan(value);
                CHECK_THAT(isnan(value) ? isnan(wanted) || may_be_lost : bits_of(value) == bits_of(wanted),
                           "round %d, token %d, channel %d: %a, not %a", model.round, token, channel, value, wanted);
            }
        }
        for (int channel = 0; channel < hidden; channel++)
            CHECK(found[n_tokens * hidden + channel] == 0xffff);
        return lost;
    }

    void check(bool padding_is_fresh = true) const
    {
        test_finish(t);
        CHECK_OK(onehop_check(t->world));
        check_dispatch(padding_is_fresh);
        check_combine();
    }

    void run(unsigned split = 0) const
    {
        enqueue(split);
        check();
    }

    void check_zero_counts() const
    {
        host_array_t<int32_t> counts(t, dispatch.recv_counts, experts.lists);
        for (int list = 0; list < experts.lists; list++)
            CHECK(counts[list] == 0);
    }
};

/* Loads the experts' kernel, whose first launch would otherwise wait for a kernel that waits for this PE. */
inline void load_experts(test_t *t)
{
    cudaFuncAttributes attributes;
    CHECK_CUDA(cudaFuncGetAttributes(&attributes, run_experts));
    test_barrier(t);
}

/* A barrier after which some PE fails the world, perhaps before a slower one has left it. */
inline void meet_for_the_last_time(test_t *t)
{
    test_finish(t);
    onehop_host_barrier(t->world);
}

inline void await_failure(test_t *t, onehop_status_t status, const char *words, int culprit)
{
    test_finish(t);
    for (double start = test_seconds(); onehop_check(t->world) == ONEHOP_OK; test_sleep_ms(5))
        CHECK(test_seconds() - start < 60);
    CHECK_ERROR(onehop_check(t->world), status, words);
    const char *first_named = strstr(onehop_last_error(), "PE ");
    CHECK_THAT(first_named && atoi(first_named + 3) == culprit, "%s", onehop_last_error());
}

/* Makes all rounds, then lets `enqueue(round)` run through them, and only then checks them. */
template <int COUNT, class Enqueue> void back_to_back(layer_t &layer, int first, Enqueue enqueue)
{
    alignas(round_t) char memory[COUNT][sizeof(round_t)];
    const size_t arena_used = layer.t->arena_used;
    for (int i = 0; i < COUNT; i++)
        new (memory[i]) round_t(layer, first + i);
    for (char *round : memory)
        enqueue(*(round_t *)round);
    for (char *round : memory)
        ((round_t *)round)->check();
    layer.t->arena_used = arena_used;
}

#endif
