/* Rings that the program writes itself: formats, doorbells, and what is refused. */
#include "ring.cuh"

/* From rdma-core 44's own posting code, starting at index 0xfffe. QQQQQQ stands for the QP's number; R and L for the
 * remote and the local address and key. */
static const char *const golden[] = {
    "00fffe08 QQQQQQ03 00000008 00000000 R 00001000 L",
    "00ffff10 QQQQQQ03 00000008 00000000 R 00001000 L",
    "00000012 QQQQQQ04 00000008 00000000 R 00000000 00000005 00000000 00000000 00000008 L",
    "00000111 QQQQQQ04 00000008 00000000 R 00000000 00000009 00000000 00000005 00000008 L",
    "00000208 QQQQQQ03 00000008 00000000 R 80000008 01020304 05060708",
    "00000308 QQQQQQ04 00000008 00000000 R 8000001c 01020304 05060708 090a0b0c 0d0e0f10 11121314 15161718 191a1b1c",
    "00000408 QQQQQQ02 00000088 00000000 R",
};

static wqe parse(const char *text, uint32_t qpn, buffer local, buffer remote)
{
    wqe block{};
    for (int word = 0; *text; text += strcspn(text, " "), text += *text == ' ') {
        if (*text == 'R') {
            block.set_wide(word, (uintptr_t)remote.words);
            block.words[word + 2] = remote.rkey;
            word += 4;
        } else if (*text == 'L') {
            block.set_buffer(word - 1, local, block.words[word - 1]);
            word += 3;
        } else {
            block.words[word++] = *text == 'Q' ? qpn << 8 | strtoul(text + 6, nullptr, 16) : strtoul(text, nullptr, 16);
        }
    }
    return block;
}

static void golden_requests_work()
{
    connection link(PROGRAM, 1024);
    const ring queue = ring_of(link.near.qp);
    uint64_t *local = link.near.host.words, *remote = link.far.host.words;
    uint32_t index = 0;
    while (index < 0xfffe) {
        do
            queue.store(index, queue.request(index, MLX5_OPCODE_NOP, 1));
        while (++index % queue.depth && index < 0xfffe);
        queue.submit(index);
        OK(queue.await(index - 1));
    }
    const auto run = [&](int row) {
        queue.store(index, parse(golden[row], queue.qpn, link.near.host, link.far.host));
        queue.set_record(index + 1);
        __atomic_store_n(queue.doorbell, *(uint64_t *)&queue.blocks[index % queue.depth], __ATOMIC_RELEASE);
        OK(queue.await(index++));
    };
    local[511] = 3, local[512] = 4;
    run(0);
    CHECK(remote[511] == 3 && remote[512] == 0);
    const uint32_t *cqe = (const uint32_t *)&queue.cqes[0xfffe % queue.depth];
    CHECK(big(cqe[14]) == (0x08000000 | queue.qpn) && big(cqe[15]) == 0xfffe0001);
    remote[510] = 6;
    run(1);
    CHECK_EQUAL(local[510], 6);
    run(2);
    CHECK(local[0] == 0 && remote[0] == 5);
    run(3);
    CHECK(local[0] == 5 && remote[0] == 9);
    run(4);
    CHECK(remote[0] == 0x0807060504030201 && remote[1] == 0);
    run(5);
    run(6);
    CHECK(remote[2] == 0x1817161514131211 && remote[3] == 0x1c1b1a19);
}

static void a_kernel_keeps_a_ring_full()
{
    connection link(PROGRAM, 16);
    mapped_ring queue(link.near.qp);
    uint32_t *errors = shared_array<uint32_t>(1);
    const uint64_t count = 70000, doorbells = counters_of(0).doorbells;
    add_many<<<1, 1>>>(queue, link.near.host, link.far.gpu, count, errors);
    finish_kernels();
    CHECK(*errors == 0 && read_device(link.far.gpu.words) == count * (count + 1) / 2);
    CHECK_EQUAL(counters_of(0).doorbells - doorbells, count);
}

__global__ static void get_often(ring queue, buffer local, buffer remote, uint8_t dump_flags, uint32_t *stale)
{
    for (uint32_t i = 0; i < 100; i++) {
        remote.words[0] = i + 1;
        queue.store(2 * i, queue.transfer(2 * i, MLX5_OPCODE_RDMA_READ, local, remote, 8));
        queue.store(2 * i + 1, queue.dump(2 * i + 1, local, dump_flags));
        queue.submit(2 * i + 2);
        queue.await(2 * i + 1);
        *stale += *(volatile uint64_t *)local.words != i + 1;
    }
}

static void only_a_fenced_dump_lands_a_read()
{
    for (uint8_t flags : {+SIGNALLED, +FENCED, +ONLY_FENCED, +ORDERED}) {
        connection link(PROGRAM);
        mapped_ring queue(link.near.qp);
        uint32_t *stale = shared_array<uint32_t>(1);
        get_often<<<1, 1>>>(queue, link.near.gpu, link.far.host, flags, stale);
        finish_kernels();
        CHECK_EQUAL(*stale == 0, flags != SIGNALLED);
    }
}

static void only_what_was_rung_is_done()
{
    connection link(PROGRAM);
    const ring queue = ring_of(link.near.qp);
    for (uint32_t i = 0; i < 2; i++)
        queue.store(i, queue.add(i, link.near.host, link.far.host, 1));
    queue.set_record(2);
    queue.knock(1);
    OK(queue.await(0));
    usleep(30000);
    CHECK(!queue.is_complete(1) && link.far.host.words[0] == 1);
}

static void a_shared_register_loses_no_doorbell()
{
    endpoint end(0, PROGRAM);
    ibv_qp *qps[4];
    ring queues[COUNT_OF(qps)];
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        ibv_qp_init_attr_ex plan =
            qp_plan(end.parent, must_have(create_direct_cq(end.parent, 16, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)), 16);
        qps[i] = must_have(mlx5dv_create_qp(end.context, &plan, nullptr));
        card self = end;
        self.qpn = qps[i]->qp_num;
        connect(qps[i], path_to(self));
        queues[i] = ring_of(qps[i]);
        CHECK(queues[i].doorbell == queues[0].doorbell);
    }
    for (uint32_t index = 0; index < 200; index++) {
        for (const ring &queue : queues) {
            queue.store(index, queue.add(index, end.host + 1, end.host, 1));
            queue.submit(index + 1);
        }
        for (const ring &queue : queues)
            OK(queue.await(index));
    }
    CHECK_EQUAL(end.host.words[0], 200 * COUNT_OF(qps));
    for (ibv_qp *qp : qps) {
        ibv_cq *cq = qp->send_cq;
        OK(ibv_destroy_qp(qp));
        OK(ibv_destroy_cq(cq));
    }
}

static wqe masked(const ring &queue, uint32_t index, uint8_t opcode, const connection &link, int at,
                  const uint32_t (&operands)[4])
{
    wqe block = queue.add(index, link.near.host, link.far.host, 0);
    block.words[0] = 0x08000000 | index << 8 | opcode;
    block.set_wide(4, (uintptr_t)link.far.host.words + at);
    memcpy(&block.words[8], operands, sizeof operands);
    block.set_buffer(12, link.near.host, 4);
    return block;
}

static void masked_atomics_change_four_bytes()
{
    const struct {
        uint8_t opcode;
        uint32_t operands[4], after;
    } rows[] = {
        {OPCODE_MASKED_FA, {0x20000109}, 0x10203141},                                     /* a carry out is lost */
        {OPCODE_MASKED_FA, {0x00ffffff, 0x00008080}, 0x111f3040},                         /* three fields */
        {OPCODE_MASKED_FA, {0x01ff0040, 0xffffffff}, 0x10e03000},                         /* exclusive or */
        {OPCODE_MASKED_CS, {0xaabbccdd, 0x10e03001, 0xffffffff, 0xffffffff}, 0x10e03000}, /* unequal */
        {OPCODE_MASKED_CS, {0xaabbccdd, 0x10e03001, 0xff0000ff, 0xffffff00}, 0xaae030dd},
    };
    for (int half = 0; half < 2; half++) {
        connection link(PROGRAM);
        const ring queue = ring_of(link.near.qp);
        uint32_t *result = (uint32_t *)link.near.host.words, *remote = (uint32_t *)link.far.host.words, index = 0;
        remote[half] = 0xf0203038;
        remote[!half] = result[1] = 0x5a5a5a5a;
        for (const auto &row : rows) {
            const uint32_t before = remote[half];
            queue.store(index, masked(queue, index, row.opcode, link, 4 * half, row.operands));
            queue.submit(index + 1);
            OK(queue.await(index++));
            CHECK_EQUAL(remote[half], row.after);
            CHECK(big(result[0]) == before && remote[!half] == 0x5a5a5a5a && result[1] == 0x5a5a5a5a);
        }
    }
}

/* Bits to flip in a good request, and how the NIC must then refuse it. */
struct flaw {
    int word;
    uint32_t flipped;
    uint8_t syndrome;
    const char *text;
};

static void check_refused(const ring &queue, wqe block, const flaw &row)
{
    block.words[row.word] ^= row.flipped;
    must_say said(row.text);
    queue.store(0, block);
    queue.submit(1);
    CHECK_EQUAL(queue.await(0), row.syndrome);
}

static void a_malformed_masked_atomic_fails()
{
    const flaw rows[] = {
        {0, 0x08000000, 2, "opmod is 0x00"},         {0, 0x01000000, 2, "opmod is 0x09"},
        {1, 0x00000007, 2, "ds of 3 does not suit"}, {5, 0x00000002, 0x12, "not aligned to 4 bytes"},
        {12, 0x0000000c, 1, "has 4 bytes, not 8"},
    };
    for (const auto &row : rows) {
        connection link(PROGRAM);
        const ring queue = ring_of(link.near.qp);
        check_refused(queue, masked(queue, 0, OPCODE_MASKED_FA, link, 0, {1}), row);
        CHECK_EQUAL(link.far.host.words[0], 0);
    }
}

static void a_malformed_request_fails()
{
    const flaw rows[] = {
        {0, 0x00000100, 2, "has index 1"},
        {0, 0x01000000, 2, "opmod is 0x01"},
        {0, 0x00000077, 2, "opcode is unknown"},
        {0, 0x0000001a, 2, "ds of 3 does not suit"},
        {1, 0x00000100, 2, "names QP"},
        {1, 0x00000003, 2, "its ds is 0"},
        {1, 0x0000000f, 2, "reaches past the doorbell"},
        {2, 0x00010000, 2, "not all zero"},
        {2, 0x000000a0, 2, "flags 0xa8"},
        {7, 0x00000001, 2, "remote address segment"},
        {8, 0x00000008, 1, "0 means 2 GiB"},
        {8, 0x80000018, 2, "does not match 16 inline bytes"},
        {9, 0x00000002, 4, "no region has lkey"},
        {6, 0x00000002, 0x13, "no region has rkey"},
    };
    for (const auto &row : rows) {
        connection link(PROGRAM);
        const ring queue = ring_of(link.near.qp);
        check_refused(queue, queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, link.near.gpu, link.far.gpu, 8), row);
        queue.store(1, queue.transfer(1, MLX5_OPCODE_RDMA_READ, link.near.gpu, link.far.gpu, 8, 0));
        queue.submit(2);
        CHECK_EQUAL(queue.await(1), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
        const uint32_t *cqe = (const uint32_t *)&queue.cqes[1];
        CHECK(big(cqe[14]) == (0x10000000 | queue.qpn) && big(cqe[15]) == 0x000100d0);
    }
}

static void a_request_must_last_until_its_completion()
{
    endpoint self(0, PROGRAM);
    connect(self.qp, path_to(self));
    const ring queue = ring_of(self.qp);
    ibv_mr *mr = must_have(ibv_reg_mr(self.pd, queue.blocks, sizeof(wqe), ALL_ACCESS));
    must_say said("was overwritten before its completion");
    queue.store(0, queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, self.host, {(uint64_t *)queue.blocks, 0, mr->rkey}, 8));
    queue.submit(1);
    queue.await(0);
    OK(ibv_dereg_mr(mr));
}

__global__ static void ring_nops(ring queue, uint32_t record, uint32_t first_end, uint32_t second_end)
{
    for (uint32_t i = 0; i < queue.depth; i++)
        queue.store(i, queue.request(i, MLX5_OPCODE_NOP, 1));
    queue.set_record(record);
    queue.fence();
    queue.knock(first_end);
    queue.knock(second_end);
}

static void a_wrong_doorbell_is_a_fault()
{
    const struct {
        uint32_t record, first_end, second_end, other_qp;
        const char *text;
    } rows[] = {
        {3, 3, 2, 0, "goes back from index 3 to 2"},
        {17, 0, 17, 0, "overruns the ring of 16 blocks"},
        {1, 1, 1, 1, "which does not use that register"},
        {2, 1, 2, 0, ""},
    };
    for (const auto &row : rows) {
        connection link(PROGRAM, 16);
        mapped_ring queue(link.near.qp);
        queue.qpn = row.other_qp ? link.far.qpn : queue.qpn;
        must_say said(row.text);
        ring_nops<<<1, 1>>>(queue, row.record, row.first_end, row.second_end);
        finish_kernels();
    }
    endpoint unconnected(0, PROGRAM);
    mapped_ring queue(unconnected.qp);
    must_say said("before the QP was ready to send");
    ring_nops<<<1, 1>>>(queue, 1, 1, 1);
    finish_kernels();
}

static void a_doorbell_ahead_of_its_record_needs_another()
{
    for (bool rings_again : {false, true}) {
        must_say said(rings_again ? "" : "at index 2, was ahead of the doorbell record");
        connection link(PROGRAM, 16);
        mapped_ring queue(link.near.qp);
        ring_nops<<<1, 1>>>(queue, 1, 1, 2);
        finish_kernels();
        OK(queue.await(1));
        queue.set_record(2);
        if (rings_again)
            queue.knock(2);
    }
}

__global__ static void ring_from_each_lane(ring queue, bool is_mmio)
{
    queue.store(threadIdx.x, queue.request(threadIdx.x, MLX5_OPCODE_NOP, 1));
    queue.set_record(blockDim.x);
    __syncwarp();
    queue.fence();
    if (is_mmio)
        queue.knock(blockDim.x);
    else
        *(volatile uint64_t *)queue.doorbell = queue.doorbell_value(blockDim.x);
}

static void only_mmio_keeps_the_doorbells_of_lanes_apart()
{
    for (bool is_mmio : {false, true}) {
        connection link(PROGRAM, 16);
        mapped_ring queue(link.near.qp);
        const uint64_t before = counters_of(0).doorbells;
        ring_from_each_lane<<<1, 4>>>(queue, is_mmio);
        finish_kernels();
        OK(queue.await(3));
        CHECK_EQUAL(counters_of(0).doorbells - before, is_mmio ? 4 : 1);
    }
}

/* Of two writes to one word, the second stays unless it has passed the first. */
static void only_strong_ordering_keeps_a_write_behind_writes()
{
    for (uint8_t flags : {+FENCED, +ONLY_FENCED, +ORDERED}) {
        connection link(PROGRAM);
        const ring queue = ring_of(link.near.qp);
        const buffer local = link.near.host, remote = link.far.host;
        local.words[0] = 1, local.words[1] = 2;
        int passed = 0;
        for (uint32_t index = 0; index < 128; index += 2) {
            queue.store(index, queue.transfer(index, MLX5_OPCODE_RDMA_WRITE, local, remote, 8));
            queue.store(index + 1, queue.transfer(index + 1, MLX5_OPCODE_RDMA_WRITE, local + 1, remote, 8, flags));
            queue.submit(index + 2);
            OK(queue.await(index + 1));
            passed += remote.words[0] != 2;
        }
        CHECK_EQUAL(passed == 0, flags == ORDERED);
    }
}

static void a_write_can_complete_before_it_lands()
{
    setting late("GPUSIM_NIC_LANDING_MS", "100000");
    connection link(PROGRAM);
    const ring queue = ring_of(link.near.qp);
    link.near.host.words[0] = 7;
    queue.store(0, queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, link.near.host, link.far.gpu, 8));
    queue.submit(1);
    OK(queue.await(0));
    CHECK_EQUAL(read_device(link.far.gpu.words), 0);
    queue.store(1, queue.add(1, link.near.host + 1, link.far.gpu + 1, 0));
    queue.submit(2);
    OK(queue.await(1));
    CHECK_EQUAL(read_device(link.far.gpu.words), 7);
}

static void the_mapping_can_be_refused_or_useless()
{
    connection link(PROGRAM);
    uint64_t *doorbell = ring_of(link.near.qp).doorbell;
    FAILS(cudaHostRegister(doorbell, 8, cudaHostRegisterMapped), cudaErrorInvalidValue);
    {
        setting refused("GPUSIM_NIC_DOORBELL", "refused");
        FAILS(cudaHostRegister(doorbell, 8, cudaHostRegisterIoMemory), 800);
    }
    setting lost("GPUSIM_NIC_DOORBELL", "lost");
    mapped_ring queue(link.near.qp);
    ring_nops<<<1, 1>>>(queue, 1, 1, 1);
    finish_kernels();
    usleep(30000);
    CHECK(!queue.is_complete(0));
    queue.knock(1);
    OK(queue.await(0));
}

static void a_cq_that_is_not_consumed_overruns()
{
    endpoint end(0, PROGRAM);
    ibv_cq *cq = must_have(create_direct_cq(end.parent, 4, 0));
    ibv_qp_init_attr_ex plan = qp_plan(end.parent, cq, 16);
    ibv_qp *qp = must_have(mlx5dv_create_qp(end.context, &plan, nullptr));
    connect(qp, path_to(end));
    const ring queue = ring_of(qp);
    {
        must_say said("overruns its 4 entries");
        for (uint32_t i = 0; i < 5; i++)
            queue.store(i, queue.request(i, MLX5_OPCODE_NOP, 1));
        queue.submit(5);
        OK(queue.await(3));
        usleep(200000);
    }
    OK(ibv_destroy_qp(qp));
    OK(ibv_destroy_cq(cq));
}

static void an_idle_nic_sleeps()
{
    connection link(PROGRAM);
    const ring queue = ring_of(link.near.qp);
    queue.store(0, queue.request(0, MLX5_OPCODE_NOP, 1));
    queue.submit(1);
    OK(queue.await(0));
    const double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    usleep(1000000);
    CHECK(seconds(CLOCK_PROCESS_CPUTIME_ID) - before < 0.05);
}

__global__ static void read_doorbell(ring queue, uint64_t *value)
{
    *value = *(volatile uint64_t *)queue.doorbell;
}

/* This spoils the process, so it comes last. */
static void a_doorbell_page_is_not_memory()
{
    endpoint end(0, PROGRAM);
    mapped_ring queue(end.qp);
    must_say said("takes only strong stores of one 64-bit value");
    read_doorbell<<<1, 1>>>(queue, end.gpu.words);
    CHECK_EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(golden_requests_work),
        CASE(a_kernel_keeps_a_ring_full),
        CASE(only_a_fenced_dump_lands_a_read),
        CASE(only_what_was_rung_is_done),
        CASE(a_shared_register_loses_no_doorbell),
        CASE(masked_atomics_change_four_bytes),
        CASE(a_malformed_masked_atomic_fails),
        CASE(a_malformed_request_fails),
        CASE(a_request_must_last_until_its_completion),
        CASE(a_wrong_doorbell_is_a_fault),
        CASE(a_doorbell_ahead_of_its_record_needs_another),
        CASE(only_mmio_keeps_the_doorbells_of_lanes_apart),
        CASE(only_strong_ordering_keeps_a_write_behind_writes),
        CASE(a_write_can_complete_before_it_lands),
        CASE(the_mapping_can_be_refused_or_useless),
        CASE(a_cq_that_is_not_consumed_overruns),
        CASE(an_idle_nic_sleeps),
        CASE(a_doorbell_page_is_not_memory),
    };
    return run_cases(argc, argv, cases);
}
