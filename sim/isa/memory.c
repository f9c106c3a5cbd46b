/* Loads, stores, atomics and fences. memory/access.c carries them out. */
#include "isa/formats.h"
#include "isa/isa.h"
#include "model/model.h"

enum { INCREMENT = REDUCTIONS, DECREMENT, EXCHANGE, COMPARE };

void gpusim_take_ordering(decoder_t *decoder, order_t fallback)
{
    instruction_t *ins = &decoder->ins;
    int order = gpusim_take_choice(decoder, ".weak.relaxed.acquire.release.acq_rel.sc");
    int scope = gpusim_take_choice(decoder, ".cta.cluster.gpu.sys");
    ins->order = order < 0 ? fallback : (order_t)order;
    ins->scope = scope < 0 ? SCOPE_GPU : (scope_t)scope;
    if (gpusim_take(decoder, ".volatile")) {
        ins->order = ORDER_RELAXED;
        ins->scope = SCOPE_SYS;
    }
}

void gpusim_take_cache_hints(decoder_t *decoder)
{
    static const char hints[] = ".ca.cg.cs.lu.cv.wb.wt.nc.L1::evict_normal.L1::evict_unchanged.L1::evict_first"
                                ".L1::evict_last.L1::no_allocate.L2::evict_normal.L2::evict_first.L2::evict_last"
                                ".L2::64B.L2::128B.L2::256B.L2::cache_hint";
    while (gpusim_take_choice(decoder, hints) >= 0)
        continue;
}

static unsigned take_vector_length(decoder_t *decoder)
{
    return 1U << (1 + gpusim_take_choice(decoder, ".v2.v4.v8"));
}

static void decode_transfer(decoder_t *decoder, int is_store)
{
    instruction_t *ins = &decoder->ins;
    gpusim_take_ordering(decoder, ORDER_WEAK);
    ins->is_mmio = gpusim_take(decoder, ".mmio");
    const bool is_async = is_store && gpusim_take(decoder, ".async");
    gpusim_take_cache_hints(decoder);
    ins->space = gpusim_take_space(decoder);
    unsigned count = take_vector_length(decoder);
    type_t type = gpusim_take_type(decoder, BYTE_TYPES | BIT_TYPES | INTEGER_TYPES | FLOAT_TYPES | TYPE_SET(B128));
    unsigned size = gpusim_types[gpusim_types[type].element].bits / 8;
    count *= type == TYPE_B128 ? 2 : 1;
    gpusim_read_operands(decoder, is_store ? "aS" : "Da");
    if ((is_store ? ins->src_count - 1U : ins->dst_count) != count)
        gpusim_reject(decoder);
    ins->variant = count;
    ins->run = is_store ? gpusim_store_handler(size, count) : gpusim_load_handler(size, count);
    if (is_async)
        gpusim_decode_completion(decoder, size * count);
    else
        gpusim_read_operands(decoder, "?i"); /* a cache policy */
}

static uint64_t combine_floats(const instruction_t *ins, uint64_t old, uint64_t operand, bool flushes)
{
    type_t type = gpusim_types[ins->type].element;
    double a = gpusim_decode_float(type, flushes ? gpusim_flush_subnormal(type, old) : old);
    double b = gpusim_decode_float(type, flushes ? gpusim_flush_subnormal(type, operand) : operand);
    /* A double has more than twice the bits of the narrower formats, so rounding a sum twice is harmless. */
    uint64_t bits = gpusim_encode_float(type, reduce_floats(ins, a, b), ROUND_NEAREST_EVEN, false);
    return flushes ? gpusim_flush_subnormal(type, bits) : bits;
}

static chunk_t update_float(const warp_t *warp, const instruction_t *ins, unsigned lane, unsigned offset, chunk_t old)
{
    uint64_t operand = row(warp, ins->src[1 + offset * 8 / gpusim_types[ins->type].bits])[lane];
    bool flushes = ins->type == TYPE_F32 && address_of(warp, ins, lane) < SHARED_WINDOW;
    uint64_t result = combine_floats(ins, old[0], operand, flushes);
    if (gpusim_types[ins->type].element != ins->type)
        result |= combine_floats(ins, old[0] >> 16, operand >> 16, false) << 16;
    return (chunk_t){result};
}

static chunk_t update_integer(const warp_t *warp, const instruction_t *ins, unsigned lane, UNUSED unsigned offset,
                              chunk_t old_chunk)
{
    uint64_t old = old_chunk[0], operand = row(warp, ins->src[1])[lane] & ins->value_bits;
    if (ins->operation < REDUCTIONS)
        return (chunk_t){reduce_integers(ins, old, operand)};
    const uint64_t results[] = {
        [INCREMENT] = old >= operand ? 0 : old + 1,
        [DECREMENT] = old == 0 || old > operand ? operand : old - 1,
        [EXCHANGE] = operand,
        [COMPARE] = old == operand ? row(warp, ins->src[2])[lane] : old,
    };
    return (chunk_t){results[ins->operation]};
}

static chunk_t update_wide(const warp_t *warp, const instruction_t *ins, unsigned lane, UNUSED unsigned offset,
                           chunk_t old)
{
    chunk_t operand = {row(warp, ins->src[1])[lane], row(warp, ins->src[2])[lane]};
    if (ins->operation == EXCHANGE)
        return operand;
    if (old[0] != operand[0] || old[1] != operand[1])
        return old;
    return (chunk_t){row(warp, ins->src[3])[lane], row(warp, ins->src[4])[lane]};
}

static void run_atomic(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    unsigned size = gpusim_types[ins->type].bits / 8, count = ins->variant;
    update_t *update = size == 16 ? update_wide : gpusim_types[ins->type].is_float ? update_float : update_integer;
    gpusim_order_before(warp, ins, mask);
    FOR_LANES (lane, mask) {
        uint64_t olds[MAX_VECTOR + 1] = {0};
        if (count > 1)
            gpusim_check_bytes(warp, ins, lane, address_of(warp, ins, lane), size * count, size * count, ACCESS_ATOMIC);
        for (unsigned i = 0; i < count; i++) {
            chunk_t old = gpusim_update(warp, ins, lane, i * size, size, update);
            memcpy(&olds[i], &old, sizeof old);
        }
        for (unsigned i = 0; i < ins->dst_count; i++)
            row(warp, ins->dst[i])[lane] = olds[i];
    }
}

static void decode_atomic(decoder_t *decoder, int returns_old)
{
    instruction_t *ins = &decoder->ins;
    gpusim_take_ordering(decoder, ORDER_RELAXED);
    gpusim_take_cache_hints(decoder);
    gpusim_take(decoder, ".noftz");
    ins->space = gpusim_take_space(decoder);
    ins->operation = gpusim_require_choice(decoder, REDUCTION_NAMES ".inc.dec.exch.cas");
    ins->variant = take_vector_length(decoder);
    gpusim_take_type(decoder, BIT_TYPES | INTEGER_TYPES | FLOAT_TYPES | HALF_TYPES | TYPE_SET(B128));
    gpusim_read_operands(decoder, returns_old ? "DaS" : "aS");
    ins->run = run_atomic;
    if (!returns_old && gpusim_take(decoder, ".async"))
        gpusim_decode_completion(decoder, gpusim_types[ins->type].bits / 8);
    else
        gpusim_read_operands(decoder, ins->operation == COMPARE ? "s" : "?i");
}

void gpusim_do_nothing(UNUSED warp_t *warp, UNUSED const instruction_t *ins, UNUSED lanes_t mask) {}

static void decode_fence(decoder_t *decoder, int is_membar)
{
    instruction_t *ins = &decoder->ins;
    gpusim_take_ordering(decoder, is_membar ? ORDER_SC : ORDER_ACQ_REL);
    gpusim_take_choice(decoder, ".gl.mbarrier_init.sync_restrict::shared::cta.sync_restrict::shared::cluster");
    if (gpusim_take(decoder, ".proxy")) {
        /* It orders one thread's view through two proxies, and so is no fence towards the system. */
        ins->is_alias_fence = gpusim_require_choice(decoder, ".alias.async.async::generic") == 0;
        gpusim_take_space(decoder);
        ins->scope = SCOPE_CTA;
        ins->operation = FENCE_PROXY;
    }
    ins->run = gpusim_fence;
}

static void decode_prefetch(decoder_t *decoder, int has_size)
{
    gpusim_take_space(decoder);
    gpusim_take_choice(decoder, ".L1.L2");
    gpusim_take_cache_hints(decoder);
    gpusim_read_operands(decoder, has_size ? "ai" : "a");
    decoder->ins.run = gpusim_do_nothing;
}

/* It is a plain write of unknown values, so it becomes stores of junk. */
static void decode_discard(decoder_t *decoder, UNUSED int variant)
{
    enum { LINE_BYTES = 128, STORE_BYTES = 16 };
    instruction_t *ins = &decoder->ins;
    gpusim_take(decoder, ".global");
    gpusim_require_choice(decoder, ".L2");
    ins->space = SPACE_GLOBAL;
    gpusim_read_operands(decoder, "ai");
    ins->type = ins->source_type = TYPE_B64;
    ins->value_bits = UINT64_MAX;
    ins->src[1] = ins->src[2] = gpusim_constant(decoder, UINT64_MAX / 0xff * JUNK_BYTE, NULL);
    ins->src_count = 3;
    ins->variant = 2;
    ins->timing = TIMING_STORE;
    ins->run = gpusim_store_handler(STORE_BYTES / 2, 2);
    for (int i = 1; i < LINE_BYTES / STORE_BYTES; i++, ins->offset += STORE_BYTES)
        gpusim_emit(decoder, *ins);
}

PLAIN_HANDLER(make_policy, 0)

static void decode_policy(decoder_t *decoder, UNUSED int variant)
{
    static const char *const operands[] = {"d?s", "daii", "di"};
    int form = gpusim_require_choice(decoder, ".fractional.range.cvt");
    gpusim_take_space(decoder);
    gpusim_take_cache_hints(decoder);
    while (gpusim_take_choice(decoder, ".L2.L2::evict_unchanged") >= 0)
        continue;
    gpusim_take_type(decoder, TYPE_SET(B64));
    decoder->ins.source_type = TYPE_F32;
    gpusim_read_operands(decoder, operands[form]);
    decoder->ins.run = make_policy;
}

const opcode_t gpusim_memory_opcodes[] = {
    {"ld", decode_transfer, false},
    {"ldu", decode_transfer, false},
    {"st", decode_transfer, true},
    {"atom", decode_atomic, true},
    {"red", decode_atomic, false},
    {"fence", decode_fence, false},
    {"membar", decode_fence, true},
    {"prefetch", decode_prefetch, false},
    {"prefetchu", decode_prefetch, false},
    {"applypriority", decode_prefetch, true},
    {"discard", decode_discard, 0},
    {"createpolicy", decode_policy, 0},
    {0},
};
