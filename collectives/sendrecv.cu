/* The kernel of send and receive. A block moves one stripe of a message at a time, through that stripe's pipe.
 *
 * Every stripe starts with a header in the receiver's FIFO, which is a ring of LL packets. A short message's data
 * follows the header there. A long message goes in slices through the receiver's pool, which the receiver lends to the
 * sender once the header shows that the sender is running. docs/internals/sendrecv.md says why this is safe. */
#include "collectives/launch.cuh"
#include "collectives/sendrecv.h"

#include <onehop/device.cuh>

namespace
{

/* What a kernel has code for. A call takes the first kernel that suffices, since more code costs time and registers. */
enum reach_t { SHORT_UNCHECKED, ALL_MAPPED, NETWORK_TOO };

/* Two blocks fit an SM without spilling. */
constexpr __host__ __device__ uint32_t max_threads(reach_t reach)
{
    return reach == NETWORK_TOO ? 256 : 384;
}

/* One side's state of a pipe. Every counter only grows, and has one writer. */
struct pipe_end {
    uint64_t packets, slices; /* sent or received so far */
    /* The peer writes these two. A sender reads how many packets have been freed, and how many slices it may send. A
     * receiver reads how many packets have come over the network, and how many slices have come. */
    uint64_t peer_packets, peer_slices;
    uint64_t freed; /* the packets that a receiver has freed, or whose writes a sender has seen complete */
    uint64_t calls, is_busy, unused; /* only in a pair's first pipe */
};
static_assert(OH_N_SIDES * sizeof(pipe_end) == OH_PIPE_STATE_BYTES, "a pipe starts with its two ends");

/* The receiver frees a slot without a fence, so the stores that refill it are relaxed, like those of LL packets. */
struct to_pool : oh_to_heap {
    enum { kSkewedDepth = 2 };
    template <class Bits> static OH_INLINE void store(Bits *slot, Bits value)
    {
        oh_store_relaxed(slot, value);
    }
};

/* One thread's view of a stripe and its pipe. All threads of the block call the functions that are not const. */
struct pipe_t {
    const onehop_dev_t &dev;
    const oh_sendrecv_scratch_t &scratch;
    const oh_side_call_t &message;
    const oh_side_t side;
    const reach_t reach;
    const uint32_t stripe;
    const oh_group block = oh_group_of(ONEHOP_BLOCK);
    onehop_status_t status = oh_status(dev); /* after a failure nothing is sent */
    mutable uint64_t wqe_end = 0;            /* of this thread's last post */

    OH_INLINE char *data() const
    {
        return message.buffer + stripe * message.stripe_bytes;
    }

    OH_INLINE uint64_t bytes() const
    {
        return min(message.stripe_bytes, message.bytes - stripe * message.stripe_bytes);
    }

    /* The last warp moves no slices, so that its thread can fence and wait while the others copy. */
    OH_INLINE bool is_signaller() const
    {
        return block.rank == block.size - 1;
    }

    /* With `pe` the peer, this is the pipe's memory here. With `pe` this PE, it is the symmetric address of the pipe's
     * memory on the peer. */
    OH_INLINE pipe_end *ends(int pe) const
    {
        return (pipe_end *)(scratch.pipes + (pe * OH_STRIPES + stripe) * OH_PIPE_BYTES(scratch));
    }

    OH_INLINE pipe_end *own() const
    {
        return ends(message.pe) + side;
    }

    OH_INLINE pipe_end *theirs() const
    {
        return ends(dev.pe) + !side;
    }

    template <class T> OH_INLINE T *on_peer(T *symmetric) const
    {
        return oh_add_bytes(symmetric, message.heap_offset);
    }

    OH_INLINE bool uses_network() const
    {
        return reach == NETWORK_TOO && message.heap_offset == OH_NOT_MAPPED;
    }

    OH_INLINE bool is_short() const
    {
        return reach == SHORT_UNCHECKED || message.is_short;
    }

    OH_INLINE oh_qp qp() const
    {
        return oh_qp_at(dev, message.pe, stripe & (dev.internal.n_qps - 1));
    }

    OH_INLINE uint64_t signature() const
    {
        return OH_SIDE_SIGNATURE(side, message.announced_bytes, message.pe);
    }

    OH_INLINE bool share_status()
    {
        return (status = oh_group_leave(dev, block, status)) == ONEHOP_OK;
    }

    template <class Poll> OH_INLINE onehop_status_t await(Poll poll) const
    {
        oh_back_off back_off;
        return oh_wait_until(
            dev, status, [&] { return poll() || (back_off.pause(), false); },
            [&] {
                return oh_incident_t{OH_WAITED_IN_COLLECTIVE, message.pe, 0, signature(), 0};
            });
    }

    static OH_INLINE uint64_t read_count(const uint64_t *counter)
    {
        return oh_load_acquire(counter); /* shows this thread, and then its block, the data that the peer has counted */
    }

    OH_INLINE onehop_status_t await_count(const uint64_t *counter, uint64_t count) const
    {
        return await([&] { return read_count(counter) >= count; });
    }

    /* Writes `length` bytes of scratch over the network, and then adds to a counter there if there is one. */
    OH_INLINE onehop_status_t post(void *to, const void *from, uint32_t length, uint64_t *counter, uint64_t step) const
    {
        const oh_local_address source = {(uint64_t)from, OH_HEAP_LKEY};
        wqe_end = oh_post_write_signal(qp(), to, source, length, {counter, step, ONEHOP_ADD});
        return wqe_end ? ONEHOP_OK : oh_status(dev);
    }

    /* Raises a counter on the peer. */
    OH_INLINE onehop_status_t raise(uint64_t *counter, uint64_t from, uint64_t to) const
    {
        if (status || from == to)
            return status;
        if (uses_network())
            return post(nullptr, nullptr, 0, counter, to - from);
        oh_store_relaxed(on_peer(counter), to);
        return ONEHOP_OK;
    }

    /* ---- The FIFO. Each lap overwrites every packet, so the lap's number serves as the flag. ---- */

    OH_INLINE uint32_t fifo_packets() const
    {
        return 1u << scratch.log2_packets;
    }

    OH_INLINE uint32_t flag(uint64_t position) const
    {
        return (position >> scratch.log2_packets) + 1;
    }

    template <class T> OH_INLINE T *in_fifo(int pe, uint64_t position) const
    {
        return (T *)(ends(pe) + OH_N_SIDES) + ((uint32_t)position & (fifo_packets() - 1));
    }

    /* Packets from the network have no flags, and fill only half of the FIFO. The packets for that peer wait for the
     * NIC in the other half. */
    OH_INLINE uint64_t *outgoing(uint64_t position) const
    {
        return in_fifo<uint64_t>(message.pe, position) + fifo_packets();
    }

    /* Posts the packets from `first` to `end` in one write, or in two if they wrap. */
    OH_INLINE onehop_status_t post_packets(uint64_t first, uint64_t end) const
    {
        onehop_status_t posted = ONEHOP_OK;
#pragma unroll 1
        for (uint64_t at = first, next; at < end && !posted; at = next) {
            next = min(end, (at | (fifo_packets() - 1)) + 1);
            posted = post(in_fifo<uint64_t>(dev.pe, at), outgoing(at), 8 * (next - at),
                          next == end ? &theirs()->peer_packets : nullptr, end - first);
        }
        return posted;
    }

    /* Waits for the completions of all packets before `first`. Until then the NIC may read them again, to resend. */
    OH_INLINE void reclaim_outgoing(uint64_t first)
    {
        if (block.rank == 0 && !status && !oh_qp_drain(qp()))
            status = oh_status(dev);
        if (share_status() && block.rank == 0)
            oh_store_relaxed(&own()->freed, first);
    }

    /* Sends `header` and the first `length` bytes of the stripe. */
    OH_INLINE void send_packets(uint64_t header, uint32_t length)
    {
        const uint32_t count = 1 + oh_units_in(length);
        auto load = [&](uint32_t i) { return i == 0 ? header : i < count ? oh_load_unit(data(), length, i - 1) : 0; };
        /* The data and the state are loaded together, so a send that finds room makes one trip to L2. */
        uint64_t next = load(block.rank);
        const uint64_t first = oh_load_relaxed(&own()->packets), freed = read_count(&own()->peer_packets);
        const uint64_t end = first + count;
        if (end - freed > fifo_packets())
            status = await_count(&own()->peer_packets, end - fifo_packets());
        if (uses_network() && end - oh_load_relaxed(&own()->freed) > fifo_packets())
            reclaim_outgoing(first);
#pragma unroll 1
        for (uint32_t i = block.rank; i < count && !status; i += block.size) {
            const uint64_t value = next, at = first + i;
            if (i + block.size < count)
                next = load(i + block.size);
            if (uses_network())
                *outgoing(at) = value;
            else
                oh_store_relaxed(on_peer(in_fifo<oh_vector64>(dev.pe, at)), oh_ll_packet(flag(at), value));
        }
        if (share_status() && block.rank == 0) {
            oh_store_relaxed(&own()->packets, end);
            status = uses_network() ? post_packets(first, end) : ONEHOP_OK;
        }
    }

    /* Receives a header and the first `length` bytes of the stripe. One thread passes the header to `check`.
     *
     * Freeing packets at the end would keep the kernel waiting for the store's answer. So it is done there only if the
     * longest short message might not fit otherwise. Over NVLink, the next receive frees the rest while it waits. */
    template <class Check> OH_INLINE void receive_packets(uint32_t length, Check check)
    {
        const uint32_t count = 1 + oh_units_in(length);
        const uint64_t first = oh_load_relaxed(&own()->packets), end = first + count;
        uint64_t freed = oh_load_relaxed(&own()->freed);
        if (is_signaller() && !uses_network())
            status = raise(&theirs()->peer_packets, freed, first), freed = first;
#pragma unroll 1
        for (uint32_t i = block.rank; i < count && !status; i += block.size) {
            const uint64_t at = first + i;
            uint64_t value;
            if (uses_network()) {
                /* Packets are counted message by message, so this waits for the sender's size and not for `length`. */
                status = await_count(&own()->peer_packets, first + 1);
                value = oh_load_relaxed(in_fifo<uint64_t>(message.pe, at));
            } else {
                status = await([&] {
                    const oh_vector64 packet = oh_load_relaxed(in_fifo<oh_vector64>(message.pe, at));
                    value = oh_ll_unit_in(packet);
                    return oh_ll_has_flag(flag(at), packet);
                });
            }
            if (i)
                oh_store_unit(data(), length, i - 1, value);
            else if (!status)
                status = check(value);
        }
        if (share_status() && is_signaller()) {
            if (end - freed + OH_MAX_SHORT_PACKETS(scratch) + 2 > fifo_packets()) /* with two headers */
                status = raise(&theirs()->peer_packets, freed, end), freed = end;
            oh_store_relaxed(&own()->packets, end);
            oh_store_relaxed(&own()->freed, freed);
        }
    }

    /* ---- The pools. A network sender stages its slices in a pool of its own, from which the NIC reads them. ---- */

    OH_INLINE char *pool(oh_side_t of) const
    {
        return scratch.pools + (stripe + (of == OH_SENDS ? OH_STRIPES : 0)) * OH_POOL_BYTES(scratch);
    }

    OH_INLINE uint32_t bytes_in(uint32_t slice) const
    {
        return min(bytes() - (uint64_t)slice * scratch.slot_bytes, (uint64_t)scratch.slot_bytes);
    }

    OH_INLINE char *slot(oh_side_t of, uint32_t slice) const
    {
        return pool(of) + OH_POOL_LOCK_BYTES + slice % OH_SLICES_AHEAD * scratch.slot_bytes;
    }

    OH_INLINE onehop_status_t lock_pool() const
    {
        return status ? status : await([&] { return !oh_compare_swap((uint32_t *)pool(side), 0u, 1u); });
    }

    /* Before a network sender's workers copy `slice`, the write from its slot must have completed. */
    OH_INLINE onehop_status_t reclaim_slot(int slice, uint64_t earlier_wqe_end) const
    {
        if (slice > 0)
            return status || !earlier_wqe_end || oh_await_cqe(qp(), earlier_wqe_end) ? status : oh_status(dev);
        const onehop_status_t locked = lock_pool();
        oh_fence_acq_rel_gpu(); /* shows the workers the completions that the last holder saw */
        return locked;
    }

    OH_INLINE void copy_slice(uint32_t slice) const
    {
        const oh_group workers = {ONEHOP_BLOCK, block.rank, block.size - OH_WARP_THREADS};
        char *buffer = data() + (uint64_t)slice * scratch.slot_bytes;
        if (side == OH_RECEIVES)
            oh_copy<oh_from_heap>(workers, buffer, slot(side, slice), bytes_in(slice));
        else
            oh_copy<to_pool>(workers, uses_network() ? slot(side, slice) : on_peer(slot(OH_RECEIVES, slice)), buffer,
                             bytes_in(slice));
    }

    /* Tells the receiver of a slice that the workers have copied. `first` counts the slices of earlier messages. */
    OH_INLINE onehop_status_t publish(uint64_t first, uint32_t slice) const
    {
        if (uses_network())
            return post(slot(OH_RECEIVES, slice), slot(side, slice), bytes_in(slice), &theirs()->peer_slices, 1);
        oh_fence_acq_rel_sys(); /* shows the workers' slice to the receiver, which acquires the count */
        return raise(&theirs()->peer_slices, first + slice, first + slice + 1);
    }

    /* Both sides of a long message. While the workers copy a slice, the signaller passes on the previous one, and waits
     * until the next may be copied. A pool is locked only once the peer is known to be running. */
    OH_INLINE void move_slices()
    {
        const int count = (bytes() - 1) / scratch.slot_bytes + 1;
        const uint64_t first = oh_load_relaxed(&own()->slices);
        uint64_t wqe_ends[OH_SLICES_AHEAD - 2] = {}; /* of the posts before the last one, the oldest first */
        static_assert(OH_SLICES_AHEAD == 4, "wqe_ends is shifted by hand");
        auto granted = [&](int done) { return first + (done < 0 ? 0 : min(done + OH_SLICES_AHEAD, count)); };
        if (side == OH_RECEIVES && is_signaller())
            status = lock_pool();
#pragma unroll 1
        for (int slice = -1; slice <= count; slice++) {
            if (is_signaller()) {
                if (side == OH_RECEIVES && slice != 0)
                    status = raise(&theirs()->peer_slices, granted(slice - 1), granted(max(slice, 0)));
                else if (slice > 0)
                    status = publish(first, slice - 1);
                if (slice + 1 < count) {
                    status = status ? status : oh_status(dev);
                    status = await_count(&own()->peer_slices, first + slice + 2);
                    if (side == OH_SENDS && uses_network())
                        status = reclaim_slot(slice + 1, wqe_ends[0]);
                }
                wqe_ends[0] = wqe_ends[1], wqe_ends[1] = wqe_end;
            } else if (slice >= 0 && slice < count && block.rank < block.size - OH_WARP_THREADS) {
                copy_slice(slice);
            }
            if (!share_status())
                return;
        }
        if (!is_signaller())
            return;
        oh_store_relaxed(&own()->slices, first + count);
        if (side == OH_SENDS) {
            if (!uses_network() || !oh_await_cqe(qp(), wqe_end))
                return;
            /* Survives mutation: the checker lets a fence of any scope pass on what the NIC has released. */
            oh_fence_acq_rel_gpu(); /* shows the next holder that the NIC has finished with the slots */
        }
        oh_store_relaxed((uint32_t *)pool(side), 0u);
    }

    /* ---- A stripe ---- */

    /* The checksum of the caller's buffer. A receiver reads back what it has stored, so the stores are covered too. */
    OH_INLINE uint64_t checksum()
    {
        __shared__ unsigned long long total;
        if (block.rank == 0)
            total = 0;
        __syncthreads();
        atomicAdd(&total, oh_checksum_terms(block, data(), bytes()));
        __syncthreads();
        return total;
    }

    /* Enters the call in the flight recorder, and marks the pair busy. */
    OH_INLINE onehop_status_t claim() const
    {
        const uint64_t call_seq = oh_fetch_add(&own()->calls, (uint64_t)1) + 1;
        const bool was_busy = oh_fetch_swap(&own()->is_busy, (uint64_t)1);
        const oh_journal_slot place(dev);
        if (!status)
            place.fill(dev, side == OH_SENDS ? OH_SERIES_SEND : OH_SERIES_RECEIVE, call_seq, signature());
        return status || !was_busy ? status : oh_refuse(dev, ONEHOP_ERR_INVALID, OH_COLLECTIVES_OVERLAP, 0);
    }

    OH_INLINE onehop_status_t refuse_header(uint64_t header, bool is_checksum) const
    {
        if (is_checksum || header > OH_MAX_COLLECTIVE_BYTES)
            return oh_refuse_corrupt(dev, message.pe, signature());
        return oh_fail(dev, ONEHOP_ERR_MISMATCH,
                       {OH_CALLS_DIFFER, message.pe, 0, signature(), OH_SIDE_SIGNATURE(OH_SENDS, header, dev.pe)});
    }

    /* With option checksums, a second header follows the data, and holds its checksum. */
    OH_INLINE void move_stripe()
    {
        if (stripe == 0 && is_signaller())
            status = claim();
#pragma unroll 1
        for (int is_checksum = 0;; is_checksum++) {
            const uint64_t header = is_checksum ? checksum() : message.announced_bytes;
            const uint32_t length = is_short() && !is_checksum ? bytes() : 0;
            if (side == OH_SENDS)
                send_packets(header, length);
            else
                receive_packets(length, [&](uint64_t theirs) {
                    return theirs == header ? ONEHOP_OK : refuse_header(theirs, is_checksum);
                });
            if (!is_short() && !is_checksum)
                move_slices();
            if (is_checksum || reach == SHORT_UNCHECKED || !oh_has_checksums(dev))
                break;
        }
        if (stripe == 0 && is_signaller())
            oh_store_relaxed(&own()->is_busy, (uint64_t)0);
        if (side == OH_RECEIVES && !share_status())
#pragma unroll 1
            for (uint64_t at = 8 * block.rank; at < bytes(); at += 8 * block.size)
                oh_store_unit(data() + at, min(bytes() - at, (uint64_t)8), 0, ~0ull);
    }
};

template <oh_side_t kSide, reach_t kReach>
OH_INLINE void move_stripes(const onehop_dev_t &dev, const oh_sendrecv_t &call, uint32_t first)
{
    /* Both PEs take the stripes in rising order, so their grids may differ. */
#pragma unroll 1
    for (uint32_t stripe = first; stripe < call.sides[kSide].n_stripes; stripe += call.sides[kSide].n_blocks)
        pipe_t{dev, call.scratch, call.sides[kSide], kSide, kReach, stripe}.move_stripe();
}

template <reach_t kReach>
__global__ __launch_bounds__(max_threads(kReach), 2) void sendrecv(onehop_dev_t dev, oh_sendrecv_t call,
                                                                   bool pdl_trigger)
{
    oh_begin_kernel(pdl_trigger);
    if (blockIdx.x < call.sides[OH_SENDS].n_blocks)
        move_stripes<OH_SENDS, kReach>(dev, call, blockIdx.x);
    else
        move_stripes<OH_RECEIVES, kReach>(dev, call, blockIdx.x - call.sides[OH_SENDS].n_blocks);
}

constexpr decltype(&sendrecv<ALL_MAPPED>) kernels[] = {sendrecv<SHORT_UNCHECKED>, sendrecv<ALL_MAPPED>,
                                                       sendrecv<NETWORK_TOO>};

} // namespace

cudaError_t oh_preload_sendrecv(void)
{
    for (auto kernel : kernels)
        if (cudaError_t error = oh_preload(kernel))
            return error;
    return cudaSuccess;
}

cudaError_t oh_launch_sendrecv(oh_launch_t launch, const onehop_dev_t *dev, const oh_sendrecv_t *call)
{
    int reach = dev->internal.diagnostics & OH_CHECKS_DATA ? ALL_MAPPED : SHORT_UNCHECKED;
    uint64_t blocks = 0, warps = 0;
    for (const oh_side_call_t &side : call->sides) {
        if (!side.n_blocks)
            continue;
        reach = max(reach, side.heap_offset == OH_NOT_MAPPED ? NETWORK_TOO
                           : side.is_short                   ? SHORT_UNCHECKED
                                                             : ALL_MAPPED);
        blocks += side.n_blocks;
        /* A thread for each packet, and the signaller's warp. */
        warps = max(warps, min(side.stripe_bytes, side.bytes) / 8 / OH_WARP_THREADS + 2);
    }
    const uint64_t threads = min(warps * OH_WARP_THREADS, (uint64_t)max_threads((reach_t)reach));
    return oh_launch(launch, kernels[reach], (unsigned)blocks, (unsigned)threads, *dev, *call, launch.pdl_trigger);
}
