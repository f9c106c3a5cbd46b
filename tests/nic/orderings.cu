/* Kernels on two GPUs that talk through the NIC, for the checker. Those named bad_ leave out one thing each. */
#include "ring.cuh"

#include <pthread.h>

enum flaw {
    NO_FLAW,
    ORDERED_WRITE_AS_FLAG,
    RINGS_FIRST,
    NARROW_FENCES,
    UNFENCED_RECORD,
    UNFENCED_PAYLOAD,
    WRITE_AS_FLAG,
    NO_ACQUIRE,
    EARLY_REUSE,
    NO_ACKNOWLEDGEMENT,
    NO_DUMP,
    RIVAL_ATOMIC,
};

enum { ROUNDS = 40, THREADS = 64, FLAG = 1000, ACKNOWLEDGEMENT = 1001, ECHO = 2000 };

__device__ static void await_word(const uint64_t *word, uint64_t least, bool acquires = true)
{
    while (*(const volatile uint64_t *)word < least)
        continue;
    if (acquires)
        ring::fence();
}

__device__ static buffer word_of(buffer whole, int word)
{
    return {whole.words + word, whole.lkey, whole.rkey};
}

__device__ static bool writes_flag(flaw flawed)
{
    return flawed == WRITE_AS_FLAG || flawed == ORDERED_WRITE_AS_FLAG;
}

/* Without a doorbell, a host thread rings. */
__device__ static void submit(const ring &queue, uint32_t end, flaw flawed)
{
    flawed == NARROW_FENCES ? __threadfence() : ring::fence();
    if (flawed == RINGS_FIRST)
        queue.knock(end);
    queue.set_record(end);
    if (flawed != UNFENCED_RECORD)
        flawed == NARROW_FENCES ? __threadfence() : ring::fence();
    if (queue.doorbell)
        queue.knock(end);
}

__global__ static void send(ring queue, card own, card peer, flaw flawed)
{
    for (uint32_t round = 0; round < ROUNDS; round++) {
        own.gpu.words[threadIdx.x] = round * THREADS + threadIdx.x + 1; // line: payload
        if (flawed != UNFENCED_PAYLOAD)
            __syncthreads();
        if (threadIdx.x == 0) {
            const uint32_t index = 2 * round;
            const buffer flag = word_of(peer.gpu, FLAG);
            const uint8_t flags = flawed == WRITE_AS_FLAG ? +SIGNALLED : +ORDERED;
            queue.store(index, queue.transfer(index, MLX5_OPCODE_RDMA_WRITE, own.gpu, peer.gpu, 8 * THREADS));
            queue.store(index + 1, writes_flag(flawed)
                                       ? queue.transfer(index + 1, MLX5_OPCODE_RDMA_WRITE, own.gpu, flag, 8, flags)
                                       : queue.add(index + 1, own.host, flag, 1));
            submit(queue, index + 2, flawed);
            if (flawed != EARLY_REUSE || round == ROUNDS - 1)
                queue.await(index + 1);
            if (flawed != NO_ACKNOWLEDGEMENT && flawed != EARLY_REUSE)
                await_word(own.gpu.words + ACKNOWLEDGEMENT, round + 1);
        }
        __syncthreads();
    }
}

__global__ static void receive(ring queue, card own, card peer, flaw flawed, uint32_t *wrong)
{
    for (uint32_t round = 0; round < ROUNDS; round++) {
        if (threadIdx.x == 0)
            await_word(own.gpu.words + FLAG, writes_flag(flawed) ? round * THREADS + 1 : round + 1,
                       flawed != NO_ACQUIRE);
        __syncthreads();
        if (own.gpu.words[threadIdx.x] != round * THREADS + threadIdx.x + 1) // line: reader
            atomicAdd(wrong, 1);
        if (flawed == RIVAL_ATOMIC && threadIdx.x == 0)
            atomicAdd_system((unsigned long long *)peer.gpu.words + ACKNOWLEDGEMENT, 0);
        __syncthreads();
        if (threadIdx.x == 0) {
            queue.store(round, queue.add(round, own.host, word_of(peer.gpu, ACKNOWLEDGEMENT), 1));
            submit(queue, round + 1, NO_FLAW);
            if (flawed == RIVAL_ATOMIC)
                atomicAdd_system((unsigned long long *)peer.gpu.words + ACKNOWLEDGEMENT, 0);
            queue.await(round);
        }
    }
}

struct ringer {
    ring queues[2];
    bool is_over;
};

static void *forward_doorbells(void *argument)
{
    ringer *state = (ringer *)argument;
    for (uint32_t rung[2] = {0, 0}; !__atomic_load_n(&state->is_over, __ATOMIC_RELAXED); usleep(50)) {
        for (int i = 0; i < 2; i++) {
            const uint32_t end = big(__atomic_load_n(&state->queues[i].record[MLX5_SND_DBR], __ATOMIC_ACQUIRE));
            if (end != rung[i])
                state->queues[i].knock(rung[i] = end);
        }
    }
    return nullptr;
}

static void converse(flaw flawed, bool is_rung_by_host = false)
{
    connection link(PROGRAM, 128);
    mapped_ring out(link.near.qp), back(link.far.qp);
    ringer state = {{out, back}, false};
    ring queues[] = {out, back};
    pthread_t thread;
    if (is_rung_by_host) {
        queues[0].doorbell = queues[1].doorbell = nullptr;
        OK(pthread_create(&thread, nullptr, forward_doorbells, &state));
    }
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    uint32_t *wrong = device_array<uint32_t>(1);
    receive<<<1, THREADS>>>(queues[1], link.far, link.near, flawed, wrong);
    OK(cudaSetDevice(0));
    send<<<1, THREADS>>>(queues[0], link.near, link.far, flawed);
    finish_kernels();
    OK(cudaSetDevice(1));
    finish_kernels();
    OK(cudaDeviceDisablePeerAccess(0));
    CHECK_EQUAL(read_device(wrong), 0);
    __atomic_store_n(&state.is_over, true, __ATOMIC_RELAXED);
    if (is_rung_by_host)
        OK(pthread_join(thread, nullptr));
}

__global__ static void echo(ring queue, card own, card peer, flaw flawed, uint32_t *wrong)
{
    const buffer back = word_of(own.gpu, ECHO);
    for (uint32_t round = 0, index = 0; round < ROUNDS; round++, index += 3) {
        own.gpu.words[0] = round + 1;
        queue.store(index, queue.transfer(index, MLX5_OPCODE_RDMA_WRITE, own.gpu, peer.gpu, 8));
        queue.submit(index + 1);
        queue.await(index);
        queue.store(index + 1, queue.transfer(index + 1, MLX5_OPCODE_RDMA_READ, back, peer.gpu, 8));
        queue.store(index + 2, flawed == NO_DUMP ? queue.request(index + 2, MLX5_OPCODE_NOP, 1, FENCED)
                                                 : queue.dump(index + 2, back, FENCED));
        queue.submit(index + 3);
        queue.await(index + 2);
        *wrong += back.words[0] != round + 1;
    }
}

static void get_back(flaw flawed)
{
    connection link(PROGRAM, 16);
    mapped_ring queue(link.near.qp);
    uint32_t *wrong = device_array<uint32_t>(1);
    echo<<<1, 1>>>(queue, link.near, link.far, flawed, wrong);
    finish_kernels();
    CHECK_EQUAL(read_device(wrong), 0);
}

/* The request and its record are released in full, and the source only at GPU scope. */
__global__ static void send_narrowly(ring queue, buffer source, buffer target)
{
    queue.store(0, queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, source, target, 8));
    queue.set_record(1);
    ring::fence();
    source.words[0] = 1; // line: source
    __threadfence();
    queue.knock(1);
    queue.await(0);
}

enum source_place { OWN_GPU, HOST, OTHER_GPU };

static void send_from(source_place place)
{
    connection link(PROGRAM, 16);
    mapped_ring queue(link.near.qp);
    ibv_mr *mr = must_have(ibv_reg_mr(link.near.pd, link.far.gpu.words, 8, ALL_ACCESS));
    const buffer sources[] = {link.near.gpu, link.near.host, {link.far.gpu.words, mr->lkey, 0}};
    OK(cudaDeviceEnablePeerAccess(1, 0));
    send_narrowly<<<1, 1>>>(queue, sources[place], link.far.host);
    finish_kernels();
    OK(cudaDeviceDisablePeerAccess(1));
    CHECK_EQUAL(link.far.host.words[0], 1);
    OK(ibv_dereg_mr(mr));
}

/* A PE need not use the NIC beside its GPU. */
static void send_through_other_nic()
{
    connection link(PROGRAM, 16);
    mapped_ring queue(link.far.qp);
    ibv_mr *mr = must_have(ibv_reg_mr(link.far.pd, link.near.gpu.words, 8, ALL_ACCESS));
    send_narrowly<<<1, 1>>>(queue, {link.near.gpu.words, mr->lkey, 0}, link.near.host);
    finish_kernels();
    CHECK_EQUAL(link.near.host.words[0], 1);
    OK(ibv_dereg_mr(mr));
}

__global__ static void await_one_request(ring queue, bool rings)
{
    queue.store(0, queue.request(0, MLX5_OPCODE_NOP, 1));
    if (rings)
        queue.submit(1);
    queue.await(0);
}

static void wait_for_nic(bool rings)
{
    connection link(PROGRAM);
    mapped_ring queue(link.near.qp);
    setting delay("GPUSIM_NIC_DELAY_MS", "2500");
    char *spare = device_array<char>(1);
    await_one_request<<<1, 1>>>(queue, rings);
    OK(cudaFree(spare)); /* waits for the kernel, which makes a stall of it */
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"good_put_with_signal", [] { converse(NO_FLAW); }},
        {"good_put_rung_by_host", [] { converse(NO_FLAW, true); }},
        {"good_get", [] { get_back(NO_FLAW); }},
        {"good_ordered_write_as_flag", [] { converse(ORDERED_WRITE_AS_FLAG); }},
        {"good_doorbell_before_record", [] { converse(RINGS_FIRST); }},
        {"good_narrow_source", [] { send_from(OWN_GPU); }},
        {"good_narrow_source_through_other_nic", send_through_other_nic},
        {"bad_narrow_source_on_host", [] { send_from(HOST); }},
        {"bad_narrow_source_on_other_gpu", [] { send_from(OTHER_GPU); }},
        {"bad_narrow_fences", [] { converse(NARROW_FENCES); }},
        {"bad_narrow_fences_rung_by_host", [] { converse(NARROW_FENCES, true); }},
        {"bad_unfenced_record", [] { converse(UNFENCED_RECORD); }},
        {"bad_unfenced_payload", [] { converse(UNFENCED_PAYLOAD); }},
        {"bad_write_as_flag", [] { converse(WRITE_AS_FLAG); }},
        {"bad_no_acquire", [] { converse(NO_ACQUIRE); }},
        {"bad_early_reuse", [] { converse(EARLY_REUSE); }},
        {"bad_no_acknowledgement", [] { converse(NO_ACKNOWLEDGEMENT); }},
        {"bad_rival_atomic", [] { converse(RIVAL_ATOMIC); }},
        {"bad_get_without_dump", [] { get_back(NO_DUMP); }},
        {"slow_nic", [] { wait_for_nic(true); }},
        {"forgotten_doorbell", [] { wait_for_nic(false); }},
    };
    return run_cases(argc, argv, cases);
}
