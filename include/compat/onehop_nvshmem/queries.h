/* NVSHMEM's queries and nvshmem_global_exit, for the host and for one thread of a kernel. */
#ifndef ONEHOP_NVSHMEM_QUERIES_H
#define ONEHOP_NVSHMEM_QUERIES_H
#include "tables.h"

#ifdef OH_NVSHMEM_HAS_DEVICE
/* A bad PE, or an address that is not symmetric, gives NULL and does not fail the world. */
OH_NVSHMEM_INLINE void *oh_nvshmem_ptr(const void *symmetric, int pe)
{
    const onehop_dev_t &dev = oh_nvshmem_world();
    oh_nvshmem_require(oh_check_layout(dev));
    bool is_valid = (uint32_t)pe < (uint32_t)dev.n_pes &&
                    ((uint64_t)symmetric >> 20) - dev.internal.heap_first_mib < dev.internal.heap_mib;
    return is_valid ? onehop_ptr(dev, (void *)symmetric, pe) : nullptr;
}
#endif

/* clang-format off */
#define OH_NVSHMEM_SAME_BODY(Result, name, parameters, ...)                                                            \
    OH_NVSHMEM_BOTH(Result, name, parameters, (__VA_ARGS__), (__VA_ARGS__))

OH_NVSHMEM_BOTH(int, nvshmem_my_pe, (void), (return oh_nvshmem_world().pe),
                (return oh_nvshmem_host_my_pe(NVSHMEM_TEAM_WORLD)))
OH_NVSHMEM_BOTH(int, nvshmem_n_pes, (void), (return oh_nvshmem_world().n_pes),
                (return oh_nvshmem_host_n_pes(NVSHMEM_TEAM_WORLD)))
OH_NVSHMEM_BOTH(int, nvshmem_team_my_pe, (nvshmem_team_t team),
                (const onehop_dev_t *dev = oh_nvshmem_team(team); return dev ? dev->pe : -1),
                (return oh_nvshmem_host_my_pe(team)))
OH_NVSHMEM_BOTH(int, nvshmem_team_n_pes, (nvshmem_team_t team),
                (const onehop_dev_t *dev = oh_nvshmem_team(team); return dev ? dev->n_pes : -1),
                (return oh_nvshmem_host_n_pes(team)))
OH_NVSHMEM_BOTH(int, nvshmem_team_translate_pe, (nvshmem_team_t src_team, int src_pe, nvshmem_team_t dest_team),
                (const onehop_dev_t *from = oh_nvshmem_team(src_team), *to = oh_nvshmem_team(dest_team);
                 return from && to ? onehop_translate_pe(*from, src_pe, *to) : -1),
                (return oh_nvshmem_host_translate_pe(src_team, src_pe, dest_team)))

OH_NVSHMEM_BOTH(void *, nvshmem_ptr, (const void *dest, int pe), (return oh_nvshmem_ptr(dest, pe)),
                (return oh_nvshmem_host_ptr(dest, pe)))

/* The heap has no multicast address. NVSHMEM returns NULL in that case too. */
OH_NVSHMEM_SAME_BODY(void *, nvshmemx_mc_ptr, (nvshmem_team_t team, const void *ptr), (void)team; (void)ptr; return 0)

OH_NVSHMEM_SAME_BODY(void, nvshmem_info_get_version, (int *major, int *minor),
                     *major = NVSHMEM_MAJOR_VERSION; *minor = NVSHMEM_MINOR_VERSION)
OH_NVSHMEM_SAME_BODY(void, nvshmemx_vendor_get_version_info, (int *major, int *minor, int *patch),
                     *major = NVSHMEM_VENDOR_MAJOR_VERSION; *minor = NVSHMEM_VENDOR_MINOR_VERSION;
                     *patch = NVSHMEM_VENDOR_PATCH_VERSION)
OH_NVSHMEM_SAME_BODY(void, nvshmem_info_get_name, (char *name),
                     for (size_t i = 0; i < sizeof NVSHMEM_VENDOR_STRING; i++) name[i] = NVSHMEM_VENDOR_STRING[i])

OH_NVSHMEM_BOTH(void, nvshmem_global_exit, (int status),
                (oh_nvshmem_require(onehop_dev_abort(oh_nvshmem_world(), status))),
                (oh_nvshmem_host_global_exit(status)))
/* clang-format on */

#endif
