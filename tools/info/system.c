/* The versions and settings of the kernel, the drivers and the NICs, on which the network modes depend. */
#include "system.h"

#include "ibgda/nic.h"
#if OH_HAS_LIBIBVERBS
#include "ibgda/verbs.h"
#endif

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Writes the rest of the file's first line that has the prefix, or null. */
static void write_line(json_t *json, const char *key, const char *path, const char *prefix)
{
    FILE *file = fopen(path, "re");
    char line[512], *found = NULL;
    while (file && !found && fgets(line, sizeof line, file))
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            line[strcspn(line, "\n")] = '\0';
            found = line + strlen(prefix);
        }
    if (file)
        fclose(file);
    json_string(json, key, found);
}

static void write_cuda_version(json_t *json, const char *key, cudaError_t (*ask)(int *))
{
    char text[32];
    int version = 0;
    const bool is_known = ask(&version) == cudaSuccess && version;
    snprintf(text, sizeof text, "%d.%d", version / 1000, version % 1000 / 10);
    json_string(json, key, is_known ? text : NULL);
}

#if OH_HAS_LIBIBVERBS

/* The name of the library's file ends in the release of rdma-core. */
static void write_verbs_library(json_t *json)
{
    Dl_info library;
    char path[PATH_MAX];
    const bool is_found = dladdr((void *)oh_verbs.open_device, &library) && realpath(library.dli_fname, path);
    json_string(json, "libibverbs", is_found ? basename(path) : NULL);
}

static void write_port(json_t *json, struct ibv_context *context, uint8_t number)
{
    struct ibv_port_attr port = {0};
    if (oh_verbs.query_port(context, number, (struct _compat_ibv_port_attr *)&port) != 0)
        return;
    json_open_object(json, NULL);
    json_integer(json, "port", number);
    json_bool(json, "active", port.state == IBV_PORT_ACTIVE);
    json_string(json, "link", port.link_layer == IBV_LINK_LAYER_ETHERNET ? "ethernet" : "infiniband");
    json_integer(json, "mtu", 128 << port.active_mtu);
    json_integer(json, "active_speed", port.active_speed);
    json_integer(json, "active_width", port.active_width);
    json_close_object(json);
}

static void write_nic(json_t *json, struct ibv_device *device)
{
    struct ibv_context *context = oh_verbs.open_device(device);
    struct ibv_device_attr facts;
    json_open_object(json, NULL);
    json_string(json, "name", oh_verbs.get_device_name(device));
    if (context && oh_verbs.query_device(context, &facts) == 0) {
        json_string(json, "firmware", facts.fw_ver);
        json_integer(json, "vendor_id", facts.vendor_id);
        json_integer(json, "part_id", facts.vendor_part_id);
        json_open_array(json, "ports");
        for (int port = 1; port <= facts.phys_port_cnt; port++)
            write_port(json, context, (uint8_t)port);
        json_close_array(json);
    }
    json_close_object(json);
    if (context)
        oh_verbs.close_device(context);
}

static void write_rdma(json_t *json)
{
    if (oh_verbs_load() != ONEHOP_OK)
        return;
    write_verbs_library(json);
    int count = 0;
    struct ibv_device **devices = oh_verbs.get_device_list(&count);
    json_open_array(json, "nics");
    for (int i = 0; devices && i < count; i++)
        write_nic(json, devices[i]);
    json_close_array(json);
    if (devices)
        oh_verbs.free_device_list(devices);
}

#else

static void write_rdma(json_t *json)
{
    (void)json;
}

#endif

void write_system(json_t *json)
{
    struct utsname kernel = {0};
    struct rlimit locked = {0};
    uname(&kernel);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    json_open_object(json, "system");
    json_string(json, "kernel", kernel.release);
    json_string(json, "cpu_architecture", kernel.machine);
    json_integer(json, "page_bytes", sysconf(_SC_PAGESIZE));
    json_integer(json, "max_locked_bytes", locked.rlim_cur == RLIM_INFINITY ? -1 : (long long)locked.rlim_cur);
    write_cuda_version(json, "cuda_driver", cudaDriverGetVersion);
    write_cuda_version(json, "cuda_runtime", cudaRuntimeGetVersion);
    write_line(json, "nvidia_module", "/proc/driver/nvidia/version", "NVRM version: ");
    write_line(json, "nvidia_registry", "/proc/driver/nvidia/params", "RegistryDwords: ");
    write_line(json, "nvidia_peermem", "/sys/module/nvidia_peermem/version", "");
    write_line(json, "mlx5_module", "/sys/module/mlx5_core/version", "");
    write_rdma(json);
    json_close_object(json);
}
