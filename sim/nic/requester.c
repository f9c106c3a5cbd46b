/* The sending half of a QP. It fetches WQEs in order, sends their pieces in any order that the rules allow, and
 * completes them in order again. */
#include "nic/nic.h"

#include <inttypes.h>
#include <stdio.h>

#define FETCH_DELAY (100 * MICROSECOND) /* a source or a WQE that is reused too early has changed by then */
#define HOLD_TIME (300 * MICROSECOND)

/* One request in so many is held back, and more of a QP's first, so that short tests meet it too. */
enum { HOLD_ONE_IN = 128, HOLD_EARLY_ONE_IN = 3, EARLY_BLOCKS = 64 };
enum { MAX_UNANSWERED_BYTES = 256 << 10, PIECES_PER_TURN = 4, ROUNDS_PER_RUN = 16 };

static qp_t *active;

void requester_activate(qp_t *qp)
{
    if (qp->is_active)
        return;
    qp_t **link = &active;
    while (*link && nic_roll() % 2)
        link = &(*link)->next_active;
    qp->is_active = true;
    qp->next_active = *link;
    *link = qp;
}

static void abandon_requests(qp_t *qp)
{
    for (uint64_t index = qp->retired; index < qp->fetched; index += request_at(qp, index)->blocks)
        gpusim_bus_end_use(request_at(qp, index)->source_use);
    qp->fetched = qp->retired;
    qp->unsent_count = qp->results_due = 0;
    qp->failed_index = UINT64_MAX;
    qp->resets++;
}

void requester_reset(qp_t *qp)
{
    qp_t **link = &active;
    while (*link && *link != qp)
        link = &(*link)->next_active;
    if (*link)
        *link = qp->next_active;
    qp->is_active = qp->is_ahead_of_record = false;
    abandon_requests(qp);
    qp->rung = qp->fetched = qp->retired = qp->reported = qp->written = qp->posts = qp->posts_polled = 0;
    qp->refused_index = UINT64_MAX;
    qp->first_cqe = cq_of(qp->verbs.send_cq)->produced;
    qp->link = NULL;
}

void requester_enter_error(qp_t *qp)
{
    abandon_requests(qp);
    qp->state = IBV_QPS_ERR;
    requester_activate(qp);
    nic_note_doorbell();
}

/* Nothing after the earliest failure is sent. What came before it still is. */
static void fail(qp_t *qp, request_t *request, uint8_t syndrome, const char *why)
{
    if (request->index >= qp->failed_index)
        return;
    request->syndrome = syndrome;
    qp->failed_index = request->index;
    qp->fails_at = 0;
    snprintf(qp->why, sizeof qp->why, "%s", why);
    while (qp->unsent_count && qp->unsent[qp->unsent_count - 1]->index >= request->index)
        qp->unsent_count--;
}

/* Nothing is sent again, but the error takes as long as the retries would, up to GPUSIM_NIC_RETRY_MS. */
static void lose(qp_t *qp, request_t *request, const char *why)
{
    if (request->index >= qp->failed_index)
        return;
    fail(qp, request, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, why);
    const int64_t retrying = (INT64_C(4096) << qp->attributes.timeout) * (qp->attributes.retry_cnt + 1);
    qp->fails_at =
        qp->attributes.timeout ? gpusim_now() + LESSER(retrying, NIC_SETTING(retry_ms) * MILLISECOND) : INT64_MAX;
}

static bool is_local(const request_t *request)
{
    return request->opcode == MLX5_OPCODE_NOP || request->opcode == OPCODE_DUMP;
}

void requester_lose_link(const link_t *link)
{
    for (qp_t *qp = active; qp; qp = qp->next_active) {
        for (uint64_t index = qp->retired; qp->link == link && index < qp->fetched;) {
            request_t *request = request_at(qp, index);
            if (!is_local(request) && request->pieces_answered < request->pieces)
                lose(qp, request, "the peer's process has gone, or has closed its NIC");
            index += request->blocks;
        }
    }
}

/* Pieces end at multiples of PIECE_BYTES in the remote address, so that they split no word. */
static uint32_t count_pieces(const request_t *request)
{
    if (is_local(request) || is_atomic(request->opcode) || !request->length)
        return 1;
    return (request->address % PIECE_BYTES + request->length + PIECE_BYTES - 1) / PIECE_BYTES;
}

static uint32_t start_of_piece(const request_t *request, uint32_t piece)
{
    if (piece == request->pieces)
        return request->length;
    return piece ? piece * PIECE_BYTES - request->address % PIECE_BYTES : 0;
}

/* Tells the time model of it, and asks whether the wire spoils it. */
static void announce_request(const qp_t *qp, request_t *request)
{
    const bool is_write = request->opcode == MLX5_OPCODE_RDMA_WRITE;
    timed_request_t timed = {
        .doorbell = request->cause,
        .qpn = qp->verbs.qp_num,
        .bytes = request->length,
        .node = qp->route.node,
        .nic = qp->nic,
        .kind = is_local(request)            ? TIMED_LOCAL
                : is_write                   ? TIMED_WRITE
                : is_atomic(request->opcode) ? TIMED_ATOMIC
                                             : TIMED_READ,
        .reads_source = !has_result(request->opcode) && request->length && !request->is_inline,
        .is_fenced = is_fenced(request->flags),
        .is_rung_by_host = request->is_rung_by_host,
    };
    address_find_peer(&qp->route, &timed.peer_node, &timed.peer_nic);
    gpusim_bus_time_request(&timed);
    request->placed_stamp = timed.placed;
    request->completed_stamp = timed.completed;
    request->flipped_bit = gpusim_bus_choose_flip(&timed, request->address);
}

static void flip_in_piece(const request_t *request, uint32_t offset, char *payload, uint32_t size)
{
    const uint64_t at = (uint64_t)request->flipped_bit / 8 - offset;
    if (request->flipped_bit >= 0 && at < size)
        ((unsigned char *)payload)[at] ^= 1U << request->flipped_bit % 8;
}

static void fetch(qp_t *qp, int64_t now)
{
    request_t *request = request_at(qp, qp->fetched);
    *request = (request_t){.rung_at = request->rung_at,
                           .cause = request->cause,
                           .is_rung_by_host = request->is_rung_by_host,
                           .wr_id = request->wr_id,
                           .post_number = request->post_number,
                           .index = qp->fetched,
                           .blocks = 1,
                           .is_cut_off = address_is_link_cut(qp->nic)};
    char why[WHY_BYTES];
    uint8_t syndrome = decode_request(qp, request, why);
    qp->fetched += request->blocks;
    if ((int64_t)++gpusim_bus_counters(qp->nic)->requests == NIC_SETTING(fail_at) && !syndrome) {
        fail(qp, request, NIC_SETTING(syndrome), "GPUSIM_NIC_FAIL_AT asks for it");
    } else if (syndrome) {
        fail(qp, request, syndrome, why);
    } else {
        announce_request(qp, request);
        if (is_fenced(request->flags))
            request->cause = GREATER(request->cause, qp->last_result);
        request->pieces = count_pieces(request);
        request->first_piece = nic_roll() % request->pieces;
        if (nic_roll() % (request->index < EARLY_BLOCKS ? HOLD_EARLY_ONE_IN : HOLD_ONE_IN) == 0)
            request->not_before = now + HOLD_TIME;
        qp->results_due += has_result(request->opcode);
        qp->unsent[qp->unsent_count++] = request;
    }
}

static bool waits_at_fence(const qp_t *qp)
{
    union {
        struct mlx5_wqe_ctrl_seg control;
        char bytes[BLOCK_BYTES];
    } block;
    return qp->results_due && decode_read_block(qp, qp->fetched, &block, DMA_UNCHECKED) &&
           is_fenced(block.control.fm_ce_se);
}

static bool is_due(int64_t time, int64_t now, outlook_t *outlook)
{
    if (time > now)
        outlook->next_due = LESSER(outlook->next_due, time);
    return time <= now;
}

static void fill_window(qp_t *qp, int64_t now, int64_t delay, outlook_t *outlook)
{
    while (qp->fetched < qp->rung && qp->unsent_count < REORDER_WINDOW && qp->failed_index == UINT64_MAX &&
           is_due(request_at(qp, qp->fetched)->rung_at + delay, now, outlook) && !waits_at_fence(qp))
        fetch(qp, now);
}

static const char *why_not_sent(const qp_t *qp, const request_t *request)
{
    const qp_t *peer = request->is_cut_off ? queue_find(qp->route.destination_qpn) : NULL;
    if (NIC_SETTING(is_port_down))
        return "the port is down";
    if (request->is_cut_off && !(peer && peer->nic == qp->nic))
        return "the link drops everything (GPUSIM_NIC_DROP_AFTER)";
    if (qp->route.mtu > address_port_mtu())
        return "the path MTU is above that of this port";
    return qp->link->is_broken ? "no process has the destination QP" : NULL;
}

static void send_piece(qp_t *qp, request_t *request)
{
    const char *obstacle = why_not_sent(qp, request);
    if (obstacle) {
        lose(qp, request, obstacle);
        return;
    }
    const uint32_t piece = (request->first_piece + request->pieces_sent++) % request->pieces;
    const uint32_t offset = start_of_piece(request, piece), size = start_of_piece(request, piece + 1) - offset;
    const uint32_t payload_bytes = request->opcode == MLX5_OPCODE_RDMA_WRITE ? size : 0;
    packet_t *packet = wire_draft(qp->link, payload_bytes);
    char why[WHY_BYTES];
    uint8_t syndrome = decode_move_data(qp, request, offset, packet->payload, payload_bytes, why);
    if (syndrome) {
        fail(qp, request, syndrome, why);
        return;
    }
    flip_in_piece(request, offset, packet->payload, payload_bytes);
    *packet = (packet_t){.route = qp->route,
                         .kind = PACKET_REQUEST,
                         .opcode = request->opcode,
                         .is_ordered = is_strongly_ordered(request->flags),
                         .payload_bytes = payload_bytes,
                         .resets = qp->resets,
                         .rkey = request->rkey,
                         .length = request->length,
                         .offset = offset,
                         .size = size,
                         .index = request->index,
                         .address = request->address,
                         .operands = request->operands,
                         .cause = request->cause,
                         .stamp = request->placed_stamp};
    wire_send(qp->link, packet);
    qp->link->unanswered += sizeof *packet + size;
    gpusim_bus_counters(qp->nic)->bytes_sent += request->opcode == MLX5_OPCODE_RDMA_READ ? 0 : size;
}

/* A DUMP reads local memory, for the sake of the writes that the read pushes ahead of it. */
static void run_locally(qp_t *qp, request_t *request)
{
    char byte, why[WHY_BYTES];
    uint8_t syndrome = decode_move_data(qp, request, 0, &byte, request->opcode == OPCODE_DUMP, why);
    if (syndrome)
        fail(qp, request, syndrome, why);
    request->pieces_sent = request->pieces_answered = 1;
}

/* The link keeps order, so a request follows all earlier ones if it is sent after them. */
static bool send_any(qp_t *qp, int64_t now, outlook_t *outlook)
{
    if (qp->unsent_count && !qp->link)
        qp->link = wire_link_to(qp->route.destination_qpn);
    const uint64_t start = nic_roll() >> 32;
    for (unsigned i = 0; i < qp->unsent_count && qp->link->unanswered < MAX_UNANSWERED_BYTES; i++) {
        const unsigned place = (start + i) % qp->unsent_count;
        request_t *request = qp->unsent[place];
        const bool follows_all = is_atomic(request->opcode) || is_strongly_ordered(request->flags);
        if ((place && follows_all) || !is_due(request->not_before, now, outlook))
            continue;
        if (is_local(request))
            run_locally(qp, request);
        else
            send_piece(qp, request);
        if (!request->syndrome && request->pieces_sent == request->pieces)
            memmove(&qp->unsent[place], &qp->unsent[place + 1], (--qp->unsent_count - place) * sizeof request);
        return true;
    }
    return false;
}

void requester_take_answer(link_t *link, const packet_t *packet)
{
    link->unanswered -= sizeof *packet + packet->size;
    qp_t *qp = queue_find(packet->route.source_qpn);
    if (!qp || qp->resets != packet->resets || packet->index >= qp->failed_index)
        return;
    request_t *request = request_at(qp, packet->index);
    if (packet->kind == PACKET_LOSS) {
        lose(qp, request, packet->payload);
        return;
    }
    if (packet->kind == PACKET_REFUSAL) {
        fail(qp, request, packet->syndrome, packet->payload);
        return;
    }
    if (has_result(request->opcode)) {
        char why[WHY_BYTES], *result = (char *)packet->payload;
        if (is_masked(request->opcode)) /* only 8-byte results can come in the host's order */
            *(uint32_t *)result = htobe32(*(uint32_t *)result);
        else if (is_atomic(request->opcode) && NIC_SETTING(atomics) == ATOMICS_BIG_ENDIAN)
            *(uint64_t *)result = htobe64(*(uint64_t *)result);
        flip_in_piece(request, packet->offset, result, packet->size);
        uint8_t syndrome = decode_move_data(qp, request, packet->offset, result, packet->size, why);
        if (syndrome) {
            fail(qp, request, syndrome, why);
            return;
        }
        gpusim_bus_counters(qp->nic)->bytes_received += packet->size;
        qp->results_due -= request->pieces_answered + 1 == request->pieces;
        qp->last_result = gpusim_bus_present();
    }
    request->pieces_answered++;
}

static void complete(qp_t *qp, const request_t *request)
{
    gpusim_bus_end_use(request->source_use);
    qp->retired += request->blocks;
    qp->fetched = GREATER(qp->fetched, qp->retired);
    if (request->syndrome || request->flags & MLX5_WQE_CTRL_CQ_UPDATE) {
        qp->reported = qp->retired;
        completion_write(qp, request);
    }
}

static void flush(qp_t *qp)
{
    while (qp->retired < qp->rung) {
        uint8_t block[BLOCK_BYTES] = {0};
        decode_read_block(qp, qp->retired, block, DMA_UNCHECKED);
        const uint8_t opcode = block[3], units = block[7] & 0x3f;
        complete(qp, &(request_t){.index = qp->retired,
                                  .opcode = opcode,
                                  .blocks = LESSER(GREATER(blocks_for(units), 1), qp->rung - qp->retired),
                                  .syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR});
    }
}

/* Plays a lost acknowledgement: a write that has landed is read and sent once more, and only then completes. */
static bool awaits_repeat(qp_t *qp, request_t *request, int64_t now, outlook_t *outlook)
{
    const int64_t delay = NIC_SETTING(repeat_ms) * MILLISECOND;
    if (!delay || request->opcode != MLX5_OPCODE_RDMA_WRITE || request->syndrome || request->is_repeated)
        return false;
    if (is_due(request->rung_at + delay, now, outlook) && qp->unsent_count < REORDER_WINDOW) {
        request->is_repeated = true;
        request->pieces_sent = request->pieces_answered = 0;
        request->placed_stamp = 0;
        memmove(&qp->unsent[1], &qp->unsent[0], qp->unsent_count++ * sizeof request);
        qp->unsent[0] = request;
        outlook->next_due = now;
    }
    return true;
}

static void retire(qp_t *qp, int64_t now, outlook_t *outlook)
{
    while (qp->retired < qp->fetched) {
        request_t *request = request_at(qp, qp->retired);
        if (request->syndrome ? !is_due(qp->fails_at, now, outlook) : request->pieces_answered < request->pieces)
            return;
        if (awaits_repeat(qp, request, now, outlook))
            return;
        /* A NIC reads a WQE again when it has to resend. */
        if (!request->syndrome && !decode_is_unchanged(qp, request))
            nic_report(true, "%s: the WQE at index %u of QP 0x%06x was overwritten before its completion",
                       nic_name(qp->nic), (uint16_t)request->index, qp->verbs.qp_num);
        if (request->syndrome)
            nic_report(false, "%s: the request at index %u of QP 0x%06x (opcode 0x%02x) fails with 0x%02x, %s: %s",
                       nic_name(qp->nic), (uint16_t)request->index, qp->verbs.qp_num, request->opcode,
                       request->syndrome, ibv_wc_status_str(completion_status(request->syndrome)), qp->why);
        complete(qp, request);
        if (request->syndrome)
            requester_enter_error(qp);
    }
}

/* Returns whether something was sent. */
static bool take_turn(qp_t *qp, int64_t now, int64_t delay, outlook_t *outlook)
{
    unsigned sent = 0;
    for (; qp->state == IBV_QPS_RTS && sent < PIECES_PER_TURN; sent++) {
        fill_window(qp, now, delay, outlook);
        if (!send_any(qp, now, outlook))
            break;
    }
    retire(qp, now, outlook);
    if (qp->state == IBV_QPS_ERR)
        flush(qp);
    return sent;
}

outlook_t requester_run(bool is_hurried)
{
    outlook_t outlook;
    for (unsigned round = 0;; round++) {
        const int64_t now = gpusim_now();
        bool has_sent = false;
        outlook = (outlook_t){.next_due = INT64_MAX};
        for (qp_t **link = &active, *qp; (qp = *link);) {
            has_sent |= take_turn(qp, now, is_hurried ? 0 : FETCH_DELAY, &outlook);
            qp->is_active = qp->retired < qp->rung;
            if (!qp->is_active) {
                *link = qp->next_active;
                continue;
            }
            link = &qp->next_active;
            outlook.has_work |= qp->failed_index == UINT64_MAX || qp->fails_at != INT64_MAX;
            outlook.expects_answer |= qp->failed_index == UINT64_MAX && qp->retired < qp->fetched;
        }
        /* Others get the lock between runs. */
        if (round == ROUNDS_PER_RUN) {
            wire_flush();
            outlook.next_due = now;
            return outlook;
        }
        if (!has_sent && !wire_flush())
            return outlook;
    }
}
