/* The calls that need no world: unique ids, launch info, error texts and the version. */
#include "base/system.h"
#include "bootstrap/launch/job.h"
#include "bootstrap/launch/launcher.h"
#include "host/world.h"

#include <string.h>

onehop_status_t onehop_get_unique_id(onehop_unique_id_t *id)
{
    return onehop_get_unique_id_with(NULL, id);
}

onehop_status_t onehop_get_unique_id_with(const char *options, onehop_unique_id_t *id)
{
    OH_REQUIRE(id);
    oh_options_t read;
    oh_options_read(options, &read); /* onehop_init reports a bad option, to every PE */
    return oh_job_new_unique_id(read.interface.text, id);
}

onehop_status_t onehop_launch_info(onehop_launch_info_t *info)
{
    OH_REQUIRE(info);
    onehop_launch_info_t found;
    OH_TRY(oh_read_sized("onehop_launch_info_t", info, &found, sizeof found));
    size_t size = info->size ? info->size : sizeof found;
    oh_options_t options;
    oh_options_read(NULL, &options);
    OH_TRY(oh_launcher_info(options.timeout, &found));
    found.size = size;
    memcpy(info, &found, OH_MIN(size, sizeof found));
    return ONEHOP_OK;
}

const char *onehop_last_error(void)
{
    return oh_message();
}

const char *onehop_status_name(onehop_status_t status)
{
#define NAME(value) [value] = #value
    static const char *const names[] = {
        NAME(ONEHOP_OK),          NAME(ONEHOP_ERR_INVALID),   NAME(ONEHOP_ERR_NOMEM),   NAME(ONEHOP_ERR_MISMATCH),
        NAME(ONEHOP_ERR_TIMEOUT), NAME(ONEHOP_ERR_PEER_LOST), NAME(ONEHOP_ERR_ABORTED), NAME(ONEHOP_ERR_UNSUPPORTED),
        NAME(ONEHOP_ERR_CUDA),    NAME(ONEHOP_ERR_NETWORK),   NAME(ONEHOP_ERR_SYSTEM),  NAME(ONEHOP_ERR_CORRUPT)};
#undef NAME
    return (size_t)status < OH_COUNT_OF(names) ? names[status] : "an unknown status";
}

const char *onehop_version(void)
{
    return ONEHOP_BUILD_VERSION;
}
