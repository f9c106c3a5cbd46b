/* The pieces in which a dispatched row travels: 16 bytes for each lane of a warp, and a note.
 *
 * The data is its own flag, as in a sum, but must keep every bit. So all words go XORed with a key, the least that
 * leaves no sentinel among them. */
#ifndef ONEHOP_DEVICE_MOE_CHUNK_CUH
#define ONEHOP_DEVICE_MOE_CHUNK_CUH
#include "../protocol/lamport.cuh"
#include "grid.cuh"

/* The note has a word from each of these lanes, and a scale from the first lane of each 128 channels. */
enum { OH_KEY_LANE = 1, OH_CHECKSUM_LANE = 2, OH_LANES_A_SCALE = 8 };

struct oh_piece {
    oh_vector data;
    uint32_t note;
};

/* One-to-one, so a change to one word always shows; and far from linear, or like changes to many could cancel. */
OH_INLINE uint32_t oh_checksum_term(uint32_t position, uint32_t word)
{
    uint32_t mixed = word * (2 * position + 1) * 0x9e3779b1;
    mixed = (mixed ^ mixed >> 15) * 0x85ebca6b;
    return (mixed ^ mixed >> 13) * 0xc2b2ae35;
}

OH_INLINE uint32_t oh_checksum_of(const oh_vector &data, uint32_t note = 0)
{
    uint32_t sum = oh_checksum_term(128 + oh_lane(), note);
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum += oh_checksum_term(4 * oh_lane() + i, data.word[i]);
    return min(oh_sum_of_lanes(sum), OH_SENTINEL - 1);
}

/* This lane's share of one piece of a row. The piece after the last is the header. */
struct oh_piece_place {
    uint32_t data_at, note_at;
    bool has_data, has_scale, has_note;

    OH_INLINE oh_piece_place(const onehop_moe_internal &moe, uint32_t piece, bool exists, bool is_header)
    {
        uint32_t lane = oh_lane();
        data_at = piece * OH_MOE_PIECE_BYTES + lane * sizeof(oh_vector);
        has_data = exists & (is_header ? lane < moe.top_k : data_at < moe.out_bytes);
        has_scale = !is_header & has_data & (moe.n_scales != 0) &
                    ((lane & (moe.scale_format == ONEHOP_MOE_SCALE_UE8M0 ? 31 : OH_LANES_A_SCALE - 1)) == 0);
        has_note =
            has_scale | (exists & ((lane == OH_KEY_LANE) | ((lane == OH_CHECKSUM_LANE) & (moe.has_checksums != 0))));
        note_at = moe.out_pieces * OH_MOE_PIECE_BYTES + OH_MOE_HEADER_BYTES + piece * OH_MOE_NOTE_BYTES +
                  sizeof(uint32_t) * (lane % OH_LANES_A_SCALE ? 3 + lane : lane / OH_LANES_A_SCALE);
    }

    OH_INLINE oh_piece_place(const onehop_moe_internal &moe, uint32_t piece)
        : oh_piece_place(moe, piece, true, piece == moe.out_pieces)
    {
    }

    /* Which of its row's scales this lane has. */
    OH_INLINE uint32_t scale(const onehop_moe_internal &moe) const
    {
        return moe.scale_format == ONEHOP_MOE_SCALE_UE8M0 ? data_at / OH_MOE_PIECE_BYTES : data_at / 128;
    }

    OH_INLINE oh_piece load(const char *row) const
    {
        return {has_data ? oh_load_relaxed((const oh_vector *)(row + data_at)) : oh_vector{},
                has_note ? oh_load_relaxed((const uint32_t *)(row + note_at)) : 0};
    }

    OH_INLINE void store(char *row, const oh_piece &piece) const
    {
        if (has_data)
            oh_store_relaxed((oh_vector *)(row + data_at), piece.data);
        if (has_note)
            oh_store_relaxed((uint32_t *)(row + note_at), piece.note);
    }

    OH_INLINE void arm(char *row) const
    {
        store(row, {oh_filled_with(OH_SENTINEL), OH_SENTINEL});
    }

    OH_INLINE uint32_t checksum(const oh_piece &piece) const
    {
        return oh_checksum_of(has_data ? piece.data : oh_vector{}, has_scale ? piece.note : 0);
    }
};

OH_INLINE bool oh_is_incomplete(const oh_piece &piece)
{
    return oh_is_incomplete(piece.data) | (piece.note == OH_SENTINEL);
}

OH_INLINE oh_piece oh_keyed_with(const oh_piece &piece, uint32_t key)
{
    const uint32_t *word = piece.data.word;
    return {{{word[0] ^ key, word[1] ^ key, word[2] ^ key, word[3] ^ key}}, piece.note ^ key};
}

OH_INLINE oh_piece oh_sealed(const onehop_moe_internal &moe, const oh_piece_place &place, oh_piece piece)
{
    if (moe.has_checksums) {
        uint32_t checksum = place.checksum(piece);
        piece.note = oh_lane() == OH_CHECKSUM_LANE ? checksum : piece.note;
    }
    piece.note = oh_lane() == OH_KEY_LANE ? 0 : piece.note;
    oh_piece sealed = piece;
#pragma unroll 1
    for (uint32_t key = 1; oh_lanes_where(oh_is_incomplete(sealed)); key++) /* each word rules out one key */
        sealed = oh_keyed_with(piece, key);
    return sealed;
}

OH_INLINE oh_piece oh_unsealed(const oh_piece &piece)
{
    return oh_keyed_with(piece, oh_from_lane(piece.note, OH_KEY_LANE));
}

/* With checksums only. */
OH_INLINE bool oh_is_intact(const oh_piece_place &place, const oh_piece &unsealed)
{
    return place.checksum(unsealed) == oh_from_lane(unsealed.note, OH_CHECKSUM_LANE);
}

/* Waits for the pieces at `place(0)` and so on, unseals them, and arms their slots again. */
template <int kCount, class Place>
OH_INLINE bool oh_take_pieces(const oh_moe_call &call, char *row, Place place, oh_moe_wait_t what, int sender,
                              oh_piece (&pieces)[kCount])
{
    auto poll = [&] {
        bool is_incomplete = false;
#pragma unroll
        for (int i = 0; i < kCount; i++)
            pieces[i] = place(i).load(row);
#pragma unroll
        for (const oh_piece &piece : pieces)
            is_incomplete |= oh_is_incomplete(piece);
        return !is_incomplete;
    };
    if (oh_lanes_where(!call.await(what, poll, [&] { return sender; })))
        return false;
#pragma unroll
    for (int i = 0; i < kCount; i++) {
        place(i).arm(row); /* the end of this kernel shows that to the sender, which first awaits the row's return */
        pieces[i] = oh_unsealed(pieces[i]);
    }
    bool is_intact = true;
    if (call.moe.has_checksums) {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            is_intact &= oh_is_intact(place(i), pieces[i]);
    }
    return is_intact || call.refuse_corrupt(what, sender);
}

/* ---- Quantising ---- */

OH_INLINE float oh_float_from_bf16(uint32_t pair, int half)
{
    return __uint_as_float(half ? pair & 0xffff0000u : pair << 16);
}

/* A lane's 16 channels as FP8. A NaN stays one, and has no say in the scale. */
OH_INLINE oh_piece oh_quantised(const oh_vector (&channels)[2], uint32_t scale_format)
{
    const float largest_fp8 = 448, min_peak = 1e-4f;
    auto channel = [&](int i) { return oh_float_from_bf16(channels[i / 8].word[i % 8 / 2], i % 2); };
    float peak = min_peak;
#pragma unroll
    for (int i = 0; i < 16; i++)
        peak = fmaxf(peak, fabsf(channel(i)));
#pragma unroll
    for (int distance = 1; distance < OH_LANES_A_SCALE; distance *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(OH_ALL_LANES, peak, distance));
    bool rounds = scale_format != ONEHOP_MOE_SCALE_FP32;
    oh_piece piece = {{}, __float_as_uint(__fdiv_rn(peak, largest_fp8))};
    piece.note = rounds ? (piece.note + 0x007fffff) & 0x7f800000 : piece.note;
    float factor = __fdiv_rn(rounds ? 1 : largest_fp8, rounds ? __uint_as_float(piece.note) : peak);
#pragma unroll
    for (int i = 0; i < 16; i += 2)
        piece.data.word[i / 4] |=
            oh_round_to_e4m3_pair(__fmul_rn(channel(i), factor), __fmul_rn(channel(i + 1), factor)) << i % 4 * 8;
    return piece;
}

/* The exponents of the warp's four scales, in every lane. */
OH_INLINE uint32_t oh_packed_exponents(const oh_piece_place &place, uint32_t scale)
{
    return oh_sum_of_lanes(place.has_data ? scale >> 23 << (oh_lane() & ~(OH_LANES_A_SCALE - 1)) : 0, OH_LANES_A_SCALE);
}

#endif
