/* multimem.st and multimem.ld_reduce. Each runs the plain instruction once for each copy, with the address register
 * turned to that copy meanwhile. */
#include "memory/multimem.h"
#include "inject/inject.h"
#include "isa/formats.h"
#include "isa/isa.h"
#include "model/model.h"

/* In `flags`, above the type that was written. The instruction's own type is that of the plain access. */
enum { WRITTEN_TYPE = 0xff, ACCUMULATES_IN_F32 = 0x100 };

static unsigned operand_bytes(const instruction_t *ins)
{
    return gpusim_types[ins->type].bits / 8;
}

static void access_copy(warp_t *warp, const instruction_t *ins, lanes_t mask, handler_t *plain, uint64_t distance)
{
    uint64_t *addresses = row(warp, ins->src[0]);
    FOR_LANES (lane, mask)
        addresses[lane] += distance;
    if (warp->log)
        gpusim_record_copy(warp, ins, mask, plain);
    else
        plain(warp, ins, mask);
}

static void run_store(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    uint64_t distances[GPUSIM_MAX_GPUS], *addresses = row(warp, ins->src[0]);
    const unsigned size = operand_bytes(ins);
    const unsigned count = gpusim_locate_copies(warp, ins, ACCESS_WRITE, size * ins->variant, mask, distances);
    gpusim_enter_switch();
    for (unsigned copy = 0; copy < count; copy++) {
        access_copy(warp, ins, mask, gpusim_store_handler(size, ins->variant), distances[copy]);
        FOR_LANES (lane, mask) {
            addresses[lane] -= distances[copy];
            warp->sys_fences[lane] -= copy && ins->order == ORDER_RELEASE && ins->scope == SCOPE_SYS; /* one for all */
        }
    }
}

/* PTX promises no order. Going from the last member to the first shows up a program that expects the obvious one. */
static uint64_t reduce_elements(const instruction_t *ins, const uint64_t *terms, unsigned count, unsigned shift)
{
    const type_t type = gpusim_types[ins->flags & WRITTEN_TYPE].element;
    const uint64_t bits = UINT64_MAX >> (64 - gpusim_types[type].bits);
    double result = gpusim_decode_float(type, terms[count - 1] >> shift & bits);
    for (unsigned i = count - 1; i-- > 0;) {
        double term = gpusim_decode_float(type, terms[i] >> shift & bits);
        result = reduce_floats(ins, result, term);
        if (type == TYPE_F32 || ins->flags & ACCUMULATES_IN_F32)
            result = (float)result;
        else
            result = gpusim_decode_float(type, gpusim_encode_float(type, result, ROUND_NEAREST_EVEN, false));
    }
    return gpusim_encode_float(type, result, ROUND_NEAREST_EVEN, false) << shift;
}

static uint64_t reduce(const instruction_t *ins, const uint64_t *terms, unsigned count)
{
    const type_t type = ins->flags & WRITTEN_TYPE;
    if (gpusim_types[type].is_float) {
        uint64_t low = reduce_elements(ins, terms, count, 0);
        return gpusim_types[type].element == type ? low : low | reduce_elements(ins, terms, count, 16);
    }
    uint64_t result = terms[0];
    for (unsigned i = 1; i < count; i++)
        result = reduce_integers(ins, result, terms[i]);
    return result;
}

static void run_reduction(warp_t *warp, const instruction_t *ins, lanes_t mask)
{
    enum { MAX_OPERANDS = 4 };
    uint64_t distances[GPUSIM_MAX_GPUS], terms[MAX_OPERANDS][LANES][GPUSIM_MAX_GPUS];
    const unsigned size = operand_bytes(ins), operands = LESSER(ins->variant, MAX_OPERANDS);
    const unsigned count = gpusim_locate_copies(warp, ins, ACCESS_READ, size * operands, mask, distances);
    row_t given; /* a result may share the address's register */
    memcpy(given, row(warp, ins->src[0]), sizeof given);
    for (unsigned copy = 0; copy < count; copy++) {
        access_copy(warp, ins, mask, gpusim_load_handler(size, operands), distances[copy]);
        for (unsigned i = 0; i < operands; i++)
            FOR_LANES (lane, mask)
                terms[i][lane][copy] = row(warp, ins->dst[i])[lane];
        memcpy(row(warp, ins->src[0]), given, sizeof given);
    }
    for (unsigned i = 0; count && i < operands; i++)
        FOR_LANES (lane, mask)
            row(warp, ins->dst[i])[lane] = reduce(ins, terms[i][lane], count);
    warp->block->grid->counters.bytes_into[warp->machine->gpu] += (uint64_t)size * operands * __builtin_popcount(mask);
}

static void decode_multimem(decoder_t *decoder, UNUSED int variant)
{
    instruction_t *ins = &decoder->ins;
    const bool is_store = gpusim_require_choice(decoder, ".ld_reduce.st");
    gpusim_take_ordering(decoder, ORDER_WEAK);
    gpusim_take(decoder, ".global");
    ins->space = SPACE_GLOBAL;
    if (!is_store) {
        ins->operation = gpusim_require_choice(decoder, REDUCTION_NAMES);
        take_flag(decoder, ".acc::f32", ACCUMULATES_IN_F32);
    }
    ins->variant = 1U << (1 + gpusim_take_choice(decoder, ".v2.v4"));
    const type_t type = gpusim_take_type(decoder, TYPE_SET(B32) | TYPE_SET(B64) | WORD_TYPES | TYPE_SET(U64) |
                                                      TYPE_SET(S64) | FLOAT_TYPES | HALF_TYPES);
    gpusim_read_operands(decoder, is_store ? "aS" : "Da");
    ins->flags |= type;
    if (gpusim_types[type].element != type) {
        ins->type = TYPE_B32;
        ins->value_bits = UINT32_MAX;
    }
    const unsigned bytes = operand_bytes(ins) * ins->variant;
    if ((is_store ? ins->src_count - 1U : ins->dst_count) != ins->variant || bytes < 4 || bytes > 16 ||
        ins->src[0] & OPERAND_CONSTANT || (is_store && ins->src[1] == ins->src[0]))
        gpusim_reject(decoder);
    ins->is_multimem = true;
    ins->run = is_store ? run_store : run_reduction;
}

const opcode_t gpusim_multimem_opcodes[] = {{"multimem", decode_multimem, 0}, {0}};
