/* The CPU reference of the MoE benchmark. It is host code, compiled as CUDA so that the toolkit's own conversions do
 * the rounding. */
#include "moe_reference.h"

#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <math.h>
#include <string.h>

namespace
{

constexpr int GROUP = 128, NO_EXPERT = -1;

uint64_t hash(uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t bits = (a + 1) * 0x9e3779b97f4a7c15ULL + (b + 1) * 0xc2b2ae3d27d4eb4fULL + (c + 1) * 0x165667b19e3779f9ULL;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL;
    return bits ^ bits >> 32;
}

/* Returns a value of either sign, with a magnitude from 2^-7 to 2. */
__nv_bfloat16 element_of(const moe_batch_t *batch, int expert, int origin, int channel)
{
    uint64_t bits = hash((uint64_t)batch->call << 32 | (uint32_t)expert, origin, channel);
    return __ushort_as_bfloat16((unsigned short)(0x3c00 | (bits & 0x83ff)));
}

/* With skewed routing, expert e is chosen in proportion to 1 / (e + 1), so the first PE has most of the work. */
int draw_expert(const settings_t *settings, uint64_t bits)
{
    double uniform = (double)(bits >> 11) * 0x1p-53;
    return (int)(settings->skewed ? pow(settings->experts + 1, uniform) - 1 : uniform * settings->experts);
}

bool has_expert(const int64_t *ids, int count, int expert)
{
    while (count && ids[count - 1] != expert)
        count--;
    return count;
}

size_t first_topk_slot_of(const moe_batch_t *batch, int pe, int token)
{
    return ((size_t)pe * batch->n_tokens + token) * batch->settings->top_k;
}

uint64_t count_wrong_in_row(const moe_batch_t *batch, const moe_received_t *received, int row)
{
    const int hidden = batch->settings->hidden, origin = received->origins[row];
    uint64_t wrong = 0;
    if (batch->settings->dtype == ONEHOP_BF16) {
        for (int i = 0; i < hidden; i++)
            wrong += ((const unsigned short *)received->rows)[(size_t)row * hidden + i] !=
                     __bfloat16_as_ushort(element_of(batch, NO_EXPERT, origin, i));
        return wrong;
    }
    for (int first = 0; first < hidden; first += GROUP) {
        float values[GROUP], peak = 1e-4f;
        for (int i = 0; i < GROUP; i++)
            peak = fmaxf(peak, fabsf(values[i] = (float)element_of(batch, NO_EXPERT, origin, first + i)));
        wrong += received->scales[(size_t)first / GROUP * batch->n_pes * batch->max_tokens + row] != peak / 448;
        for (int i = 0; i < GROUP; i++)
            wrong += ((const unsigned char *)received->rows)[(size_t)row * hidden + first + i] !=
                     __nv_cvt_float_to_fp8(values[i] * (448 / peak), __NV_SATFINITE, __NV_E4M3);
    }
    return wrong;
}

} // namespace

void route_batch(const moe_batch_t *batch)
{
    const int top_k = batch->settings->top_k;
    for (int pe = 0; pe < batch->n_pes; pe++)
        for (int token = 0; token < batch->n_tokens; token++) {
            size_t first = first_topk_slot_of(batch, pe, token);
            for (int k = 0, draw = 0; k < top_k; draw++) {
                batch->ids[first + k] = draw_expert(batch->settings, hash(pe, token, draw));
                batch->weights[first + k] = (float)(hash(pe, token, ~draw) % 1000 + 1) / 1000;
                k += !has_expert(batch->ids + first, k, (int)batch->ids[first + k]);
            }
        }
}

int tokens_for(const moe_batch_t *batch, int pe, int expert)
{
    int count = 0;
    for (int token = 0; token < batch->n_tokens; token++)
        count += has_expert(batch->ids + first_topk_slot_of(batch, pe, token), batch->settings->top_k, expert);
    return count;
}

void fill_token(const moe_batch_t *batch, int origin, void *row)
{
    fill_expert_output(batch, NO_EXPERT, origin, row);
}

void fill_expert_output(const moe_batch_t *batch, int expert, int origin, void *row)
{
    for (int i = 0; i < batch->settings->hidden; i++)
        ((__nv_bfloat16 *)row)[i] = element_of(batch, expert, origin, i);
}

uint64_t count_wrong_received(const moe_batch_t *batch, const moe_received_t *received)
{
    const uint64_t hidden = batch->settings->hidden;
    uint64_t wrong = 0, missing = 0;
    for (int pe = 0; pe < batch->n_pes; pe++)
        missing += tokens_for(batch, pe, received->expert);
    for (int row = 0; row < received->count; row++) {
        int origin = received->origins[row], pe = origin / batch->max_tokens, token = origin % batch->max_tokens;
        bool is_due =
            origin >= 0 && pe < batch->n_pes && token < batch->n_tokens &&
            has_expert(batch->ids + first_topk_slot_of(batch, pe, token), batch->settings->top_k, received->expert);
        for (int earlier = 0; earlier < row; earlier++)
            is_due &= received->origins[earlier] != origin;
        missing -= is_due;
        wrong += is_due ? count_wrong_in_row(batch, received, row) : hidden;
    }
    return wrong + missing * hidden;
}

uint64_t count_wrong_combined(const moe_batch_t *batch, int pe, const void *out)
{
    const double roundings = 3 * 0x1p-8; /* by a PE, by its node, and at the end */
    const settings_t *settings = batch->settings;
    uint64_t wrong = 0;
    for (int token = 0; token < batch->n_tokens; token++)
        for (int i = 0; i < settings->hidden; i++) {
            double sum = 0, magnitude = 0;
            for (size_t k = first_topk_slot_of(batch, pe, token); k < first_topk_slot_of(batch, pe, token + 1); k++) {
                double term = (double)batch->weights[k] *
                              (float)element_of(batch, (int)batch->ids[k], pe * batch->max_tokens + token, i);
                sum += term;
                magnitude += fabs(term);
            }
            float found = (float)((const __nv_bfloat16 *)out)[(size_t)token * settings->hidden + i];
            wrong += !(fabs(found - sum) <= roundings * magnitude);
        }
    return wrong;
}
