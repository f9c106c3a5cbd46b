/* Every figure of the time model, for an H100 SXM on NVSwitch. They come from the sources named, and are never fitted
 * to a kernel. docs/simulator/time-model.md says how far each can be trusted.
 *
 * [HGX] is a measurement on 8 H100s: github.com/bojieli/OpenTallas, results/measured/h100_nvls_20261004. */
#ifndef GPUSIM_CONSTANTS_H
#define GPUSIM_CONSTANTS_H

enum {
    /* Nanoseconds. */
    CROSSING_NS = 800,       /* from a store to a peer's poll: 762 [HGX], 822 in arXiv 2504.09014 */
    L2_TRIP_NS = 300,        /* 306 in arXiv 2607.16100 */
    SYSTEM_FENCE_NS = 1500,  /* at least: a flag takes 2,262 with release and acquire, and 762 without [HGX] */
    GRAPH_NODE_NS = 1000,    /* 1,014 [HGX] */
    STREAM_LAUNCH_NS = 2670, /* 2,672 [HGX] */
    HOST_CROSSING_NS = 800,  /* no source: taken to be a link's */
    /* Two NICs, a switch and the cables. A put with a signal takes 8,350 one way in arXiv 2511.15076, and 8 of the
     * crossings above: the doorbell, 2 for the WQE, 2 for the payload and 3 for the atomic. This is the rest. */
    NETWORK_NS = 8350 - 8 * HOST_CROSSING_NS,

    NIC_REQUESTS_PER_US = 180, /* a ConnectX-6, in NVIDIA's 2022 blog post on NVSHMEM and GPUDirect Async */

    /* GB/s, in each direction. */
    LINK_GBPS = 370,    /* 18 links of 20.6: NCCL, src/graph/topo.h */
    SM_GBPS = 65,       /* NCCL's figure for an AllReduce, src/sym_kernels.cc */
    HOST_GBPS = 64,     /* PCIe 5 x16, nominal */
    NIC_GBPS = 50,      /* a ConnectX-7 at 400 Gb/s, nominal */
    MEMORY_GBPS = 3350, /* HBM3, nominal; only for copies within a GPU */

    /* Cycles of CLOCK_KHZ. */
    SCHEDULERS_PER_SM = 4, /* each issues an instruction a cycle: CUDA C++ Programming Guide, Multiprocessor Level */
    ARITHMETIC_CYCLES = 4, /* until a result can be used: the same */
    SLOW_ARITHMETIC_SLOTS = 8, /* 16 results a cycle on an SM: that guide, Arithmetic Instructions */
    SHARED_MEMORY_CYCLES = 29, /* arXiv 2402.13499, table IV */
};

#endif
