/* Memory regions, and the accesses that go through their keys. */
#include "nic/nic.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* A completion goes to the host and a result to the GPU, so nothing keeps the result ahead. It lands after this time,
 * or when its NIC next touches the GPU's memory for any other purpose. */
#define RESULT_DELAY (2 * MILLISECOND)
enum { MAX_LATE_BYTES = 1 << 20 };

typedef struct late_result {
    pinned_t pinned;
    uint64_t offset, size;
    dma_t dma;
    int64_t due;
    struct late_result *next;
    char bytes[];
} late_result_t;

enum { REMOTE_KEY_BIT = 0x80 }; /* other NICs than mlx5 have two keys, so here they differ too */

static map_t keys; /* by lkey */
static uint32_t last_key;
static late_result_t *late_results, **late_end = &late_results;
static uint64_t late_bytes;
static int64_t first_due = INT64_MAX;

static bool note_freed(bool is_there, const dma_t *dma)
{
    if (!is_there && !dma->found_no_room)
        nic_report(true, "%s: QP 0x%06x reaches memory that was freed while it was registered", nic_name(dma->nic),
                   dma->qpn);
    return is_there;
}

/* Lands the results of one NIC, and those of any that are due. Returns whether there were some. */
static bool land_results(int nic, int64_t due_by)
{
    const uint64_t bytes_before = late_bytes;
    first_due = INT64_MAX;
    for (late_end = &late_results; *late_end;) {
        late_result_t *result = *late_end;
        if (result->dma.nic != nic && result->due > due_by) {
            first_due = LESSER(first_due, result->due);
            late_end = &result->next;
            continue;
        }
        note_freed(gpusim_bus_write(&result->pinned, result->offset, result->bytes, result->size, &result->dma),
                   &result->dma);
        nic_note_write();
        late_bytes -= result->size;
        *late_end = result->next;
        free(result);
    }
    return late_bytes != bytes_before;
}

int64_t key_land_results(int64_t due_by)
{
    if (first_due <= due_by)
        land_results(-1, due_by);
    return first_due;
}

static void push_results_ahead(const region_key_t *key, dma_t *dma)
{
    if (key->pinned.is_on_gpu && land_results(dma->nic, 0))
        dma->cause = gpusim_bus_present();
}

bool key_read(const region_key_t *key, uint64_t address, void *to, uint64_t size, dma_t *dma)
{
    push_results_ahead(key, dma);
    return note_freed(gpusim_bus_read(&key->pinned, address - key->iova, to, size, dma), dma);
}

bool key_write(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma)
{
    push_results_ahead(key, dma);
    nic_note_write();
    return note_freed(gpusim_bus_write(&key->pinned, address - key->iova, from, size, dma), dma);
}

static bool write_late(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma,
                       int64_t delay)
{
    if (!key->pinned.is_on_gpu || !delay)
        return key_write(key, address, from, size, dma);
    if (late_bytes > MAX_LATE_BYTES)
        land_results(dma->nic, 0);
    late_result_t *result = gpusim_realloc(NULL, sizeof *result + size);
    *result = (late_result_t){key->pinned, address - key->iova, size, *dma, gpusim_now() + delay, NULL};
    memcpy(result->bytes, from, size);
    late_bytes += size;
    first_due = LESSER(first_due, result->due);
    *late_end = result;
    late_end = &result->next;
    return true;
}

bool key_write_result(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma)
{
    return write_late(key, address, from, size, dma, RESULT_DELAY);
}

/* A NIC acknowledges a write that is still on its way over PCIe. Its later accesses to the GPU stay behind that. */
bool key_write_payload(const region_key_t *key, uint64_t address, const void *from, uint64_t size, dma_t *dma)
{
    return write_late(key, address, from, size, dma, NIC_SETTING(landing_ms) * MILLISECOND);
}

static const char *name_access(unsigned access)
{
    return access == IBV_ACCESS_LOCAL_WRITE    ? "LOCAL_WRITE"
           : access == IBV_ACCESS_REMOTE_WRITE ? "REMOTE_WRITE"
           : access == IBV_ACCESS_REMOTE_READ  ? "REMOTE_READ"
                                               : "REMOTE_ATOMIC";
}

const region_key_t *key_check(const qp_t *qp, uint32_t number, bool is_remote, uint64_t address, uint64_t size,
                              unsigned access, char why[WHY_BYTES])
{
    const char *kind = is_remote ? "rkey" : "lkey";
    const uint32_t lkey = is_remote ? number ^ REMOTE_KEY_BIT : number;
    const region_key_t *key = gpusim_map_get(&keys, &lkey, sizeof lkey);
    if (!key)
        snprintf(why, WHY_BYTES, "no region has %s 0x%x", kind, number);
    else if (domain_of(key->verbs.pd)->protection != domain_of(qp->verbs.pd)->protection)
        snprintf(why, WHY_BYTES, "%s 0x%x belongs to another protection domain than the QP", kind, number);
    else if (access & ~key->access)
        snprintf(why, WHY_BYTES, "the region of %s 0x%x lacks IBV_ACCESS_%s", kind, number, name_access(access));
    else if (address - key->iova > key->pinned.size || size > key->pinned.size - (address - key->iova))
        snprintf(why, WHY_BYTES,
                 "%" PRIu64 " bytes at 0x%" PRIx64 " are outside the region of %s 0x%x, which has %" PRIu64
                 " at 0x%" PRIx64,
                 size, address, kind, number, key->pinned.size, key->iova);
    else
        return key;
    return NULL;
}

static struct ibv_mr *add_key(const char *call, struct ibv_pd *pd, const pinned_t *pinned, uint64_t iova,
                              unsigned access)
{
    const unsigned changing = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    if (access & ~(changing | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_OPTIONAL_RANGE))
        return REFUSE_OBJECT(EOPNOTSUPP, "%s: some of the access flags 0x%x are not simulated", call, access);
    if (access & changing && !(access & IBV_ACCESS_LOCAL_WRITE))
        return REFUSE_OBJECT(EINVAL, "%s: remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too", call);
    if ((iova ^ pinned->address) % sysconf(_SC_PAGESIZE))
        return REFUSE_OBJECT(EINVAL, "%s: the iova must have the memory's offset in its page", call);

    /* Processes start far apart, so that one peer's key does not open another's memory. */
    last_key = (last_key ? last_key : (uint32_t)getpid() * 0x9e3779b1 << 8 | 1) + 0x100;
    region_key_t *key = gpusim_zalloc(sizeof *key);
    *key = (region_key_t){.verbs = {.context = pd->context,
                                    .pd = pd,
                                    .length = pinned->size,
                                    .lkey = last_key,
                                    .rkey = last_key ^ REMOTE_KEY_BIT},
                          .pinned = *pinned,
                          .iova = iova,
                          .access = access};
    gpusim_map_set(&keys, &last_key, sizeof last_key, key);
    domain_of(pd)->users++;
    return &key->verbs;
}

int key_pin(const char *call, void *address, size_t size, pinned_t *pinned)
{
    const char *why = gpusim_bus_pin((uintptr_t)address, size, pinned);
    if (pinned->is_on_gpu && !NIC_SETTING(has_peermem))
        return errno = EFAULT;
    if (!why && pinned->spans_allocations)
        why = "nvidia-peermem pins within one allocation, and only a dma-buf can span several";
    return why ? nic_refuse(size ? EFAULT : EINVAL, "%s of %zu bytes at %p: %s", call, size, address, why) : 0;
}

int key_pin_dmabuf(const char *call, int fd, uint64_t offset, size_t size, pinned_t *pinned)
{
    const char *why = gpusim_bus_pin_dmabuf(fd, offset, size, pinned);
    return why ? nic_refuse(EINVAL, "%s: %s", call, why) : 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t size, uint64_t iova, unsigned access)
{
    if (gpusim_bus_fail_call("ibv_reg_mr"))
        return NULL;
    LOCKED;
    pinned_t pinned;
    if (key_pin("ibv_reg_mr", address, size, &pinned))
        return NULL;
    struct ibv_mr *mr = add_key("ibv_reg_mr", pd, &pinned, iova, access);
    if (mr)
        mr->addr = address;
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t size, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, address, size, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t size, int access)
{
    return ibv_reg_mr_iova2(pd, address, size, (uintptr_t)address, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t iova, int fd, int access)
{
    if (gpusim_bus_fail_call(__func__))
        return NULL;
    LOCKED;
    pinned_t pinned;
    if (key_pin_dmabuf(__func__, fd, offset, size, &pinned))
        return NULL;
    struct ibv_mr *mr = add_key("ibv_reg_dmabuf_mr", pd, &pinned, iova, access);
    if (mr)
        mr->addr = (void *)offset; /* as rdma-core has it */
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    LOCKED;
    land_results(context_of(mr->context)->nic, 0);
    gpusim_map_set(&keys, &mr->lkey, sizeof mr->lkey, NULL);
    domain_of(mr->pd)->users--;
    free(OWNER_OF(mr, region_key_t, verbs));
    return 0;
}
