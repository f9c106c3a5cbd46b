/* Measures the simulator itself. This is no test; docs/simulator/overview.md says how to run it. */
#include "driver.cuh"
#include "gpusim.h"

#include <cuda_bf16.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PEERS = 8, VECTORS = 128 * 7168 / 8 };

/* One GPU's part of a one-shot BF16 AllReduce whose data has all arrived: push, poll, add in FP32, round. */
__global__ static void reduce(const uint4 *input, uint4 *outboxes, const uint4 *inboxes, uint4 *output)
{
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < VECTORS; i += gridDim.x * blockDim.x) {
        uint4 own = input[i];
        float2 sums[4] = {};
        for (int peer = 0; peer < PEERS; peer++)
            outboxes[peer * VECTORS + i] = own;
        for (int peer = 0; peer < PEERS; peer++) {
            unsigned words[4];
            do
                asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                             : "l"(&inboxes[peer * VECTORS + i]));
            while (words[0] == ~0u || words[1] == ~0u || words[2] == ~0u || words[3] == ~0u);
            for (int j = 0; j < 4; j++) {
                float2 pair = __bfloat1622float2(reinterpret_cast<__nv_bfloat162 &>(words[j]));
                sums[j].x += pair.x;
                sums[j].y += pair.y;
            }
        }
        for (int j = 0; j < 4; j++)
            reinterpret_cast<__nv_bfloat162 *>(&own)[j] = __float22bfloat162_rn(sums[j]);
        output[i] = own;
    }
}

static uint64_t instructions(void)
{
    gpusim_counters_t counters;
    auto read_counters = (decltype(&gpusim_read_counters))dlsym(RTLD_DEFAULT, "gpusim_read_counters");
    if (!CHECK(read_counters))
        exit(1);
    read_counters(&counters);
    return counters.thread_instructions;
}

static void throughput(void)
{
    uint4 *input = device_array<uint4>(VECTORS), *output = device_array<uint4>(VECTORS);
    uint4 *outboxes = device_array<uint4>(PEERS * VECTORS), *inboxes = device_array<uint4>(PEERS * VECTORS);
    OK(cudaMemset(inboxes, 0x3c, PEERS * VECTORS * sizeof(uint4)));
    preload(reduce);
    finish_kernels();
    double start = seconds(CLOCK_PROCESS_CPUTIME_ID), before = instructions();
    for (int i = 0; i < 40; i++)
        reduce<<<132, 256>>>(input, outboxes, inboxes, output);
    finish_kernels();
    printf("%.0f million thread-instructions per CPU-second\n",
           (instructions() - before) / (seconds(CLOCK_PROCESS_CPUTIME_ID) - start) / 1e6);
}

__global__ static void rally(volatile unsigned *ball, unsigned first, unsigned end)
{
    for (unsigned stroke = first; stroke < end; stroke += 2) {
        while (*ball != stroke)
            continue;
        *ball = stroke + 1;
    }
}

/* Forks, so it must come before any other use of CUDA. */
static void round_trip(void)
{
    const unsigned trips = 20000;
    int channel[2];
    CUmemFabricHandle fabric;
    CUmemGenericAllocationHandle handle;
    setenv("GPUSIM_FABRIC", "supported", true);
    OK(pipe(channel));
    pid_t child = fork();
    OK(cudaSetDevice(!child));
    if (child) {
        CUmemAllocationProp properties = allocation_on(0, CU_MEM_HANDLE_TYPE_FABRIC);
        OK(DRIVER(cuMemCreate)(&handle, GRANULE, &properties, 0));
        OK(DRIVER(cuMemExportToShareableHandle)(&fabric, handle, CU_MEM_HANDLE_TYPE_FABRIC, 0));
        CHECK(write(channel[1], &fabric, sizeof fabric) > 0);
    } else {
        close(channel[1]);
        CHECK(read(channel[0], &fabric, sizeof fabric) > 0);
        OK(DRIVER(cuMemImportFromShareableHandle)(&handle, &fabric, CU_MEM_HANDLE_TYPE_FABRIC));
    }
    unsigned *ball = map_alone(handle, GRANULE);
    OK(grant(ball, GRANULE, !child));
    if (child)
        OK(cudaMemset(ball, 0, sizeof *ball));
    double start = seconds();
    rally<<<1, 1>>>(ball, !child, 2 * trips);
    finish_kernels();
    if (!child)
        _exit(failures);
    printf("%.1f us for a flag's round trip between two processes\n", (seconds() - start) / trips * 1e6);
    waitpid(child, nullptr, 0);
}

int main(int argc, char **argv)
{
    return run_cases(argc, argv, {CASE(round_trip), CASE(throughput)});
}
