/* The floating-point formats of the Lamport and NVLS kernels, as packed in 32-bit words; their sum in FP32; and access
 * to the caller's buffers. */
#ifndef ONEHOP_COLLECTIVES_FORMATS_CUH
#define ONEHOP_COLLECTIVES_FORMATS_CUH
#include "base/gpu/ptx.cuh"

struct oh_bf16 {
    enum : uint32_t { PER_WORD = 2, NEGATIVE_ZEROS = 0x80008000 };
    static OH_INLINE float element(uint32_t word, int i)
    {
        return __uint_as_float(i ? word & 0xffff0000u : word << 16);
    }
    static OH_INLINE uint32_t round(const float *elements)
    {
        return oh_round_to_bf16_pair(elements[0], elements[1]);
    }
};

struct oh_fp16 {
    enum : uint32_t { PER_WORD = 2, NEGATIVE_ZEROS = 0x80008000 };
    static OH_INLINE float element(uint32_t word, int i)
    {
        return oh_float_from_fp16((unsigned short)(word >> 16 * i));
    }
    static OH_INLINE uint32_t round(const float *elements)
    {
        return oh_round_to_fp16_pair(elements[0], elements[1]);
    }
};

struct oh_fp32 {
    enum : uint32_t { PER_WORD = 1, NEGATIVE_ZEROS = 0x80000000 };
    static OH_INLINE float element(uint32_t word, int)
    {
        return __uint_as_float(word);
    }
    static OH_INLINE uint32_t round(const float *elements)
    {
        return __float_as_uint(elements[0]);
    }
};

/* The sum of vectors in FP32. It starts from -0, so that a sum of negative zeros stays -0. */
template <class Format> struct oh_running_sum {
    float sum[4 * Format::PER_WORD];

    OH_INLINE oh_running_sum()
    {
#pragma unroll
        for (float &element : sum)
            element = -0.0f;
    }

    /* With `are_first`, the first term replaces the initial -0, which saves an addition. */
    template <int COUNT> OH_INLINE void add(const oh_vector (&terms)[COUNT], bool are_first)
    {
#pragma unroll
        for (uint32_t i = 0; i < 4 * Format::PER_WORD; i++)
#pragma unroll
            for (int term = 0; term < COUNT; term++) {
                float element = Format::element(terms[term].word[i / Format::PER_WORD], i % Format::PER_WORD);
                sum[i] = are_first && term == 0 ? element : __fadd_rn(sum[i], element);
            }
    }

    OH_INLINE oh_vector rounded() const
    {
        oh_vector vector;
#pragma unroll
        for (int w = 0; w < 4; w++)
            vector.word[w] = Format::round(sum + w * Format::PER_WORD);
        return vector;
    }
};

/* A caller's buffer that is aligned to 16 bytes and holds whole vectors. */
struct oh_aligned_buffer {
    static OH_INLINE oh_vector load(const char *address, uint32_t)
    {
        return oh_load_global((const oh_vector *)address);
    }
    static OH_INLINE void store(char *address, uint32_t, oh_vector vector)
    {
        oh_store_global((oh_vector *)address, vector);
    }
};

/* Any other buffer. A misaligned or short vector is moved 16 bits at a time, and reads as zero past the end. */
struct oh_unaligned_buffer {
    static OH_INLINE bool is_whole_vector(const char *address, uint32_t bytes_left)
    {
        return bytes_left >= sizeof(oh_vector) && (uint64_t)address % sizeof(oh_vector) == 0;
    }

    static OH_INLINE oh_vector load(const char *address, uint32_t bytes_left)
    {
        if (is_whole_vector(address, bytes_left))
            return oh_aligned_buffer::load(address, bytes_left);
        unsigned short half[8];
#pragma unroll
        for (uint32_t i = 0; i < 8; i++)
            half[i] = 2 * i < bytes_left ? oh_load_global((const unsigned short *)address + i) : 0;
        oh_vector vector;
        memcpy(&vector, half, sizeof vector);
        return vector;
    }

    static OH_INLINE void store(char *address, uint32_t bytes_left, oh_vector vector)
    {
        if (is_whole_vector(address, bytes_left))
            return oh_aligned_buffer::store(address, bytes_left, vector);
#pragma unroll
        for (uint32_t i = 0; i < 8; i++)
            if (2 * i < bytes_left)
                oh_store_global((unsigned short *)address + i, (unsigned short)(vector.word[i / 2] >> 16 * (i % 2)));
    }
};

#endif
