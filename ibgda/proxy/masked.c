/* Each step starts once the one before has completed. Even the unlock does: a NIC may send a write again until then. */
#include "ibgda/proxy/masked.h"

#include "ibgda/proxy/decode.h"
#include "ibgda/verbs.h"

#include <endian.h>
#include <string.h>

static enum ibv_wc_status post(oh_masked_t *masked, struct ibv_send_wr work, void *local, uint32_t bytes)
{
    struct ibv_sge buffer = {(uintptr_t)local, bytes, masked->own_key};
    struct ibv_send_wr *refused;
    work.sg_list = &buffer;
    work.num_sge = 1;
    work.send_flags |= IBV_SEND_SIGNALED;
    masked->n_awaited++;
    return ibv_post_send(masked->pair, &work, &refused) ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS;
}

/* Whether it was 0 shows in either byte order. */
static enum ibv_wc_status turn_lock(oh_masked_t *masked, const oh_send_queue_t *ring, bool takes)
{
    masked->step = takes ? OH_MASKED_LOCKS : OH_MASKED_UNLOCKS;
    struct ibv_send_wr work = {
        .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
        .wr.atomic = {.remote_addr = masked->lock, .compare_add = !takes, .swap = takes, .rkey = ring->remote_key}};
    return post(masked, work, &masked->lock_found, sizeof masked->lock_found);
}

/* The batch's entry for a request's word, which is added if need be; NULL if there is no room. */
static struct oh_masked_word *word_of(oh_masked_t *masked, const oh_request_t *request)
{
    struct oh_masked_word *word = masked->words;
    while (word < masked->words + masked->n_words && word->address != request->remote)
        word++;
    if (word == masked->words + OH_MAX_MASKED_WORDS)
        return NULL;
    if (word == masked->words + masked->n_words)
        masked->words[masked->n_words++] = (struct oh_masked_word){request->remote, request->remote_key, 0, 0};
    return word;
}

/* Adds to the batch all that has come and fits. */
static void gather(oh_masked_t *masked, const oh_send_queue_t *ring, uint64_t first, uint64_t end)
{
    oh_request_t request;
    while (first + masked->n_requests < end && oh_request_decode(ring, first + masked->n_requests, &request) &&
           oh_is_masked(request.opcode) && request.remote % sizeof(uint32_t) == 0 && word_of(masked, &request))
        masked->n_requests++;
}

static uint32_t apply(const oh_request_t *request, uint32_t old)
{
    const oh_masked_operands_t *with = &request->masked;
    if (request->opcode == OH_OPCODE_MASKED_ADD)
        return ((old & ~with->compare) + (with->value & ~with->compare)) ^ ((old ^ with->value) & with->compare);
    return (old ^ with->compare) & with->compare_mask ? old : old ^ ((old ^ with->value) & with->swap_mask);
}

/* A kernel reads its result only after the completion. */
static void apply_batch(oh_masked_t *masked, const oh_send_queue_t *ring, uint64_t first)
{
    for (uint32_t i = 0; i < masked->n_words; i++)
        masked->words[i].updated = masked->words[i].found;
    for (uint32_t i = 0; i < masked->n_requests; i++) {
        oh_request_t request;
        struct oh_masked_word *word = oh_request_decode(ring, first + i, &request) ? word_of(masked, &request) : NULL;
        if (!word) /* a stray write has hit the ring */
            continue;
        uint32_t result = htobe32(word->updated);
        uint64_t slot = request.local - (uintptr_t)masked->results;
        if (slot <= masked->result_bytes - sizeof result)
            memcpy(masked->results + slot, &result, sizeof result);
        word->updated = apply(&request, word->updated);
    }
}

/* Reads every word of the batch, or writes those that have changed. */
static enum ibv_wc_status move_words(oh_masked_t *masked, bool writes)
{
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    masked->step = writes ? OH_MASKED_WRITES : OH_MASKED_READS;
    for (uint32_t i = 0; i < masked->n_words && status == IBV_WC_SUCCESS; i++) {
        struct oh_masked_word *word = &masked->words[i];
        struct ibv_send_wr work = {.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                   .send_flags = writes ? IBV_SEND_INLINE : 0,
                                   .wr.rdma = {word->address, word->key}};
        if (!writes || word->updated != word->found)
            status = post(masked, work, writes ? &word->updated : &word->found, sizeof word->found);
    }
    return status;
}

static enum ibv_wc_status take_next_step(oh_masked_t *masked, const oh_send_queue_t *ring, uint64_t first, uint64_t end)
{
    switch (masked->step) {
    case OH_MASKED_LOCKS:
        if (masked->lock_found)
            return turn_lock(masked, ring, true);
        gather(masked, ring, first, end);
        return move_words(masked, false);
    case OH_MASKED_READS:
        apply_batch(masked, ring, first);
        return move_words(masked, true);
    default:
        return turn_lock(masked, ring, false);
    }
}

static oh_masked_progress_t moved(oh_masked_t *masked, enum ibv_wc_status status)
{
    if (status != IBV_WC_SUCCESS) /* the lock may stay taken, but the world fails */
        masked->pair = NULL;
    return (oh_masked_progress_t){.failure = (int)status, .has_moved = true};
}

oh_masked_progress_t oh_masked_advance(oh_masked_t *masked, const oh_send_queue_t *ring, struct ibv_qp *pair,
                                       uint64_t first, uint64_t end)
{
    if (!masked->pair) {
        masked->pair = pair;
        masked->n_requests = masked->n_words = masked->n_awaited = 0;
        gather(masked, ring, first, end);
        return moved(masked, masked->n_requests ? turn_lock(masked, ring, true) : IBV_WC_REM_INV_REQ_ERR);
    }
    if (masked->pair != pair)
        return (oh_masked_progress_t){0};
    while (masked->n_awaited) {
        struct ibv_wc done;
        int n_done = ibv_poll_cq(pair->send_cq, 1, &done);
        if (n_done == 0)
            return (oh_masked_progress_t){0};
        if (n_done < 0 || done.status != IBV_WC_SUCCESS)
            return moved(masked, n_done < 0 ? IBV_WC_LOC_QP_OP_ERR : done.status);
        masked->n_awaited--;
    }
    if (masked->step == OH_MASKED_UNLOCKS) {
        masked->pair = NULL;
        return (oh_masked_progress_t){.n_done = masked->n_requests, .has_moved = true};
    }
    enum ibv_wc_status status = take_next_step(masked, ring, first, end);
    if (status != IBV_WC_SUCCESS && masked->step != OH_MASKED_LOCKS) /* a pair that refused one post may take this */
        turn_lock(masked, ring, false);
    return moved(masked, status);
}
