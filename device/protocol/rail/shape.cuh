/* How a call on the rail protocol is cut into steps, tiles and columns. It is the same on all PEs. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_SHAPE_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_SHAPE_CUH
#include "../../../base/gpu/ptx.cuh"
#include "layout.h"

/* Divides by a multiplication, which is exact while the dividend times the divisor is below 2^31. */
struct oh_divisor {
    uint32_t value, inverse;

    struct result_t {
        uint32_t quotient, rest;
    };

    static oh_divisor of(uint32_t value)
    {
        return {value, 0x7fffffffu / value + 1};
    }

    OH_INLINE result_t divide(uint32_t dividend) const
    {
        const uint32_t quotient = __umulhi(2 * dividend, inverse);
        return {quotient, dividend - quotient * value};
    }
};

/* In a step each track takes a tile of the buffer, or of each part. Each owner takes `columns` vectors of the tile, and
 * those past its end travel as zeros. An item is one vector of a message. */
struct oh_rail_shape {
    uint32_t n_tracks; /* 0 if the call does not fit the slots */
    uint32_t tile_bytes;
    oh_divisor columns;
    oh_divisor items_in, items_out; /* of a message from a member to an owner, and back */
    oh_divisor subshard;            /* the columns that one PE of a rail reduces, on split rails */
    oh_divisor data_qps;            /* to each peer; the same in every call */
    uint32_t planes;                /* of a partial result */
    uint32_t stagger_ns;            /* between the starts of the blocks of two QPs */
    bool is_tagged;

    __host__ __device__ uint32_t step_bytes() const
    {
        return n_tracks * tile_bytes;
    }
};

#endif
