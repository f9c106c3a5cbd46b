/* The slots of the Lamport protocol, and how one thread sends and receives a vector through them.
 * docs/internals/collectives.md has the diagram, and the rules that a change must keep.
 *
 * An empty slot holds the sentinel in every word, so each word of data is its own flag, and no fence is needed. The
 * receiver resets what it has read. A kernel takes one step, in the half of the slots that the team's parity selects.
 * No barrier is needed either, because a step reuses the slots of the step before last. By then this PE has had each
 * peer's header of the step in between, which the peer sent after the kernel that reset those slots had ended.
 *
 * A word of data that equals the sentinel or the escape, which is one less, is sent as the escape. The sender then also
 * stores a byte that says which of the vector's words were the sentinel. So every bit pattern arrives, and other data
 * costs no byte more. */
#ifndef ONEHOP_DEVICE_PROTOCOL_LAMPORT_SLOTS_CUH
#define ONEHOP_DEVICE_PROTOCOL_LAMPORT_SLOTS_CUH
#include "../handle.cuh"
#include "sentinel.cuh"

constexpr uint32_t OH_ESCAPE = OH_SENTINEL - 1;

/* Every PE must use the same key, whichever kernel it runs. Floats need none, since only two NaNs are escaped. */
OH_INLINE uint32_t oh_lamport_key(uint32_t dtype)
{
    return dtype >= ONEHOP_BF16 && dtype <= ONEHOP_FP32 ? 0 : OH_LAMPORT_KEY;
}

/* One thread's view of the slots during a step. A column is the vector at one offset of every message. With
 * kIsSmallTeam, the team has at most OH_SMALL_TEAM PEs. */
template <bool kIsSmallTeam> struct oh_lamport_slots {
    const onehop_dev_t &dev;
    const oh_lamport_scratch_t &scratch;
    const uint64_t signature;
    const uint32_t key;
    const uint32_t n_pes;
    const uint32_t thread, n_threads;   /* among those of this block that move data */
    uint32_t parity = 0;                /* as the offset of its half of the slots */
    onehop_status_t status = ONEHOP_OK; /* this thread's own; after a failure it sends nothing */

    /* Every thread calls this before it sends, and may repeat it until flip_parity. Call it after starting the loads of
     * the input, which the compiler would otherwise put behind the arithmetic on the parity. */
    OH_INLINE void open()
    {
        parity = oh_load_relaxed(scratch.parities + blockIdx.x);
        status = oh_status(dev);
    }

    /* All the block's threads call this once, after their first sends. Each block has its own copy of the parity, and
     * also flips those of blocks that this grid lacks, so the next kernel may have any grid. */
    OH_INLINE void flip_parity() const
    {
        oh_sync_threads_or(n_threads, false); /* every thread has read the parity, and its input */
#pragma unroll 1
        for (uint32_t block = blockIdx.x + thread * gridDim.x; block < OH_MAX_BLOCKS; block += n_threads * gridDim.x)
            oh_store_relaxed(scratch.parities + block, parity ^ 2 * scratch.leg_bytes);
    }

    /* The place of a vector in either half of the slots. The same column of the next sender lies one chunk further.
     * Every instruction after a wait adds to a short call's latency, so callers find their places before they wait. */
    OH_INLINE uint32_t place_of(uint32_t leg, uint32_t sender, uint32_t column) const
    {
        const uint32_t lane = column % OH_WARP_THREADS;
        return oh_computed_now(((column - lane) * n_pes + lane) * OH_VECTOR_BYTES + sender * OH_CHUNK_BYTES +
                               leg * scratch.leg_bytes);
    }

    OH_INLINE uint32_t offset_of(uint32_t leg, uint32_t sender, uint32_t column) const
    {
        return parity + place_of(leg, sender, column);
    }

    OH_INLINE unsigned char *escapes_of(char *slots, uint32_t offset) const
    {
        return (unsigned char *)slots + 4 * scratch.leg_bytes + offset / OH_VECTOR_BYTES;
    }

    /* The PE to which this PE sends in turn `turn`. Each starts with the next PE, so that they start on different
     * links. */
    OH_INLINE uint32_t pe_in_turn(uint32_t turn) const
    {
        const uint32_t pe = dev.pe + 1 + turn;
        return min(pe, pe - n_pes);
    }

    OH_INLINE char *slots_in_turn(uint32_t turn) const
    {
        if (kIsSmallTeam)
            return scratch.slots_in_turn[turn];
        char *slots = nullptr;
        if (dev.internal.near_count == n_pes)
            return oh_near_peer_address(dev, scratch.slots, pe_in_turn(turn));
        oh_look_up_peer_address(dev, scratch.slots, pe_in_turn(turn), &slots);
        return slots;
    }

    OH_INLINE oh_vector with_key(oh_vector vector) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            vector.word[i] ^= key;
        return vector;
    }

    /* Escapes the words of a keyed vector that needs it, and gives the byte that says which were the sentinel. */
    static OH_INLINE unsigned char escape(oh_vector *vector)
    {
        uint32_t escapes = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            escapes |= (vector->word[i] == OH_SENTINEL) << i;
            vector->word[i] = min(vector->word[i], OH_ESCAPE);
        }
        return (unsigned char)escapes;
    }

    OH_INLINE void escape_for_all(oh_vector *vector, uint32_t offset) const
    {
        if (oh_largest_word(*vector) < OH_ESCAPE)
            return;
        const unsigned char escapes = escape(vector);
#pragma unroll 1
        for (uint32_t turn = 0; turn < n_pes; turn++)
            oh_store_relaxed(escapes_of(slots_in_turn(turn), offset), escapes);
    }

    /* Sends each `vectors[i]` for which `has(i)` to `place(i)` in the slots `target(i)`.
     *
     * A PE that has failed sends nothing. It waits for nobody, so its data could overwrite a call that a peer has not
     * read. */
    template <int kCount, class Has, class TargetOf, class PlaceOf>
    OH_INLINE void send(oh_vector (&vectors)[kCount], Has has, TargetOf target, PlaceOf place) const
    {
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++)
            largest = max(largest, oh_largest_word(vectors[i] = with_key(vectors[i])));
        if (__builtin_expect((largest >= OH_ESCAPE) | (status != ONEHOP_OK), 0)) {
            if (status)
                return;
#pragma unroll
            for (int i = 0; i < kCount; i++)
                if (has(i) && oh_largest_word(vectors[i]) >= OH_ESCAPE)
                    oh_store_relaxed(escapes_of(target(i), parity + place(i)), escape(&vectors[i]));
        }
#pragma unroll
        for (int i = 0; i < kCount; i++)
            oh_store_relaxed_if(has(i), (oh_vector *)(target(i) + (parity + place(i))), vectors[i]);
    }

    /* For a team with multicast. */
    OH_INLINE void multicast(uint32_t place, oh_vector vector, bool exists) const
    {
        if (!exists || status)
            return;
        vector = with_key(vector);
        escape_for_all(&vector, parity + place);
        oh_multimem_store((oh_vector *)(scratch.multicast_slots + (parity + place)), vector);
    }

    template <uint32_t kBatch> OH_INLINE void send_to_all(uint32_t place, oh_vector vector, bool exists = true) const
    {
        const uint32_t offset = parity + place;
        const bool is_silent = !exists | (status != ONEHOP_OK);
        vector = with_key(vector);
        if (__builtin_expect((oh_largest_word(vector) >= OH_ESCAPE) | is_silent | !!scratch.multicast_slots, 0)) {
            if (is_silent || scratch.multicast_slots)
                return multicast(place, with_key(vector), !is_silent);
            escape_for_all(&vector, offset);
        }
#pragma unroll 1
        for (uint32_t first = 0; first < (kIsSmallTeam ? 1 : n_pes); first += kBatch)
#pragma unroll
            for (uint32_t i = 0; i < kBatch; i++)
                oh_store_relaxed_if(first + i < n_pes, (oh_vector *)(slots_in_turn(first + i) + offset), vector);
    }

    /* Undoes the escapes among `vectors`, and resets their bytes. Returns false if a byte has not arrived. */
    template <int kCount, class OffsetOf> OH_INLINE bool unescape(oh_vector (&vectors)[kCount], OffsetOf offset) const
    {
        uint32_t escapes[kCount], largest = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const bool is_escaped = oh_largest_word(vectors[i]) == OH_ESCAPE;
            escapes[i] = is_escaped ? oh_load_relaxed(escapes_of(scratch.slots, offset(i))) : 0;
            largest = max(largest, escapes[i]);
        }
        if (largest == OH_SENTINEL_BYTE)
            return false;
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            if (oh_largest_word(vectors[i]) == OH_ESCAPE)
                oh_store_relaxed(escapes_of(scratch.slots, offset(i)), (unsigned char)OH_SENTINEL_BYTE);
#pragma unroll
            for (int w = 0; w < 4; w++)
                vectors[i].word[w] |= escapes[i] >> w & 1;
        }
        return true;
    }

    /* Waits for each `vectors[i]` for which `has(i)`, at `offset(i)`, with all loads in flight together. Returns false
     * after a failure. The caller must then reset the slots. `sender_at(offset)` gives the PE to blame.
     *
     * The sender may itself be held up by `depth` waits in a row. Each adds a quarter to the timeout, so the warp that
     * checks the headers, which polls every PE, reports a missing PE first. */
    template <int kCount, class Has, class OffsetOf, class SenderAt>
    OH_INLINE bool receive(uint32_t depth, oh_vector (&vectors)[kCount], Has has, OffsetOf offset, SenderAt sender_at)
    {
        auto poll = [&] {
            uint32_t largest = 0;
#pragma unroll
            for (int i = 0; i < kCount; i++)
                vectors[i] = oh_load_relaxed_if(has(i), (const oh_vector *)(scratch.slots + offset(i)));
#pragma unroll
            for (int i = 0; i < kCount; i++)
                largest = max(largest, oh_largest_word(vectors[i]));
            return largest;
        };
        auto describe = [&] {
            uint32_t missing = offset(0);
#pragma unroll
            for (int i = kCount - 1; i >= 0; i--)
                missing = oh_is_incomplete(vectors[i]) ? (uint32_t)offset(i) : missing;
            return oh_incident_t{OH_WAITED_IN_COLLECTIVE, (int)sender_at(missing), 0, signature, 0};
        };
        onehop_dev_t patient = dev;
        patient.internal.timeout_ns += dev.internal.timeout_ns / 4 * depth;
        oh_back_off back_off;
        oh_spin_timer timer;
        /* This is oh_wait_until, written so that data without escapes leaves by a single branch. */
        for (uint32_t largest; __builtin_expect((largest = poll()) >= OH_ESCAPE, 0);) {
            if (status || (largest == OH_ESCAPE && unescape(vectors, offset)))
                break;
            back_off.pause();
            const oh_spin_result spin = timer.after_poll(patient, describe);
            if (spin.status) {
                status = oh_fail(patient, spin.status, describe(), spin.record);
                break;
            }
        }
#pragma unroll
        for (int i = 0; i < kCount; i++)
            vectors[i] = with_key(vectors[i]);
        return !status;
    }

    /* The same for the offsets of offset_of. */
    template <int kCount, class Has, class OffsetOf>
    OH_INLINE bool receive(uint32_t leg, oh_vector (&vectors)[kCount], Has has, OffsetOf offset)
    {
        return receive(leg, vectors, has, offset, [&](uint32_t at) { return at / OH_CHUNK_BYTES % n_pes; });
    }

    /* The end of the kernel shows the reset to the sender, which reuses the slot only after this PE's next header. */
    template <int kCount, class Has, class OffsetOf> OH_INLINE void reset(Has has, OffsetOf offset) const
    {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            oh_store_relaxed_if(has(i) & !status, (oh_vector *)(scratch.slots + offset(i)),
                                oh_filled_with(OH_SENTINEL));
    }

    /* What goes to the output: the vector, or all ones after a failure. */
    OH_INLINE oh_vector unless_failed(oh_vector vector) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            vector.word[i] |= status ? ~0u : 0;
        return vector;
    }
};

#endif
