#include "memory/bus.h"

#include "check/check.h"
#include "memory/backing.h"
#include "model/model.h"
#include "scheduler/work.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DMABUF_MAGIC UINT64_C(0x667562616d647367)

/* What the descriptor of a dma-buf holds. */
typedef struct {
    uint64_t magic;
    int64_t pid;
    pinned_t pinned;
} dmabuf_t;

static const bus_device_t *attached;
static gpusim_nic_counters_t nic_counters[GPUSIM_MAX_GPUS];
static int64_t busy_until;
static _Thread_local bool is_in_kernel; /* whose thread has pinned the regions already, and cannot do so twice */

static const bus_device_t *nic(void)
{
    return __atomic_load_n(&attached, __ATOMIC_ACQUIRE);
}

static bool is_checking(void)
{
    return gpusim_settings.mode == MODE_CHECK;
}

const settings_t *gpusim_bus_attach(const bus_device_t *device)
{
    CUresult result = gpusim_start();
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
        return NULL;
    if (device)
        __atomic_store_n(&attached, device, __ATOMIC_RELEASE);
    return &gpusim_settings;
}

gpusim_nic_counters_t *gpusim_bus_counters(int index)
{
    return &nic_counters[index];
}

void gpusim_read_nic_counters(int index, gpusim_nic_counters_t *counters)
{
    *counters = (gpusim_nic_counters_t){0};
    for (int i = 0; i < GPUSIM_MAX_GPUS; i++) {
        if (index >= 0 && index != i)
            continue;
        counters->requests += __atomic_load_n(&nic_counters[i].requests, __ATOMIC_RELAXED);
        counters->doorbells += __atomic_load_n(&nic_counters[i].doorbells, __ATOMIC_RELAXED);
        counters->bytes_sent += __atomic_load_n(&nic_counters[i].bytes_sent, __ATOMIC_RELAXED);
        counters->bytes_received += __atomic_load_n(&nic_counters[i].bytes_received, __ATOMIC_RELAXED);
    }
}

int gpusim_set_nic(const char *name, const char *value)
{
    return gpusim_bus_attach(NULL) &&
           gpusim_change_nic_setting(&gpusim_settings.nic, gpusim_settings.node, name, value);
}

void gpusim_bus_report(bool is_fault, const char *text)
{
    const char *process = gpusim_settings.process_name;
    gpusim_report("%s%s%s%s", is_fault ? "fault: " : "", process ? process : "", process ? ": " : "", text);
    if (is_fault)
        gpusim_signal_fault();
}

void gpusim_bus_set_busy(bool is_busy)
{
    __atomic_store_n(&busy_until, is_busy ? INT64_MAX : gpusim_now(), __ATOMIC_RELAXED);
    gpusim_note_nic_activity(gpusim_nic_busy_until());
    if (is_checking())
        gpusim_check_note_nic_activity(is_busy);
}

int64_t gpusim_nic_busy_until(void)
{
    return __atomic_load_n(&busy_until, __ATOMIC_RELAXED);
}

bool gpusim_is_doorbell_page(uint64_t address, uint64_t size)
{
    return nic() && nic()->has_registers_at(address, size);
}

bool gpusim_ring_doorbell(uint64_t address, uint64_t value, cause_t checked_cause)
{
    const cause_t cause = is_modelling() ? gpusim_stamp_at(gpusim_find_region(address), address) : checked_cause;
    is_in_kernel = true;
    const bool is_register = gpusim_settings.nic.doorbell == DOORBELL_LOST || nic()->ring(address, value, cause);
    is_in_kernel = false;
    return is_register;
}

bool gpusim_has_nic(void)
{
    return nic();
}

bool gpusim_hurry_nic(void)
{
    return nic() && nic()->hurry();
}

bool gpusim_await_nic(void)
{
    return nic() && nic()->await_answer();
}

void gpusim_bus_hold(void)
{
    if (!is_in_kernel)
        gpusim_pin_regions();
}

void gpusim_bus_release(void)
{
    if (!is_in_kernel)
        gpusim_unpin_regions();
}

static uint64_t page_bytes(void)
{
    return sysconf(_SC_PAGESIZE);
}

static const char *pin_gpu_memory(pinned_t *pinned)
{
    for (uint64_t at = pinned->address; at - pinned->address < pinned->size;) {
        const region_t *region = gpusim_find_region(at);
        if (!region || (at != pinned->address && region->kind != REGION_MAPPED))
            return "the range runs past its allocation";
        if (region->kind == REGION_MAPPED && !region->allows_rdma)
            return "the memory was imported, or made without gpuDirectRDMACapable";
        if (region->kind != REGION_MAPPED && region->kind != REGION_DEVICE)
            return "only memory from cudaMalloc or cuMemCreate can be given to a NIC";
        pinned->spans_allocations = at != pinned->address;
        pinned->newest_region = GREATER(pinned->newest_region, region->id);
        at = round_up(region->base + region->size, page_bytes());
    }
    return NULL;
}

const char *gpusim_bus_pin(uint64_t address, uint64_t size, pinned_t *pinned)
{
    const region_t *region = gpusim_find_region(address);
    *pinned = (pinned_t){address, size, .is_on_gpu = region && region->kind < REGION_PINNED};
    if (!size || address + size < address)
        return "the range is empty, or wraps around";
    if (pinned->is_on_gpu)
        return pin_gpu_memory(pinned);
    if (region && region->kind == REGION_PINNED && size <= region->base + region->size - address)
        pinned->newest_region = region->id;
    const uint64_t start = address / page_bytes() * page_bytes();
    if (gpusim_reservation_at(address).size || msync((void *)start, address + size - start, MS_ASYNC) != 0)
        return "nothing is mapped there";
    return NULL;
}

int gpusim_export_dmabuf(const pinned_t *pinned)
{
    const dmabuf_t dmabuf = {DMABUF_MAGIC, getpid(), *pinned};
    int fd = memfd_create("gpusim-dmabuf", MFD_CLOEXEC);
    if (fd < 0 || write(fd, &dmabuf, sizeof dmabuf) == sizeof dmabuf)
        return fd;
    close(fd);
    return -1;
}

const char *gpusim_bus_pin_dmabuf(int fd, uint64_t offset, uint64_t size, pinned_t *pinned)
{
    dmabuf_t dmabuf;
    if (pread(fd, &dmabuf, sizeof dmabuf, 0) != sizeof dmabuf || dmabuf.magic != DMABUF_MAGIC || dmabuf.pid != getpid())
        return "the descriptor is not from this process's cuMemGetHandleForAddressRange";
    if (!size || offset > dmabuf.pinned.size || size > dmabuf.pinned.size - offset)
        return "the range is empty, or runs past the dma-buf";
    *pinned = dmabuf.pinned;
    pinned->address += offset;
    pinned->size = size;
    return NULL;
}

void *gpusim_bus_backing(const pinned_t *pinned)
{
    const region_t *region = gpusim_find_region(pinned->address);
    const uint64_t offset = pinned->address - region->base;
    return offset + pinned->size <= round_up(region->size, page_bytes()) ? region->host + offset : NULL;
}

/* Finds the bytes at an address, and cuts *size to what lies together. Returns NULL if they are gone. */
static char *find_piece(const pinned_t *pinned, uint64_t address, uint64_t *size, const region_t **region)
{
    *region = gpusim_find_region(address);
    if (pinned->newest_region && (!*region || (*region)->id > pinned->newest_region))
        return NULL;
    if (!*region)
        return (char *)address;
    *size = LESSER(*size, (*region)->base + (*region)->size - address);
    return (*region)->host + (address - (*region)->base);
}

static void read_words(char *to, const char *place, uint64_t size)
{
    for (uint64_t at = 0; at < size;) {
        const uintptr_t address = (uintptr_t)place + at;
        if (address % 8 == 0 && size - at >= 8) {
            memcpy(to + at, &(uint64_t){__atomic_load_n((const uint64_t *)address, __ATOMIC_ACQUIRE)}, 8);
            at += 8;
        } else if (address % 4 == 0 && size - at >= 4) {
            memcpy(to + at, &(uint32_t){__atomic_load_n((const uint32_t *)address, __ATOMIC_ACQUIRE)}, 4);
            at += 4;
        } else {
            to[at++] = __atomic_load_n((const char *)address, __ATOMIC_ACQUIRE);
        }
    }
}

static void write_words(char *place, const char *from, uint64_t size)
{
    while (size) {
        const uintptr_t end = (uintptr_t)place + size;
        const unsigned width = end % 8 == 0 && size >= 8 ? 8 : end % 4 == 0 && size >= 4 ? 4 : 1;
        size -= width;
        if (width == 8) {
            uint64_t word;
            memcpy(&word, from + size, sizeof word);
            __atomic_store_n((uint64_t *)(place + size), word, __ATOMIC_RELEASE);
        } else if (width == 4) {
            uint32_t word;
            memcpy(&word, from + size, sizeof word);
            __atomic_store_n((uint32_t *)(place + size), word, __ATOMIC_RELEASE);
        } else {
            __atomic_store_n(place + size, from[size], __ATOMIC_RELEASE);
        }
    }
}

static void *spoil_for_lack_of_memory(UNUSED void *argument)
{
    pthread_mutex_lock(&gpusim_lock);
    gpusim_spoil_process(CUDA_ERROR_OUT_OF_MEMORY);
    pthread_mutex_unlock(&gpusim_lock);
    return NULL;
}

/* Only payloads fail, so that the queues can still report it. */
static bool has_room_for(const dma_t *dma)
{
    static bool has_reported;
    shortage_t shortage;
    if (dma->purpose < DMA_SOURCE || dma->purpose > DMA_ATOMIC || gpusim_host_keeps_up(&shortage))
        return true;
    if (__atomic_test_and_set(&has_reported, __ATOMIC_RELAXED))
        return false;
    char *text = gpusim_format("a NIC's transfer ran %s", shortage.text);
    gpusim_bus_report(true, text);
    free(text);
    /* This thread has pinned the regions, and so may not take the API lock. */
    gpusim_start_lasting_thread(spoil_for_lack_of_memory, NULL, "gpusim fault");
    return false;
}

static bool move(const pinned_t *pinned, uint64_t offset, char *bytes, uint64_t size, dma_t *dma, bool writes)
{
    dma->found_no_room = !has_room_for(dma);
    if (dma->found_no_room)
        return false;
    for (uint64_t done = 0, piece; done < size; done += piece) {
        const uint64_t address = pinned->address + offset + done;
        const region_t *region;
        piece = size - done;
        char *place = find_piece(pinned, address, &piece, &region);
        if (!place)
            return false;
        const bool is_checked = is_checking() && region && dma->purpose != DMA_UNCHECKED;
        if (is_checked)
            gpusim_check_begin_dma(region, address, writes ? bytes + done : NULL, &piece, dma);
        if (is_modelling() && region && writes)
            gpusim_trace_dma(region, address, piece, dma);
        if (writes)
            write_words(place, bytes + done, piece);
        else
            read_words(bytes + done, place, piece);
        if (is_checked)
            gpusim_check_end_dma(region, address);
    }
    return true;
}

bool gpusim_bus_read(const pinned_t *pinned, uint64_t offset, void *to, uint64_t size, dma_t *dma)
{
    return move(pinned, offset, to, size, dma, false);
}

bool gpusim_bus_write(const pinned_t *pinned, uint64_t offset, const void *from, uint64_t size, dma_t *dma)
{
    return move(pinned, offset, (char *)from, size, dma, true);
}

void gpusim_bus_end_use(uint64_t use)
{
    if (use)
        gpusim_check_end_use(use);
}

cause_t gpusim_bus_present(void)
{
    return is_checking() ? gpusim_check_present() : 0;
}

cause_t gpusim_bus_host_cause(const pinned_t *record, uint64_t offset)
{
    if (!is_modelling())
        return gpusim_bus_present();
    const uint64_t address = record ? record->address + offset : 0;
    return gpusim_trace_host_post(gpusim_stamp_at(gpusim_find_region(address), address));
}

int gpusim_bus_admit_completions(uint64_t stamp, int most)
{
    return is_modelling() ? most > 0 && gpusim_trace_host_completion(stamp) : most;
}

void gpusim_bus_time_request(timed_request_t *request)
{
    if (is_modelling())
        gpusim_trace_request(request);
}

greeting_t gpusim_bus_greeting(void)
{
    const trace_address_t trace = gpusim_trace_address();
    return (greeting_t){gpusim_check_journal_id(), gpusim_settings.mode, trace.pid, trace.fd};
}

void gpusim_bus_meet(const greeting_t *peer)
{
    if (peer->mode != (int)gpusim_settings.mode || peer->journal != gpusim_check_journal_id())
        gpusim_bus_report(
            true, "processes that connect QPs must agree on GPUSIM_CHECK, GPUSIM_CHECK_FILE and GPUSIM_PROFILE");
    else
        gpusim_join_trace((trace_address_t){peer->pid, peer->trace_fd});
}
