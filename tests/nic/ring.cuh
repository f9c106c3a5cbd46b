/* A send ring that a kernel or a host thread drives itself, one request of one block at a time. */
#ifndef TESTS_NIC_RING_CUH
#define TESTS_NIC_RING_CUH
#include "endpoint.cuh"

#define ANYWHERE __host__ __device__ static inline

enum : uint8_t { OPCODE_MASKED_CS = 0x14, OPCODE_MASKED_FA = 0x15, OPCODE_DUMP = 0x23 };
enum : uint8_t { SIGNALLED = MLX5_WQE_CTRL_CQ_UPDATE, FENCED = SIGNALLED | MLX5_WQE_CTRL_FENCE };
enum : uint8_t { ONLY_FENCED = SIGNALLED | 0x40, ORDERED = SIGNALLED | 0x60 };

ANYWHERE uint32_t big(uint32_t value)
{
    return value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24;
}

/* Its words are in the host's order until it is stored. */
struct wqe {
    uint32_t words[16];

    __host__ __device__ void set_wide(int word, uint64_t value)
    {
        words[word] = value >> 32;
        words[word + 1] = (uint32_t)value;
    }
    __host__ __device__ void set_buffer(int word, buffer local, uint32_t size)
    {
        words[word] = size;
        words[word + 1] = local.lkey;
        set_wide(word + 2, (uintptr_t)local.words);
    }
};

struct ring {
    wqe *blocks;
    uint32_t *record;
    uint64_t *doorbell;
    mlx5_cqe64 *cqes;
    uint32_t depth, qpn;

    __host__ __device__ wqe request(uint32_t index, uint8_t opcode, uint32_t units, uint8_t flags = SIGNALLED) const
    {
        return {{(index & 0xffff) << 8 | opcode, qpn << 8 | units, flags}};
    }
    __host__ __device__ wqe transfer(uint32_t index, uint8_t opcode, buffer local, buffer remote, uint32_t size,
                                     uint8_t flags = SIGNALLED) const
    {
        wqe block = request(index, opcode, 3, flags);
        block.set_wide(4, (uintptr_t)remote.words);
        block.words[6] = remote.rkey;
        block.set_buffer(8, local, size);
        return block;
    }
    __host__ __device__ wqe add(uint32_t index, buffer result, buffer remote, uint64_t addend) const
    {
        wqe block = transfer(index, MLX5_OPCODE_ATOMIC_FA, {}, remote, 0);
        block.words[1]++;
        block.set_wide(8, addend);
        block.set_buffer(12, result, 8);
        return block;
    }
    __host__ __device__ wqe dump(uint32_t index, buffer local, uint8_t flags) const
    {
        wqe block = request(index, OPCODE_DUMP, 2, flags);
        block.set_buffer(4, local, 1);
        return block;
    }
    __host__ __device__ void store(uint32_t index, const wqe &block) const
    {
        for (int i = 0; i < 16; i++)
            blocks[index % depth].words[i] = big(block.words[i]); // line: wqe
    }
    __host__ __device__ void set_record(uint32_t end) const
    {
        *(volatile uint32_t *)&record[MLX5_SND_DBR] = big(end & 0xffff); // line: record
    }
    __host__ __device__ uint64_t doorbell_value(uint32_t end) const
    {
        return (uint64_t)big(qpn << 8) << 32 | big((end & 0xffff) << 8);
    }
    __host__ __device__ void knock(uint32_t end) const
    {
        const uint64_t value = doorbell_value(end);
#ifdef __CUDA_ARCH__
        asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
#else
        __atomic_store_n(doorbell, value, __ATOMIC_RELEASE);
#endif
    }
    __host__ __device__ static void fence()
    {
#ifdef __CUDA_ARCH__
        asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
    }
    __host__ __device__ void submit(uint32_t end) const
    {
        fence();
        set_record(end);
        fence();
        knock(end);
    }
    __host__ __device__ bool is_complete(uint32_t number) const
    {
        const uint8_t op_own = *(volatile uint8_t *)&cqes[number % depth].op_own;
        return op_own >> 4 != MLX5_CQE_INVALID && (op_own & 1) == number / depth % 2;
    }
    /* Returns the syndrome. */
    __host__ __device__ uint8_t await(uint32_t number) const
    {
        while (!is_complete(number)) {
#ifndef __CUDA_ARCH__
            usleep(20);
#endif
        }
        fence();
        return ((const mlx5_err_cqe *)&cqes[number % depth])->syndrome;
    }
};

static inline ring ring_of(ibv_qp *qp)
{
    mlx5dv_qp send{};
    mlx5dv_cq completions{};
    mlx5dv_obj objects{};
    objects.qp = {qp, &send};
    objects.cq = {qp->send_cq, &completions};
    OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
    return {(wqe *)send.sq.buf, send.dbrec, (uint64_t *)send.bf.reg, (mlx5_cqe64 *)completions.buf,
            send.sq.wqe_cnt,    qp->qp_num};
}

/* Lets kernels ring until the end of the scope. */
struct mapped_ring : ring {
    explicit mapped_ring(ibv_qp *qp) : ring(ring_of(qp))
    {
        OK(cudaHostRegister(doorbell, 8, cudaHostRegisterPortable | cudaHostRegisterMapped | cudaHostRegisterIoMemory));
        OK(cudaHostGetDevicePointer((void **)&doorbell, doorbell, 0));
    }
    ~mapped_ring()
    {
        cudaHostUnregister(doorbell);
    }
};

/* Adds 1, 2, 3... to a word, with the ring always full. */
__global__ static void add_many(ring queue, buffer results, buffer word, uint32_t count, uint32_t *errors)
{
    for (uint32_t i = 0; i < count + queue.depth; i++) {
        const uint64_t done = i - queue.depth;
        if (i >= queue.depth)
            *errors += queue.await(done) || results.words[done % queue.depth] != done * (done + 1) / 2;
        if (i < count) {
            queue.store(i, queue.add(i, {results.words + i % queue.depth, results.lkey, 0}, word, i + 1));
            queue.submit(i + 1);
        }
    }
}

#endif
