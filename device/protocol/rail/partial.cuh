/* How the partial result of one vector travels along a rail: in one, two or four vectors, its planes. Narrow floats
 * travel as FP32, so the result is rounded once, as in every other algorithm. With option partial_sums=16-bit, a sum of
 * BF16 or FP16 has one plane, of its own type. A PE reads its own part back as it sent it, so all get the same bits. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_PARTIAL_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_PARTIAL_CUH
#include "../../collective/float_sum.cuh"

/* Plane i holds word i of both halves of the total. */
OH_INLINE oh_vector oh_plane_of(const oh_vector_total &total, uint32_t plane)
{
    return oh_vector_of(total.half[0].word[plane], total.half[1].word[plane]);
}

/* For any reduction. It takes one plane at a time, which spares registers. */
template <class Reduction> struct oh_rail_partials {
    static constexpr int kPlanesAtOnce = 1, kDomainsAtOnce = 2;
    const Reduction &reduction;
    const uint32_t planes;

    /* Calls `emit(plane, vector)` for each plane. */
    template <class Emit> OH_INLINE void pack(const oh_vector_total &total, Emit emit) const
    {
#pragma unroll
        for (uint32_t plane = 0; plane < 4; plane++)
            if (plane < planes)
                emit(plane, oh_plane_of(total, plane));
    }

    /* Combines the first `count` of `terms` with `total`, in order, and may spoil them. */
    OH_INLINE void add(oh_vector_total *total, oh_vector (&terms)[kDomainsAtOnce], uint32_t count, bool are_first) const
    {
        const oh_reduction of_plane = {planes > 1 ? ONEHOP_FP32 : reduction.dtype, reduction.op};
#pragma unroll 1
        for (uint32_t turn = 0; turn < 2 * count; turn++) { /* one copy of the code serves both halves */
            const oh_partial term = {{oh_unit_of(terms[0], turn % 2)}}, before = {{total->half[0].word[0]}};
            total->half[0].word[0] = total->half[1].word[0];
            total->half[1].word[0] = are_first && turn < 2 ? term.word[0] : of_plane.combine(before, term).word[0];
#pragma unroll
            for (int i = 1; i < kDomainsAtOnce; i++) /* a variable index would go to the stack */
                terms[i - 1] = turn % 2 ? terms[i] : terms[i - 1];
        }
    }

    /* Moves the plane that `add` has finished up, to make room for the one below. */
    static OH_INLINE void raise(oh_vector_total *total)
    {
#pragma unroll
        for (int i = 7; i >= 2; i--)
            total->half[i % 2].word[i / 2] = total->half[i % 2].word[i / 2 - 1];
    }
};

template <> struct oh_rail_partials<oh_float_sum> {
    static constexpr int kPlanesAtOnce = 2, kDomainsAtOnce = 2;
    const oh_float_sum &reduction;
    const uint32_t planes;

    template <class Emit> OH_INLINE void pack(const oh_vector_total &total, Emit emit) const
    {
        if (planes == 1)
            return emit(0, total.round(reduction));
        emit(0, oh_plane_of(total, 0));
        emit(1, oh_plane_of(total, 1));
    }

    OH_INLINE void add(oh_vector_total *total, oh_vector (&terms)[4], uint32_t count, bool are_first) const
    {
        if (planes == 1)
            return total->add(reduction, {terms[0], terms[2]}, count, are_first);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            const uint32_t half = i % 2, domain = i / 2;
            const oh_partial term = {{oh_unit_of(terms[2 * domain], half), oh_unit_of(terms[2 * domain + 1], half)}};
            if (domain < count)
                total->half[half] = are_first && domain == 0
                                        ? term
                                        : oh_float_type<ONEHOP_BF16>::sum().combine(total->half[half], term);
        }
    }

    static OH_INLINE void raise(oh_vector_total *) {}
};

#endif
