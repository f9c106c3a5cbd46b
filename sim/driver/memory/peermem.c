/* With GPUSIM_NIC=system the real libibverbs stays in place, and its kernel driver cannot pin a device address. This
 * library is preloaded, so it stands between a provider and the command that registers memory. Like nvidia-peermem, it
 * swaps in the pages behind the address, which stays the one that requests name. */
#include "memory/bus.h"

#include <dlfcn.h>
#include <errno.h>

/* Private to rdma-core, which installs no header for it. */
int ibv_cmd_reg_mr(void *pd, void *address, size_t size, uint64_t iova, int access, void *mr, void *command,
                   size_t command_size, void *response, size_t response_size);

/* NULL for device memory that cannot be pinned. */
static void *find_pages(void *address, size_t size)
{
    pinned_t pinned;
    gpusim_bus_hold();
    const char *why = gpusim_bus_pin((uintptr_t)address, size, &pinned);
    void *pages = !pinned.is_on_gpu ? address : why ? NULL : gpusim_bus_backing(&pinned);
    gpusim_bus_release();
    if (!pages && pinned.is_on_gpu)
        gpusim_report("ibv_reg_mr of %zu bytes at %p: %s", size, address,
                      why ? why : "a range of several mappings is not simulated");
    return pinned.is_on_gpu && !gpusim_settings.nic.has_peermem ? NULL : pages;
}

int ibv_cmd_reg_mr(void *pd, void *address, size_t size, uint64_t iova, int access, void *mr, void *command,
                   size_t command_size, void *response, size_t response_size)
{
    void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(&ibv_cmd_reg_mr) real = verbs ? dlsym(verbs, "ibv_cmd_reg_mr") : NULL;
    if (verbs)
        dlclose(verbs);
    void *pages = find_pages(address, size);
    if (!real || (address && !pages))
        return errno = real ? EFAULT : ENOSYS;
    return real(pd, pages, size, iova, access, mr, command, command_size, response, response_size);
}
