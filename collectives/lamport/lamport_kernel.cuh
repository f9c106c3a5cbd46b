/* The kernel that runs one step of any algorithm on the Lamport protocol, and the choice among its forms. All forms use
 * the slots alike, so the PEs need not run the same form, or the same grid. */
#ifndef ONEHOP_COLLECTIVES_LAMPORT_KERNEL_CUH
#define ONEHOP_COLLECTIVES_LAMPORT_KERNEL_CUH
#define ONEHOP_NO_NETWORK
#include "collectives/headers.cuh"
#include "device/protocol/lamport.cuh"
#include "device/protocol/lamport_wide.cuh"

#include <type_traits>

struct oh_lamport_plan {
    oh_lamport_scratch_t scratch;
    uint64_t signature;
    char *out, *in;
    uint32_t shard_bytes;
    bool pdl_trigger;
};

/* The threads in a kernel's launch bounds. Each quarter of an SM has its own registers, and a wide block puts up to
 * three warps in one. So it fits beside a block of any other call only with the registers that a block of twelve warps
 * has. */
template <class Protocol> constexpr uint32_t oh_most_threads = OH_MAX_THREADS;
template <class Access> constexpr uint32_t oh_most_threads<oh_lamport_wide<Access>> = 12 * OH_WARP_THREADS;
static_assert(OH_MAX_WIDE_THREADS + OH_WARP_THREADS <= oh_most_threads<oh_lamport_wide<oh_any_access>>);

/* A kPes other than 0 is the team's size, which spares a short call the tests for absent PEs. */
template <class Algorithm, class Protocol, class Reduction, uint32_t kPes = 0>
__global__ void __launch_bounds__(oh_most_threads<Protocol>, OH_BLOCKS_PER_SM)
    oh_lamport_kernel(const onehop_dev_t dev, const __grid_constant__ oh_lamport_plan plan)
{
    if (!oh_begin_data_thread(dev, plan.signature, plan.pdl_trigger))
        return;
    const uint32_t n_pes = kPes ? kPes : dev.n_pes, bytes = (uint32_t)plan.signature;
    const Reduction reduction = Reduction::of(plan.signature, n_pes);
    const typename Protocol::slots_t slots = {dev,   plan.scratch, plan.signature,   oh_lamport_key(reduction.dtype),
                                              n_pes, threadIdx.x,  oh_data_threads()};
    Protocol protocol = {slots};
    Algorithm::run(protocol, oh_step<Reduction>{plan.signature, plan.out, plan.in, bytes, plan.shard_bytes,
                                                (uint32_t)dev.pe, reduction});
}

typedef void (*oh_lamport_kernel_t)(onehop_dev_t, oh_lamport_plan);

/* All forms but OH_WIDE need a small team, and aligned buffers of whole vectors. */
enum oh_lamport_form { OH_UP_TO_4_PES, OH_UP_TO_8_PES, OH_SPREAD, OH_WIDE, OH_N_LAMPORT_FORMS };

template <class Algorithm, class Reduction> oh_lamport_kernel_t oh_lamport_kernel_of(oh_lamport_form form)
{
    if constexpr (Algorithm::kLegs == 2)
        if (form == OH_SPREAD)
            return oh_lamport_kernel<Algorithm, oh_lamport_spread<>, Reduction>;
    return form == OH_WIDE          ? oh_lamport_kernel<Algorithm, oh_lamport_wide<oh_any_access>, Reduction>
           : form == OH_UP_TO_4_PES ? oh_lamport_kernel<Algorithm, oh_lamport<4>, Reduction>
                                    : oh_lamport_kernel<Algorithm, oh_lamport<8>, Reduction>;
}

/* The sums of BF16, FP16 and FP32, which decode waits for, have kernels of their own. So have 8 PEs, in the form that a
 * short call takes. */
template <class Algorithm, onehop_dtype_t kDtype>
oh_lamport_kernel_t oh_lamport_sum_kernel(oh_lamport_form form, int n_pes)
{
    typedef std::conditional_t<Algorithm::kLegs == 2, oh_lamport_spread<>, oh_lamport<8>> for_short_calls;
    if (n_pes == 8 && form == (Algorithm::kLegs == 2 ? OH_SPREAD : OH_UP_TO_8_PES))
        return oh_lamport_kernel<Algorithm, for_short_calls, oh_sum_of<kDtype>, 8>;
    return oh_lamport_kernel_of<Algorithm, oh_sum_of<kDtype>>(form);
}

template <class Algorithm>
oh_lamport_kernel_t oh_lamport_reducing_kernel(oh_lamport_form form, uint64_t signature, int n_pes)
{
    const uint32_t sum_of = OH_SIG_IS_SUM(signature) ? OH_SIG_DTYPE(signature) : 0;
    return sum_of == ONEHOP_BF16   ? oh_lamport_sum_kernel<Algorithm, ONEHOP_BF16>(form, n_pes)
           : sum_of == ONEHOP_FP16 ? oh_lamport_sum_kernel<Algorithm, ONEHOP_FP16>(form, n_pes)
           : sum_of == ONEHOP_FP32 ? oh_lamport_sum_kernel<Algorithm, ONEHOP_FP32>(form, n_pes)
                                   : oh_lamport_kernel_of<Algorithm, oh_any_reduction>(form);
}

struct oh_lamport_shape {
    oh_lamport_form form;
    oh_grid_t grid;
};

/* The form and the grid for messages of up to `longest` bytes. */
oh_lamport_shape oh_lamport_shape_of(const oh_stream_call_t *call, uint32_t longest, bool has_whole_vectors);

/* The kernels of each algorithm. They lie in several files, which compile side by side. */
oh_lamport_kernel_t oh_lamport_one_shot(oh_lamport_form form, uint64_t signature, int n_pes);
oh_lamport_kernel_t oh_lamport_two_shot(oh_lamport_form form, uint64_t signature, int n_pes);
oh_lamport_kernel_t oh_lamport_reduce_scatter(oh_lamport_form form, uint64_t signature, int n_pes);

#endif
