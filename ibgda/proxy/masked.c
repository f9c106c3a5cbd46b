/* The four steps of a batch of masked atomics: lock, read, write and unlock. Each step starts only once the step before
 * has completed. Even the unlock waits, because a NIC may retransmit a write until that write has completed. */
#include "ibgda/proxy/masked.h"

#include "ibgda/proxy/decode.h"
#include "ibgda/verbs.h"

#include <endian.h>
#include <string.h>

static enum ibv_wc_status post(oh_masked_t *masked, struct ibv_send_wr wr, void *local, uint32_t bytes)
{
    struct ibv_sge buffer = {(uintptr_t)local, bytes, masked->lkey};
    struct ibv_send_wr *refused;
    wr.sg_list = &buffer;
    wr.num_sge = 1;
    wr.send_flags |= IBV_SEND_SIGNALED;
    masked->n_awaited++;
    return ibv_post_send(masked->qp, &wr, &refused) ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS;
}

/* Takes or releases the lock with a compare-swap. The result is only compared with 0, so its byte order is
 * irrelevant. */
static enum ibv_wc_status set_lock(oh_masked_t *masked, const oh_qp_state_t *state, bool takes)
{
    masked->step = takes ? OH_MASKED_LOCKS : OH_MASKED_UNLOCKS;
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
        .wr.atomic = {.remote_addr = masked->lock, .compare_add = !takes, .swap = takes, .rkey = state->rkey}};
    return post(masked, wr, &masked->lock_found, sizeof masked->lock_found);
}

/* Returns the batch's entry for the word that `wqe` changes, and adds the entry if need be. NULL if the batch is
 * full. */
static struct oh_masked_word *word_of(oh_masked_t *masked, const oh_decoded_wqe_t *wqe)
{
    struct oh_masked_word *word = masked->words;
    while (word < masked->words + masked->n_words && word->address != wqe->remote)
        word++;
    if (word == masked->words + OH_MAX_MASKED_WORDS)
        return NULL;
    if (word == masked->words + masked->n_words)
        masked->words[masked->n_words++] = (struct oh_masked_word){wqe->remote, wqe->rkey, 0, 0};
    return word;
}

/* Extends the batch by the masked atomics that the kernel has announced so far, as long as their words fit. */
static void gather(oh_masked_t *masked, const oh_qp_state_t *state, uint64_t first, uint64_t end)
{
    oh_decoded_wqe_t wqe;
    while (first + masked->n_wqes < end && oh_wqe_decode(state, first + masked->n_wqes, &wqe) &&
           oh_is_masked(wqe.opcode) && wqe.remote % sizeof(uint32_t) == 0 && word_of(masked, &wqe))
        masked->n_wqes++;
}

static uint32_t apply(const oh_decoded_wqe_t *wqe, uint32_t old)
{
    const oh_masked_operands_t *with = &wqe->masked;
    if (wqe->opcode == OH_OPCODE_MASKED_ADD)
        return ((old & ~with->compare) + (with->value & ~with->compare)) ^ ((old ^ with->value) & with->compare);
    return (old ^ with->compare) & with->compare_mask ? old : old ^ ((old ^ with->value) & with->swap_mask);
}

/* Applies the batch's atomics in order to the words that were read, and writes each one's result. Writing results
 * before the batch ends is safe, because a kernel reads its result only after the CQE. */
static void apply_batch(oh_masked_t *masked, const oh_qp_state_t *state, uint64_t first)
{
    for (uint32_t i = 0; i < masked->n_words; i++)
        masked->words[i].updated = masked->words[i].found;
    for (uint32_t i = 0; i < masked->n_wqes; i++) {
        oh_decoded_wqe_t wqe;
        struct oh_masked_word *word = oh_wqe_decode(state, first + i, &wqe) ? word_of(masked, &wqe) : NULL;
        if (!word) /* a stray write has corrupted the send queue */
            continue;
        uint32_t result = htobe32(word->updated);
        uint64_t offset = wqe.local - (uintptr_t)masked->results;
        if (offset <= masked->result_bytes - sizeof result)
            memcpy(masked->results + offset, &result, sizeof result);
        word->updated = apply(&wqe, word->updated);
    }
}

/* Reads every word of the batch, or writes those that have changed. */
static enum ibv_wc_status move_words(oh_masked_t *masked, bool writes)
{
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    masked->step = writes ? OH_MASKED_WRITES : OH_MASKED_READS;
    for (uint32_t i = 0; i < masked->n_words && status == IBV_WC_SUCCESS; i++) {
        struct oh_masked_word *word = &masked->words[i];
        struct ibv_send_wr wr = {.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                 .send_flags = writes ? IBV_SEND_INLINE : 0,
                                 .wr.rdma = {word->address, word->rkey}};
        if (!writes || word->updated != word->found)
            status = post(masked, wr, writes ? &word->updated : &word->found, sizeof word->found);
    }
    return status;
}

static enum ibv_wc_status take_next_step(oh_masked_t *masked, const oh_qp_state_t *state, uint64_t first, uint64_t end)
{
    switch (masked->step) {
    case OH_MASKED_LOCKS:
        if (masked->lock_found)
            return set_lock(masked, state, true);
        gather(masked, state, first, end);
        return move_words(masked, false);
    case OH_MASKED_READS:
        apply_batch(masked, state, first);
        return move_words(masked, true);
    default:
        return set_lock(masked, state, false);
    }
}

static oh_masked_progress_t moved(oh_masked_t *masked, enum ibv_wc_status status)
{
    if (status != IBV_WC_SUCCESS) /* the lock may stay taken, which is harmless because the world fails */
        masked->qp = NULL;
    return (oh_masked_progress_t){.failure = (int)status, .has_moved = true};
}

oh_masked_progress_t oh_masked_advance(oh_masked_t *masked, const oh_qp_state_t *state, struct ibv_qp *qp,
                                       uint64_t first, uint64_t end)
{
    if (!masked->qp) {
        masked->qp = qp;
        masked->n_wqes = masked->n_words = masked->n_awaited = 0;
        gather(masked, state, first, end);
        return moved(masked, masked->n_wqes ? set_lock(masked, state, true) : IBV_WC_REM_INV_REQ_ERR);
    }
    if (masked->qp != qp)
        return (oh_masked_progress_t){0};
    while (masked->n_awaited) {
        struct ibv_wc done;
        int n_done = ibv_poll_cq(qp->send_cq, 1, &done);
        if (n_done == 0)
            return (oh_masked_progress_t){0};
        if (n_done < 0 || done.status != IBV_WC_SUCCESS)
            return moved(masked, n_done < 0 ? IBV_WC_LOC_QP_OP_ERR : done.status);
        masked->n_awaited--;
    }
    if (masked->step == OH_MASKED_UNLOCKS) {
        masked->qp = NULL;
        return (oh_masked_progress_t){.n_done = masked->n_wqes, .has_moved = true};
    }
    enum ibv_wc_status status = take_next_step(masked, state, first, end);
    /* Try to unlock: a QP that refused one work request may still accept this one. */
    if (status != IBV_WC_SUCCESS && masked->step != OH_MASKED_LOCKS)
        set_lock(masked, state, false);
    return moved(masked, status);
}
