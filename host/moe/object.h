/* The host's side of an MoE object. */
#ifndef ONEHOP_HOST_MOE_OBJECT_H
#define ONEHOP_HOST_MOE_OBJECT_H
#include "collectives/moe.h"
#include "host/failure/monitor.h"
#include "host/world.h"

struct onehop_moe {
    onehop_team_t *team;
    onehop_moe_t *next;
    onehop_moe_config_t config; /* with its defaults filled in */
    onehop_moe_dev_t handle;
    char *memory, *expert_buffer;
    uint64_t bytes, sentinel_offset, sentinel_bytes;
    int blocks;
    float share; /* of this PE's room on the GPU that those take */
    oh_admission_client_t *admission_client;
    uint32_t object_number; /* among its team's, from 1 */
};

/* Sets the handle, and all else that follows from `config` and `memory`. While that is NULL, only the sizes hold. */
void oh_moe_lay_out(onehop_moe_t *moe);

/* Enqueues what differs from zero at first, on the library's stream. */
cudaError_t oh_moe_init_scratch(const onehop_moe_t *moe);

/* At the world's end. */
void oh_moe_free_all(oh_world_t *world);

/* "combine", and "MoE combine 3", of a wait or of corruption. */
const char *oh_moe_name_kind(const oh_incident_t *incident);
oh_phrase_t oh_moe_name_call(const oh_incident_t *incident);

/* As oh_describe_failure. `peer` names the PE in the record's `detail`. */
onehop_status_t oh_moe_describe(const oh_failure_record_t *record, int me, const char *peer, const char *remedy);

#endif
