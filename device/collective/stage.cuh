/* A call of the LL protocol, and the description of one of its stages. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_STAGE_CUH
#define ONEHOP_DEVICE_COLLECTIVE_STAGE_CUH
#include "../protocol/ll.cuh"

/* A group's share of a call: `bytes` at `in` and `out`, and in a buffer with a part for each PE, as many in each. */
struct oh_ll_call {
    uint64_t signature;
    char *out;
    const char *in;
    uint64_t bytes;

    OH_INLINE oh_collective_t kind() const
    {
        return (oh_collective_t)OH_SIG_KIND(signature);
    }

    OH_INLINE oh_reduction reduction() const
    {
        return {(onehop_dtype_t)OH_SIG_DTYPE(signature), (onehop_op_t)OH_SIG_OP(signature)};
    }

    OH_INLINE bool reduces() const
    {
        return kind() == OH_ALLREDUCE || kind() == OH_ALLREDUCE_RMSNORM || kind() == OH_REDUCE_SCATTER;
    }

    OH_INLINE uint32_t root() const
    {
        return kind() == OH_BROADCAST ? OH_SIG_DETAIL(signature) : 0;
    }

    OH_INLINE bool scatters() const
    {
        return kind() == OH_REDUCE_SCATTER || kind() == OH_ALLTOALL;
    }

    OH_INLINE bool gathers() const
    {
        return kind() == OH_ALLGATHER || kind() == OH_ALLTOALL;
    }

    OH_INLINE uint64_t part_at(int pe) const
    {
        return pe * OH_SIG_BYTES(signature);
    }
};

/* ---- A step, as stages ----
 * One-shot is SEND and COLLECT. By shards, the members of a domain SCATTER each shard to its owner, which SERVEs it,
 * and they GATHER the results. The owners of a shard, one in each domain, form a rail, and trade their partial results
 * before they ANNOUNCE. With split rails each first reduces one PIECE: a second crossing, but far fewer bytes.
 *
 * A stage awaits some PEs, makes units of what they sent, and sends those on. All run through one copy of that code. */

enum oh_ll_stage_name : uint32_t {
    OH_LL_SEND,
    OH_LL_RECEIVE,
    OH_LL_SCATTER,
    OH_LL_REDUCE_SHARD,
    OH_LL_REDUCE_SUBSHARD,
    OH_LL_BROADCAST,
    OH_LL_GATHER,
    OH_LL_DONE
};

/* The other end of a stage. */
struct oh_ll_side {
    oh_peers peers; /* none for the caller's buffer */
    uint32_t half;
    bool is_partitioned; /* each unit concerns one peer, or one PE's part of the buffer, not all */
    bool is_rail;        /* untagged, and this PE's message to itself stays where it was written */
};

struct oh_ll_stage {
    oh_ll_side from, to;
    uint32_t units, part_units;
    uint32_t wait_depth; /* the waits in a row that may hold up the senders */
    oh_ll_stage_name next;
};

#endif
