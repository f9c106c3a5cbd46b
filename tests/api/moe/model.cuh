/* A plain MoE layer on the CPU, which rounds with the toolkit's host conversions. Any PE can make up all PEs' data. */
#ifndef TESTS_API_MOE_MODEL_CUH
#define TESTS_API_MOE_MODEL_CUH
#include "harness.h"

#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <math.h>
#include <onehop/moe.h>
#include <string.h>

constexpr int MAX_PES = 64, MAX_TOP_K = 16, MAX_HIDDEN = 1 << 16, GROUP = 128;

inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline float to_bf16(float value)
{
    return __bfloat162float(__float2bfloat16_rn(value));
}

/* An expert multiplies by this. */
__host__ __device__ inline float gain_of(int expert)
{
    return (float)(expert % 23 - 11) * 0.21875f + 0.03125f;
}

struct model_t;
typedef int (*tokens_fn)(const model_t &model, int pe);
typedef int64_t (*id_fn)(const model_t &model, int pe, int token, int topk_slot);
typedef uint16_t (*element_fn)(const model_t &model, int pe, int token, int channel);

enum class weights_t { AT_DISPATCH, AT_COMBINE, BY_PE, ALL_ZERO };

/* A token as it travels. */
struct row_t {
    unsigned char bytes[2 * MAX_HIDDEN];
    uint32_t scales[MAX_HIDDEN / GROUP];
};

struct model_t {
    onehop_moe_config_t config;
    int n_pes;
    int round = 0;
    tokens_fn tokens = any_tokens;
    id_fn id = any_id;
    element_fn element = any_element;
    weights_t weights = weights_t::AT_DISPATCH;
    bool some_give_fp8 = false;
    int domains[MAX_PES] = {}; /* the first PE of each PE's */

    static int any_tokens(const model_t &model, int pe)
    {
        int most = model.config.max_tokens, draw = (int)(test_hash(pe, model.round, 1) % (most + 3));
        return draw > most ? (draw - most - 1) * most : draw;
    }

    static int all_tokens(const model_t &model, int)
    {
        return model.config.max_tokens;
    }

    static int64_t uniform_id(const model_t &model, int pe, int token, int topk_slot)
    {
        return (int64_t)(test_hash(pe << 8 | topk_slot, token, model.round) % model.config.n_experts);
    }

    /* Some are -1, and some repeat the top-k slot before. */
    static int64_t any_id(const model_t &model, int pe, int token, int topk_slot)
    {
        uint64_t kind = test_hash(token, pe << 8 | topk_slot, ~model.round) % 8;
        return kind == 0 ? -1 : uniform_id(model, pe, token, kind == 1 && topk_slot ? topk_slot - 1 : topk_slot);
    }

    /* Each 128 channels have a magnitude of their own, some below the least peak; within them it spans 2^16. */
    static uint16_t any_element(const model_t &model, int pe, int token, int channel)
    {
        uint64_t origin = (uint64_t)model.round << 32 | pe << 16 | token, hash = test_hash(origin, channel, 2);
        return (uint16_t)((hash & 0x87ff) + (90 + test_hash(origin, channel / GROUP, 3) % 32 << 7));
    }

    int n_local() const
    {
        return config.n_experts / n_pes;
    }

    bool is_fp8() const
    {
        return config.dispatch_dtype == ONEHOP_FP8_E4M3;
    }

    bool is_rank_major() const
    {
        return config.layout == ONEHOP_MOE_RANK_MAJOR;
    }

    bool packs_scales() const
    {
        return config.scale_format == ONEHOP_MOE_SCALE_UE8M0;
    }

    size_t row_bytes() const
    {
        return (size_t)config.hidden * (is_fp8() ? 1 : 2);
    }

    int n_scales() const
    {
        return !is_fp8() ? 0 : packs_scales() ? (config.hidden / GROUP + 3) / 4 : config.hidden / GROUP;
    }

    bool gives_fp8(int pe) const
    {
        return is_fp8() && some_give_fp8 && (pe + round) % 2;
    }

    bool weighs_at_dispatch(int pe) const
    {
        return weights == weights_t::BY_PE ? test_hash(pe, round, 4) % 2 : weights != weights_t::AT_COMBINE;
    }

    float weight(int pe, int token, int topk_slot) const
    {
        if (is_rank_major() && !weighs_at_dispatch(pe))
            return 1;
        return weights == weights_t::ALL_ZERO
                   ? 0
                   : (float)(int32_t)test_hash(pe << 8 | topk_slot, token, round + 5) * 0x1p-31f;
    }

    bool is_on(int64_t expert, int pe) const
    {
        return expert >= 0 && expert / n_local() == pe;
    }

    /* Whether a token belongs in `pe`'s output for one local expert, or for rank-major in its source's. */
    bool is_listed(int pe, int list, int source, int token) const
    {
        for (int topk_slot = 0; topk_slot < config.top_k; topk_slot++) {
            int64_t expert = id(*this, source, token, topk_slot);
            if (is_on(expert, pe) && (is_rank_major() ? source : expert % n_local()) == list)
                return true;
        }
        return false;
    }

    void quantise(int pe, int token, int group, row_t *row) const
    {
        float values[GROUP], peak = 1e-4f;
        for (int i = 0; i < GROUP; i++) {
            values[i] = float_of((uint32_t)element(*this, pe, token, group * GROUP + i) << 16);
            peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak; /* fmaxf would heed a signalling NaN */
        }
        float scale = peak / 448, factor = 448 / peak;
        if (config.scale_format != ONEHOP_MOE_SCALE_FP32) {
            __nv_fp8_storage_t exponent = __nv_cvt_float_to_e8m0(scale, __NV_NOSAT, cudaRoundPosInf);
            factor = 1 / (scale = float_of((uint32_t)exponent << 23));
        }
        if (packs_scales())
            row->scales[group / 4] |= bits_of(scale) >> 23 << group % 4 * 8;
        else
            row->scales[group] = bits_of(scale);
        for (int i = 0; i < GROUP; i++)
            row->bytes[group * GROUP + i] = __nv_cvt_float_to_fp8(values[i] * factor, __NV_SATFINITE, __NV_E4M3);
    }

    /* Input that is FP8 already is the elements' bytes, under the scales that quantising gives. */
    void make_row(int pe, int token, row_t *row) const
    {
        memset(row->scales, 0, n_scales() * sizeof(uint32_t));
        for (int group = 0; is_fp8() && group < config.hidden / GROUP; group++)
            quantise(pe, token, group, row);
        for (size_t i = 0; (!is_fp8() || gives_fp8(pe)) && i < row_bytes() / 2; i++)
            ((uint16_t *)row->bytes)[i] = element(*this, pe, token, (int)i);
    }

    float value_in(const row_t &row, int channel) const
    {
        if (!is_fp8())
            return float_of((uint32_t)((const uint16_t *)row.bytes)[channel] << 16);
        int group = channel / GROUP;
        float scale =
            float_of(packs_scales() ? (row.scales[group / 4] >> group % 4 * 8 & 0xff) << 23 : row.scales[group]);
        return __half2float(__nv_cvt_fp8_to_halfraw(row.bytes[channel], __NV_E4M3)) * scale;
    }
};

/* A token's result for any value of a channel, by the arithmetic that docs/guide/moe.md states. */
struct token_model_t {
    const model_t &model;
    int source, top_k;
    int experts[MAX_TOP_K], pes[MAX_TOP_K], parts[MAX_TOP_K];
    float weights[MAX_TOP_K];
    bool is_empty = true;

    token_model_t(const model_t &whole, int pe, int token) : model(whole), source(pe), top_k(whole.config.top_k)
    {
        for (int topk_slot = 0; topk_slot < top_k; topk_slot++) {
            experts[topk_slot] = (int)model.id(model, pe, token, topk_slot);
            weights[topk_slot] = model.weight(pe, token, topk_slot);
            int owner = pes[topk_slot] = experts[topk_slot] < 0 ? -1 : experts[topk_slot] / model.n_local();
            bool is_relayed = owner >= 0 && !model.config.direct && model.domains[owner] != model.domains[pe];
            parts[topk_slot] = is_relayed ? model.domains[owner] : owner;
            is_empty &= owner < 0;
        }
    }

    static bool is_first(const int *keys, int topk_slot)
    {
        for (int earlier = 0; earlier < topk_slot; earlier++)
            if (keys[earlier] == keys[topk_slot])
                return false;
        return keys[topk_slot] >= 0;
    }

    /* Of the experts on `pe`, or on any. */
    float weighted_sum(float value, int pe) const
    {
        float sum = -0.0f;
        for (int topk_slot = 0; topk_slot < top_k; topk_slot++) {
            if (!is_first(experts, topk_slot) || (pe >= 0 && pes[topk_slot] != pe))
                continue;
            float weight = weights[topk_slot];
            for (int later = topk_slot + 1; later < top_k; later++)
                weight = experts[later] == experts[topk_slot] ? weight + weights[later] : weight;
            sum = fmaf(weight, to_bf16(value * gain_of(experts[topk_slot])), sum);
        }
        return to_bf16(sum);
    }

    float rank_major_row(float value, int pe) const
    {
        float gain = 0;
        for (int topk_slot = 0; topk_slot < top_k; topk_slot++)
            gain = pes[topk_slot] == pe ? fmaf(weights[topk_slot], gain_of(experts[topk_slot]), gain) : gain;
        return to_bf16(value * gain);
    }

    float result(float value) const
    {
        if (is_empty)
            return 0;
        if (!model.is_rank_major() && !model.weighs_at_dispatch(source))
            return weighted_sum(value, -1);
        float sum = -0.0f;
        for (int first = 0; first < top_k; first++) {
            float part = -0.0f;
            for (int topk_slot = first; topk_slot < top_k && is_first(parts, first); topk_slot++)
                if (parts[topk_slot] == parts[first] && is_first(pes, topk_slot))
                    part += model.is_rank_major() ? rank_major_row(value, pes[topk_slot])
                                                  : weighted_sum(value, pes[topk_slot]);
            sum += to_bf16(part);
        }
        return to_bf16(sum);
    }
};

#endif
