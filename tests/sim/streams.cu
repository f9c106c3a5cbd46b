/* Streams, events, copies, capture and graphs. */
#include "cases.cuh"

#include <unistd.h>

/* The digits of *trace tell the order in which kernels ran. */
__global__ static void append(unsigned *trace, unsigned digit)
{
    *trace = *trace * 10 + digit;
}

__global__ static void wait_for(const volatile unsigned *gate)
{
    while (!*gate)
        continue;
}

static cudaEvent_t new_event(void)
{
    cudaEvent_t event = nullptr;
    OK(cudaEventCreate(&event));
    return event;
}

static void events_order_streams(void)
{
    unsigned *gate = shared_array<unsigned>(2), *trace = gate + 1;
    cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
    cudaEvent_t start = new_event(), end = new_event();
    float milliseconds = 0;
    preload(append);
    OK(cudaEventRecord(start, first));
    wait_for<<<1, 1, 0, first>>>(gate);
    append<<<1, 1, 0, first>>>(trace, 2);
    OK(cudaEventRecord(end, first));
    append<<<1, 1, 0, third>>>(trace, 1);
    OK(cudaStreamSynchronize(third));
    OK(cudaStreamWaitEvent(second, end));
    append<<<1, 1, 0, second>>>(trace, 3);
    OK(cudaLaunchHostFunc(
        second, [](void *word) { *(unsigned *)word += 5000; }, trace));
    usleep(20000);
    CHECK_EQUAL(cudaStreamQuery(second), cudaErrorNotReady);
    CHECK_EQUAL(cudaEventQuery(end), cudaErrorNotReady);
    FAILS(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
    *(volatile unsigned *)gate = 1;
    OK(cudaStreamSynchronize(second));
    CHECK_EQUAL(*trace, 5123);
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    CHECK(milliseconds >= 19);
    OK(cudaEventDestroy(start));
    OK(cudaStreamDestroy(first));
}

static void legacy_stream_orders_blocking_streams(void)
{
    unsigned *gate = shared_array<unsigned>(2), *trace = gate + 1;
    cudaStream_t blocking = new_stream(cudaStreamDefault), independent = new_stream();
    preload(append);
    wait_for<<<1, 1, 0, blocking>>>(gate);
    append<<<1, 1>>>(trace, 2);
    append<<<1, 1, 0, cudaStreamPerThread>>>(trace, 3);
    append<<<1, 1, 0, independent>>>(trace, 1);
    OK(cudaStreamSynchronize(independent));
    *(volatile unsigned *)gate = 1;
    finish_kernels();
    CHECK_EQUAL(*trace, 123);
}

static void copies_and_pointers(void)
{
    unsigned char pattern[3000], back[3000], *on_device = nullptr, *pinned = shared_array<unsigned char>(3000);
    cudaStream_t stream = new_stream();
    for (unsigned i = 0; i < sizeof pattern; i++)
        pattern[i] = back[i] = scramble(i);
    OK(cudaMallocAsync(&on_device, 6000, stream));
    OK(cudaMemcpyAsync(on_device, back, 3000, cudaMemcpyHostToDevice, stream));
    memset(back, 0, sizeof back); /* pageable memory has been read by the time the call returns */
    OK(cudaMemsetAsync(on_device + 3000, 0x5a, 3000, stream));
    OK(cudaMemcpy2DAsync(on_device + 3001, 100, on_device + 7, 50, 33, 20, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemcpyAsync(pinned, on_device + 3000, 3000, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(on_device, stream));
    OK(cudaStreamSynchronize(stream));
    for (unsigned i = 1; i < 3000; i++)
        CHECK_EQUAL(pinned[i],
                    i <= 2000 && (i - 1) % 100 < 33 ? pattern[7 + (i - 1) / 100 * 50 + (i - 1) % 100] : 0x5a);

    unsigned *registered = (unsigned *)aligned_alloc(4096, 4096), *alias = nullptr, *plain = device_array<unsigned>(1);
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, registered));
    CHECK_EQUAL(attributes.type, cudaMemoryTypeUnregistered);
    OK(cudaHostRegister(registered, 4096, cudaHostRegisterMapped));
    FAILS(cudaHostRegister(registered, 4096, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaPointerGetAttributes(&attributes, registered + 5));
    CHECK_EQUAL(attributes.type, cudaMemoryTypeHost);
    OK(cudaPointerGetAttributes(&attributes, plain));
    CHECK(attributes.type == cudaMemoryTypeDevice && attributes.devicePointer == plain && !attributes.hostPointer);
    OK(cudaHostGetDevicePointer(&alias, registered, 0));
    *registered = 4;
    append<<<1, 1>>>(alias, 2);
    finish_kernels();
    CHECK_EQUAL(*registered, 42);
    OK(cudaHostUnregister(registered));
    free(registered);
    OK(cudaFree(plain));
    FAILS(cudaFree(plain), cudaErrorInvalidValue);
}

static void bad_launches_are_not_sticky(void)
{
    unsigned *trace = device_array<unsigned>(1);
    append<<<1, 1025>>>(trace, 1);
    CHECK(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess);
    append<<<0, 1>>>(trace, 2);
    CHECK(cudaGetLastError() != cudaSuccess);
    append<<<1, 1, 100 << 10>>>(trace, 3);
    CHECK_EQUAL(cudaGetLastError(), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(append, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
    append<<<1, 1, 64 << 10>>>(trace, 4);
    finish_kernels();
    CHECK_EQUAL(read_device(trace), 4);
    CHECK(strcmp(cudaGetErrorName(cudaErrorNotReady), "cudaErrorNotReady") == 0);
}

static void graphs_replay_forked_streams(void)
{
    unsigned *traces = device_array<unsigned>(2), *host = shared_array<unsigned>(3);
    cudaStream_t origin = new_stream(), side = new_stream();
    cudaEvent_t fork = new_event(), join = new_event();
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    size_t nodes = 0;
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(traces, host, sizeof(unsigned), cudaMemcpyDefault, origin));
    OK(cudaMemsetAsync(traces + 1, 0, sizeof(unsigned), origin));
    OK(cudaEventRecord(fork, origin));
    OK(cudaStreamWaitEvent(side, fork));
    OK(cudaStreamIsCapturing(side, &status));
    CHECK_EQUAL(status, cudaStreamCaptureStatusActive);
    append<<<1, 1, 0, side>>>(traces + 1, 7);
    append<<<1, 1, 0, origin>>>(traces, 1);
    OK(cudaEventRecord(join, side));
    OK(cudaStreamWaitEvent(origin, join));
    append<<<1, 1, 0, origin>>>(traces + 1, 8);
    OK(cudaMemcpyAsync(host + 1, traces, 2 * sizeof(unsigned), cudaMemcpyDefault, origin));
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CHECK_EQUAL(nodes, 6);
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphUpload(exec, side));
    finish_kernels();
    CHECK_EQUAL(host[2], 0);
    for (unsigned round = 1; round < 5; round++) {
        host[0] = round;
        OK(cudaGraphLaunch(exec, round & 1 ? side : origin));
        finish_kernels();
        CHECK_EQUAL(host[1], round * 10 + 1);
        CHECK_EQUAL(host[2], 78);
    }
    OK(cudaGraphExecDestroy(exec));
}

template <typename Misdeed> static void check_spoils_capture(unsigned flags, cudaError_t at_end, Misdeed misdeed)
{
    cudaStream_t stream = new_stream(flags);
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    misdeed(stream);
    FAILS(cudaStreamEndCapture(stream, &graph), at_end);
    OK(cudaStreamDestroy(stream));
}

static void capture_rules(void)
{
    static unsigned *trace = device_array<unsigned>(1);
    static cudaEvent_t event = new_event();
    static cudaStream_t other = new_stream();
    const cudaError_t spoilt = cudaErrorStreamCaptureInvalidated;
    FAILS(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
    check_spoils_capture(cudaStreamNonBlocking, spoilt, [](cudaStream_t stream) {
        FAILS(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
        FAILS(cudaMemsetAsync(trace, 0, 4, stream), cudaErrorStreamCaptureInvalidated);
    });
    check_spoils_capture(cudaStreamNonBlocking, spoilt, [](cudaStream_t) {
        void *memory;
        FAILS(cudaMalloc(&memory, 64 << 20), cudaErrorStreamCaptureUnsupported);
    });
    check_spoils_capture(cudaStreamDefault, spoilt, [](cudaStream_t) {
        FAILS(cudaMemsetAsync(trace, 0, 4, cudaStreamLegacy), cudaErrorStreamCaptureImplicit);
    });
    check_spoils_capture(cudaStreamNonBlocking, spoilt, [](cudaStream_t stream) {
        OK(cudaEventRecord(event, other));
        FAILS(cudaStreamWaitEvent(stream, event), cudaErrorStreamCaptureIsolation);
    });
    check_spoils_capture(cudaStreamNonBlocking, cudaErrorStreamCaptureUnjoined, [](cudaStream_t stream) {
        OK(cudaEventRecord(event, stream));
        OK(cudaStreamWaitEvent(other, event));
        append<<<1, 1, 0, other>>>(trace, 1);
    });
    check_spoils_capture(cudaStreamNonBlocking, cudaSuccess, [](cudaStream_t) {
        void *memory;
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        OK(cudaThreadExchangeStreamCaptureMode(&mode));
        OK(cudaMalloc(&memory, 64));
        OK(cudaThreadExchangeStreamCaptureMode(&mode));
    });
    CHECK_EQUAL(read_device(trace), 0);
}

__global__ static void append_when_allowed(unsigned *trace, unsigned digit)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
    __nanosleep(100000);
    *trace = *trace * 10 + digit;
}

static void dependent_launches_keep_their_order(void)
{
    unsigned *trace = device_array<unsigned>(1);
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = preload(append_when_allowed).ptxVersion >= 90;
    cudaLaunchConfig_t config = {1, 1, 0, new_stream(), &attribute, 1};
    for (unsigned digit = 1; digit <= 6; digit++)
        OK(cudaLaunchKernelEx(&config, append_when_allowed, trace, digit));
    finish_kernels();
    CHECK_EQUAL(read_device(trace), 123456);
}

/* Ends when the next kernel has begun, or after `max_naps`, and says which. */
__global__ static void await_successor(volatile unsigned *words, int max_naps)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (int i = 0; i < max_naps && !words[0]; i++)
        __nanosleep(1000000);
    words[1] = words[0];
}

__global__ static void announce_start(volatile unsigned *words)
{
    words[0] = 1;
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

static void some_events_keep_a_dependent_launch_early(void)
{
    enum { RECORD, RECORD_AND_WAIT, WAIT_FOR_ENDED, TIMED_RECORD, WAIT_FOR_EARLIER };
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = preload(await_successor).ptxVersion >= 90;
    preload(announce_start);
    const cudaStream_t stream = new_stream(), other = new_stream();
    cudaLaunchConfig_t config = {1, 1, 0, stream, &attribute, 1};
    for (int between = RECORD; between <= WAIT_FOR_EARLIER; between++) {
        const bool overlaps = between < TIMED_RECORD && attribute.val.programmaticStreamSerializationAllowed;
        unsigned *words;
        cudaEvent_t event;
        OK(cudaMallocHost(&words, 4 * sizeof *words));
        memset(words, 0, 4 * sizeof *words);
        OK(cudaEventCreateWithFlags(&event, between == TIMED_RECORD ? cudaEventDefault : cudaEventDisableTiming));
        OK(cudaEventRecord(event, other));
        OK(cudaEventSynchronize(event));
        await_successor<<<1, 1, 0, stream>>>(words + 2, 60000); /* holds the stream until all is enqueued */
        if (between == WAIT_FOR_EARLIER)
            OK(cudaEventRecord(event, stream));
        await_successor<<<1, 1, 0, stream>>>(words, overlaps ? 60000 : 50);
        if (between != WAIT_FOR_ENDED && between != WAIT_FOR_EARLIER)
            OK(cudaEventRecord(event, stream));
        if (between != RECORD && between != TIMED_RECORD)
            OK(cudaStreamWaitEvent(stream, event));
        OK(cudaLaunchKernelEx(&config, announce_start, words));
        __atomic_store_n(words + 2, 1, __ATOMIC_RELAXED);
        finish_kernels();
        CHECK_EQUAL(words[1], overlaps);
        OK(cudaEventDestroy(event));
        OK(cudaFreeHost(words));
    }
}

static void a_capture_forbids_asking_for_the_stream_id(void)
{
    unsigned long long id;
    cudaGraph_t graph;
    const cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK_EQUAL(cudaStreamGetId(stream, &id), cudaErrorStreamCaptureUnsupported);
    CHECK_EQUAL(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    cudaGetLastError();
}

int main(int argc, char **argv)
{
    return run_cases(argc, argv,
                     {CASE(events_order_streams), CASE(legacy_stream_orders_blocking_streams),
                      CASE(copies_and_pointers), CASE(bad_launches_are_not_sticky), CASE(graphs_replay_forked_streams),
                      CASE(capture_rules), CASE(dependent_launches_keep_their_order),
                      CASE(some_events_keep_a_dependent_launch_early),
                      CASE(a_capture_forbids_asking_for_the_stream_id)});
}
