/* The PCIe bus: all that a NIC and the rest of the simulator see of each other. The NIC lives in the stand-in for
 * libibverbs, and calls the gpusim_bus_ functions, which libcuda exports. */
#ifndef GPUSIM_BUS_H
#define GPUSIM_BUS_H
#include "base/settings.h"
#include "base/support.h"

#define NIC_THREAD_NAME "gpusim nic"

/* What a request comes after: a moment for the checker, and a store for the time model. 0 is nothing, and all that a
 * plain run has. */
typedef uint64_t cause_t;

typedef struct {
    bool (*has_registers_at)(uint64_t address, uint64_t size);
    /* A kernel's store. Returns false if no register is there. */
    bool (*ring)(uint64_t address, uint64_t value, cause_t cause);
    /* For a GPU that only waits: starts what was rung, and returns whether the NIC has written memory since this thread
     * last asked. */
    bool (*hurry)(void);
    bool (*await_answer)(void); /* sleeps briefly if one is due, and returns whether it did */
} bus_device_t;

/* Starts the simulator. Returns NULL if that fails. */
const settings_t *gpusim_bus_attach(const bus_device_t *device);
gpusim_nic_counters_t *gpusim_bus_counters(int nic);

/* A fault fails the run, whatever the program does about it. */
void gpusim_bus_report(bool is_fault, const char *text);

/* The error with which GPUSIM_FAIL fails this call, which is also put in errno; or 0. */
int gpusim_bus_fail_call(const char *name);

/* While the NIC has work, kernels that wait are not stuck. */
void gpusim_bus_set_busy(bool is_busy);

/* Keeps memory from being freed. Everything below needs it, and no CUDA call may be made meanwhile. */
void gpusim_bus_hold(void);
void gpusim_bus_release(void);

/* A range that the NIC may reach, for as long as the allocations that were there last. */
typedef struct {
    uint64_t address, size;
    uint64_t newest_region; /* 0 for memory that CUDA does not know */
    bool is_on_gpu, spans_allocations;
} pinned_t;

/* Each returns NULL, or why it cannot be pinned. */
const char *gpusim_bus_pin(uint64_t address, uint64_t size, pinned_t *pinned);
const char *gpusim_bus_pin_dmabuf(int fd, uint64_t offset, uint64_t size, pinned_t *pinned);

/* Where the host has the bytes of pinned GPU memory; NULL unless they lie together. */
void *gpusim_bus_backing(const pinned_t *pinned);

typedef enum {
    DMA_UNCHECKED,
    DMA_RECORD,      /* reads a doorbell record */
    DMA_REQUEST,     /* reads a WQE */
    DMA_SOURCE,      /* reads what a write sends, which is then in use until gpusim_bus_end_use */
    DMA_REMOTE_READ, /* serves a peer's read */
    DMA_DATA,        /* writes a peer's payload */
    DMA_RESULT,      /* writes what a read or an atomic brought back */
    DMA_ATOMIC,      /* writes the word of a peer's atomic */
    DMA_COMPLETION,
} dma_purpose_t;

typedef struct {
    dma_purpose_t purpose;
    int nic;
    uint32_t qpn;
    cause_t cause;
    uint64_t stamp;     /* of a write: from its timed request */
    uint64_t use;       /* of a source: 0 at first, and kept for all its pieces */
    bool is_ordered;    /* of a peer's payload: it follows the earlier writes of its QP */
    bool found_no_room; /* the access failed because the host is out of memory, which has been reported */
} dma_t;

/* Each returns false if the memory has been freed, or the host cannot back it. Aligned 8-byte words are written whole,
 * the last one first. */
bool gpusim_bus_read(const pinned_t *pinned, uint64_t offset, void *to, uint64_t size, dma_t *dma);
bool gpusim_bus_write(const pinned_t *pinned, uint64_t offset, const void *from, uint64_t size, dma_t *dma);
void gpusim_bus_end_use(uint64_t use);

/* The cause of what follows everything so far; 0 unless the run is checked. */
cause_t gpusim_bus_present(void);

/* The cause of a host thread's doorbell. If a kernel may have written the doorbell record, that is at this offset of
 * `record`, which is otherwise NULL. */
cause_t gpusim_bus_host_cause(const pinned_t *record, uint64_t offset);

/* How many completions this thread may poll now; the first has this stamp. */
int gpusim_bus_admit_completions(uint64_t stamp, int most);

typedef enum { TIMED_LOCAL, TIMED_WRITE, TIMED_READ, TIMED_ATOMIC } timed_kind_t;

/* A request, as the time model needs it. */
typedef struct {
    cause_t doorbell;
    uint64_t placed, completed; /* the stamps of what it writes at the peer, and here */
    uint32_t qpn, bytes;
    uint16_t node, peer_node;
    uint8_t nic, peer_nic, kind;
    bool reads_source, is_fenced, is_rung_by_host;
} timed_request_t;

/* Fills in the stamps, if time is modelled. Requests of a QP come in order. */
void gpusim_bus_time_request(timed_request_t *request);

/* The bit of a request's payload that GPUSIM_FLIP flips on the wire, or -1. */
int64_t gpusim_bus_choose_flip(const timed_request_t *request, uint64_t remote_address);

/* What two processes tell each other when their NICs first meet. */
typedef struct {
    uint64_t journal;
    int mode, pid, trace_fd;
} greeting_t;

greeting_t gpusim_bus_greeting(void);
void gpusim_bus_meet(const greeting_t *peer);

/* For the rest of libcuda. */
bool gpusim_is_doorbell_page(uint64_t address, uint64_t size);
bool gpusim_ring_doorbell(uint64_t address, uint64_t value, cause_t checked_cause);
bool gpusim_has_nic(void);
bool gpusim_hurry_nic(void);
bool gpusim_await_nic(void);
int64_t gpusim_nic_busy_until(void);              /* when it last had work */
int gpusim_export_dmabuf(const pinned_t *pinned); /* a descriptor, or -1 */

#endif
