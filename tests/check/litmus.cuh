/* What the litmus tests share. They are plain CUDA, so the correct ones also run on a GPU. */
#ifndef TESTS_CHECK_LITMUS_CUH
#define TESTS_CHECK_LITMUS_CUH
#include "../sim/cases.cuh"

#include <initializer_list>

/* How a flag is written or read. */
enum sync_t {
    PLAIN,
    RELAXED,
    ORDERED,      /* a release store or an acquire load, at .sys */
    ORDERED_GPU,  /* the same at .gpu */
    FENCED,       /* relaxed, with fence.acq_rel.sys on the data's side */
    FENCED_GPU,   /* relaxed at .sys, but the fence at .gpu */
    FENCED_BLOCK, /* and at .cta */
};

static __device__ void fence_for(sync_t sync)
{
    if (sync == FENCED)
        asm volatile("fence.acq_rel.sys;" ::: "memory");
    else if (sync == FENCED_GPU)
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else if (sync == FENCED_BLOCK)
        asm volatile("fence.acq_rel.cta;" ::: "memory");
}

static __device__ void raise_flag(uint32_t *flag, sync_t sync, uint32_t value = 1)
{
    fence_for(sync);
    if (sync == PLAIN)
        asm volatile("st.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
    else if (sync == ORDERED)
        asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
    else if (sync == ORDERED_GPU)
        asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
    else
        *(volatile uint32_t *)flag = value;
}

static __device__ void await_flag(const uint32_t *flag, sync_t sync, uint32_t value = 1)
{
    for (uint32_t seen = 0; seen < value;) {
        if (sync == ORDERED)
            asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
        else if (sync == ORDERED_GPU)
            asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
        else
            seen = *(const volatile uint32_t *)flag; // line: poll
    }
    fence_for(sync);
}

enum { WORDS = 256, GPUS = 3 };

struct board_t {
    uint32_t data[WORDS], result[WORDS], flag[8];
};

static __host__ __device__ uint32_t payload(uint32_t index)
{
    return (uint32_t)scramble(index) >> 1 | 1;
}

/* A new stream on the GPU, which becomes current. With too few GPUs, some are the same. */
static cudaStream_t on_gpu(int gpu)
{
    int count = 1;
    OK(cudaGetDeviceCount(&count));
    OK(cudaSetDevice(gpu % count));
    if (gpu % count && cudaDeviceEnablePeerAccess(0, 0) == cudaErrorPeerAccessAlreadyEnabled)
        cudaGetLastError();
    return new_stream();
}

/* Zeroed memory of GPU 0. Loads the kernels everywhere first, since loading may wait for a kernel that spins. */
template <class... Kernels> static board_t *new_board(Kernels... kernels)
{
    for (int gpu = GPUS; gpu-- > 0;) {
        OK(cudaStreamDestroy(on_gpu(gpu)));
        (preload(kernels), ...);
    }
    return device_array<board_t>(1);
}

static board_t final_state(const board_t *board)
{
    OK(cudaGetLastError());
    for (int gpu = GPUS; gpu-- > 0;) {
        OK(cudaStreamDestroy(on_gpu(gpu)));
        OK(cudaDeviceSynchronize());
    }
    return read_device(board);
}

[[maybe_unused]] static void expect_payload(const board_t *board, int words)
{
    board_t state = final_state(board);
    for (int i = 0; i < words; i++)
        if (!CHECK_EQUAL(state.result[i], payload(i)))
            return;
}

/* A case whose name starts with "bad_" is broken on purpose. Without arguments, all the others run. */
template <size_t count> static int run_litmus(int argc, char **argv, const test_case (&cases)[count])
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (const test_case &test : cases)
            puts(test.name);
        return 0;
    }
    char *chosen[count + 2] = {argv[0], argv[1]};
    if (argc > 2 || (argc == 2 && strcmp(argv[1], "--needs-gpu") != 0))
        return run_cases(argc, argv, cases);
    for (const test_case &test : cases)
        if (strncmp(test.name, "bad_", 4) != 0)
            chosen[argc++] = (char *)test.name;
    return run_cases(argc, chosen, cases);
}

#endif
