/* Loading libibverbs and libmlx5 at run time, so that a machine without them can still use NVLink. */
#include "base/error.h"
#include "ibgda/nic.h"

#if OH_HAS_LIBIBVERBS
#include "base/library.h"
#include "ibgda/verbs.h"

#include <pthread.h>
#include <string.h>

struct oh_verbs oh_verbs;
struct oh_mlx5 oh_mlx5;
static oh_outcome_t verbs_loaded, mlx5_loaded, devx_loaded;

static oh_outcome_t load(const char *file, const oh_symbol_t *symbols, int version, const char *package)
{
    onehop_status_t status = oh_library_open(file, 0, symbols);
    return oh_outcome_of(status == ONEHOP_OK ? status
                                             : OH_ERROR(status, "%s; install rdma-core %d or later (%s)", oh_message(),
                                                        version, package));
}

static void load_verbs(void)
{
#define SYMBOL(name) {"ibv_" #name, &oh_verbs.name},
    const oh_symbol_t symbols[] = {OH_VERBS_FUNCTIONS(SYMBOL){"_ibv_query_gid_ex", &oh_verbs.query_gid}, {0}};
#undef SYMBOL
    verbs_loaded = load("libibverbs.so.1", symbols, 34, "libibverbs1");
}

static void load_mlx5(void)
{
#define SYMBOL(name) {"mlx5dv_" #name, &oh_mlx5.name},
    const oh_symbol_t symbols[] = {OH_MLX5_FUNCTIONS(SYMBOL){0}};
    const oh_symbol_t devx_symbols[] = {OH_DEVX_FUNCTIONS(SYMBOL) SYMBOL(devx_umem_reg_ex){0}};
#undef SYMBOL
    mlx5_loaded = load("libmlx5.so.1", symbols, 34, "ibverbs-providers");
    devx_loaded = load("libmlx5.so.1", devx_symbols, 35, "ibverbs-providers");
    const oh_symbol_t handle_symbols[] = {
        {"ibv_create_ah", &oh_verbs.create_ah}, {"ibv_destroy_ah", &oh_verbs.destroy_ah}, {0}};
    if (devx_loaded.status == ONEHOP_OK)
        devx_loaded = load("libibverbs.so.1", handle_symbols, 34, "libibverbs1");
}

onehop_status_t oh_verbs_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_verbs);
    return oh_raise(&verbs_loaded);
}

onehop_status_t oh_mlx5_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_mlx5);
    return oh_raise(&mlx5_loaded);
}

onehop_status_t oh_devx_load(void)
{
    OH_TRY(oh_mlx5_load());
    return oh_raise(&devx_loaded);
}

onehop_status_t oh_verbs_error(const oh_nic_t *nic, int error, const char *action)
{
    char text[64];
    return OH_ERROR(ONEHOP_ERR_NETWORK, "%s cannot %s: %s%s", nic->address.name, action,
                    strerror_r(error, text, sizeof text),
                    error == ENOMEM ? " (check `ulimit -l`, which should be unlimited)" : "");
}
#else
onehop_status_t oh_verbs_load(void)
{
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "onehop was built without rdma-core; install libibverbs-dev, and build it again");
}
#endif
