/* Doorbell registers. A kernel's store comes here at once. A host thread's stays in the page until the NIC looks. */
#include "nic/nic.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FIRST_REGISTER = 0x800, REGISTERS_PER_PAGE = 2, REGISTER_BYTES = 2 * REGISTER_HALF_BYTES };

static doorbell_register_t *registers;
static unsigned exposed_count;

static uintptr_t page_of(const doorbell_register_t *doorbell)
{
    return (uintptr_t)doorbell->address & -sysconf(_SC_PAGESIZE);
}

doorbell_register_t *doorbell_take_register(context_t *context)
{
    doorbell_register_t *found = registers;
    while (found && (found->context != context || found->is_taken))
        found = found->next;
    if (!found) {
        char *page = mmap(NULL, sysconf(_SC_PAGESIZE), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED)
            return NULL;
        for (size_t i = REGISTERS_PER_PAGE; i--;) {
            found = gpusim_zalloc(sizeof *found);
            *found = (doorbell_register_t){page + FIRST_REGISTER + i * REGISTER_BYTES, context, .next = registers};
            registers = found;
        }
    }
    found->is_taken = true;
    return found;
}

void doorbell_free_registers(const context_t *context)
{
    for (doorbell_register_t **link = &registers, *doorbell; (doorbell = *link);) {
        if (doorbell->context != context) {
            link = &doorbell->next;
            continue;
        }
        if ((uintptr_t)doorbell->address - page_of(doorbell) == FIRST_REGISTER)
            munmap((void *)page_of(doorbell), sysconf(_SC_PAGESIZE));
        *link = doorbell->next;
        free(doorbell);
    }
}

bool doorbell_has_registers_at(uint64_t address, uint64_t size)
{
    LOCKED;
    const uint64_t page_bytes = sysconf(_SC_PAGESIZE);
    for (const doorbell_register_t *doorbell = registers; doorbell; doorbell = doorbell->next)
        if (address - page_of(doorbell) < page_bytes)
            return size <= page_of(doorbell) + page_bytes - address;
    return false;
}

void doorbell_expose(qp_t *qp)
{
    if (qp->is_exposed)
        return;
    qp->is_exposed = true;
    qp->next_exposed = qp->doorbell->exposed;
    qp->doorbell->exposed = qp;
    if (!exposed_count++)
        nic_wake();
}

void doorbell_withdraw(qp_t *qp)
{
    if (!qp->is_exposed)
        return;
    /* A doorbell that a host thread left for it would otherwise name no QP. */
    doorbell_collect();
    if (qp->is_ahead_of_record && qp->state != IBV_QPS_ERR)
        nic_report(
            true,
            "%s: the last doorbell of QP 0x%06x, at index %u, was ahead of the doorbell record. A NIC that drops "
            "a doorbell reads the record instead, so another doorbell must follow the record",
            nic_name(qp->nic), qp->verbs.qp_num, (uint16_t)qp->rung);
    qp_t **link = &qp->doorbell->exposed;
    while (*link != qp)
        link = &(*link)->next_exposed;
    *link = qp->next_exposed;
    exposed_count--;
}

bool doorbell_are_any_exposed(void)
{
    return exposed_count;
}

void doorbell_announce(qp_t *qp, uint64_t end, cause_t cause, bool is_from_host)
{
    const int64_t now = gpusim_now();
    for (; qp->rung < end; qp->rung++) {
        request_t *request = request_at(qp, qp->rung);
        request->rung_at = now + NIC_SETTING(delay_ms) * MILLISECOND;
        request->cause = cause;
        request->is_rung_by_host = is_from_host;
    }
    requester_activate(qp);
    nic_note_doorbell();
}

/* Hardware would say nothing, and do something else than was meant. */
PRINTF_LIKE(2) static void reject(qp_t *qp, const char *format, ...)
{
    char why[WHY_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    if (qp->state != IBV_QPS_ERR)
        nic_report(true, "%s: a doorbell of QP 0x%06x %s", nic_name(qp->nic), qp->verbs.qp_num, why);
    requester_enter_error(qp);
}

static uint16_t read_record(const qp_t *qp, dma_purpose_t purpose, cause_t cause)
{
    __be32 record = htobe32(qp->rung);
    gpusim_bus_read(&qp->record.pinned, MLX5_SND_DBR * sizeof record, &record, sizeof record,
                    &(dma_t){purpose, qp->nic, qp->verbs.qp_num, .cause = cause});
    return be32toh(record);
}

static cause_t host_cause(const qp_t *qp)
{
    return gpusim_bus_host_cause(&qp->record.pinned, MLX5_SND_DBR * sizeof(__be32));
}

static bool fits_ring(const qp_t *qp, uint16_t advance)
{
    return qp->rung + advance - qp->reported <= qp->ring_blocks;
}

/* Returns the QP that was named, if the register has it. */
static qp_t *ring(const doorbell_register_t *doorbell, uint64_t value, cause_t cause, bool is_from_gpu)
{
    /* The value is the start of a control segment: the last WQE's, or an empty one with the next index. */
    const uint32_t first_word = be32toh((uint32_t)value), second_word = be32toh(value >> 32);
    const uint16_t end = (first_word >> 8) + blocks_for(second_word & 0x3f);
    qp_t *qp = queue_find(second_word >> 8);
    gpusim_bus_counters(doorbell->context->nic)->doorbells++;
    if (!qp || !qp->is_exposed || qp->doorbell != doorbell) {
        nic_report(true, "%s: a doorbell names QP 0x%06x, which does not use that register",
                   nic_name(doorbell->context->nic), second_word >> 8);
        return NULL;
    }
    const uint16_t advance = end - qp->rung, record = read_record(qp, DMA_UNCHECKED, 0);
    if (is_from_gpu && record == end) /* a later value need not be ordered before this doorbell */
        read_record(qp, DMA_RECORD, cause);
    const bool is_behind = advance > MAX_RING_BLOCKS;
    if (qp->state < IBV_QPS_RTS)
        reject(qp, "came before the QP was ready to send");
    else if (first_word >> 24)
        reject(qp, "has an index of more than 16 bits");
    else if (is_behind && is_from_gpu)
        reject(qp, "goes back from index %u to %u", (uint16_t)qp->rung, end);
    else if (is_behind)
        return qp; /* the NIC has read the record meanwhile */
    else if (!fits_ring(qp, advance))
        reject(qp, "at index %u overruns the ring of %u blocks: completions have reached only %u", end, qp->ring_blocks,
               (uint16_t)qp->reported);
    qp->is_ahead_of_record = (uint16_t)(record - end) > MAX_RING_BLOCKS;
    if (!is_behind && fits_ring(qp, advance))
        doorbell_announce(qp, qp->rung + advance, is_from_gpu ? cause : host_cause(qp), !is_from_gpu);
    return qp;
}

bool doorbell_ring_from_gpu(uint64_t address, uint64_t value, cause_t cause)
{
    LOCKED;
    const qp_t *qp = queue_find(be32toh(value >> 32) >> 8);
    const uint64_t start = address & ~(uint64_t)REGISTER_HALF_BYTES;
    const doorbell_register_t *doorbell = qp && (uintptr_t)qp->doorbell->address == start ? qp->doorbell : registers;
    while (doorbell && (uintptr_t)doorbell->address != start)
        doorbell = doorbell->next;
    if (doorbell)
        ring(doorbell, value, cause, true);
    return doorbell;
}

/* A store may have replaced those for other QPs of the register, so their records say how far they were rung. */
static void recover_others(const doorbell_register_t *doorbell, const qp_t *named)
{
    for (qp_t *qp = doorbell->exposed; qp; qp = qp->next_exposed) {
        if (qp == named || qp->state < IBV_QPS_RTS)
            continue;
        const uint16_t advance = read_record(qp, DMA_UNCHECKED, 0) - qp->rung;
        if (advance > MAX_RING_BLOCKS) /* a doorbell is ahead of its record */
            continue;
        qp->is_ahead_of_record = false;
        if (advance && fits_ring(qp, advance))
            doorbell_announce(qp, qp->rung + advance, host_cause(qp), true);
        else if (advance)
            reject(qp, "overruns the ring of %u blocks, as its record shows", qp->ring_blocks);
    }
}

bool doorbell_collect(void)
{
    bool has_found = false;
    for (const doorbell_register_t *doorbell = registers; doorbell; doorbell = doorbell->next) {
        for (size_t half = 0; doorbell->exposed && half < 2; half++) {
            uint64_t *word = (uint64_t *)(doorbell->address + half * REGISTER_HALF_BYTES);
            if (!__atomic_load_n(word, __ATOMIC_RELAXED))
                continue;
            const uint64_t value = __atomic_exchange_n(word, 0, __ATOMIC_ACQUIRE);
            recover_others(doorbell, ring(doorbell, value, 0, false));
            has_found = true;
        }
    }
    return has_found;
}
