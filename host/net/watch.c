/* Watching the QPs from the host, waiting for their WQEs, and describing their failures. Nothing here calls CUDA. */
#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "host/net/network.h"
#include "host/world.h"
#include "ibgda/cq.h"

#include <stdio.h>

oh_network_text_t oh_network_text(const oh_network_t *network)
{
    const oh_nic_t *nic = &network->nic;
    oh_network_text_t shown;
    char class[32] = "";
    if (nic->address.is_ethernet)
        snprintf(class, sizeof class, ", traffic class %d", nic->traffic_class);
    snprintf(shown.text, sizeof shown.text, "%s port %d (%s, GID %d, MTU %d%s), with the heap registered by %s%s",
             nic->address.name, nic->port, nic->address.is_ethernet ? "RoCE" : "InfiniBand", nic->gid_index,
             128 << nic->address.mtu, class, network->heap_mr.method,
             network->has_separate_rails ? ", on separate rails" : "");
    return shown;
}

/* Names both ends of a QP for a message. The peer comes first, because it is the PE to blame. */
static oh_network_text_t name_ends(const oh_world_t *world, const oh_qp_state_t *qp)
{
    oh_network_text_t ends;
    const oh_nic_address_t *addresses = world->network.addresses;
    snprintf(ends.text, sizeof ends.text, "PE %d (NIC %s), on queue %u from PE %d (NIC %s),", qp->peer,
             addresses[qp->peer].name, qp->qp_index, world->mesh.pe, addresses[world->mesh.pe].name);
    return ends;
}

static onehop_status_t describe_error(const oh_world_t *world, const oh_qp_state_t *qp)
{
    oh_qp_error_t error = oh_qp_error(qp);
    return OH_ERROR_OF(qp->peer, ONEHOP_ERR_NETWORK,
                       "%s was sent %s that failed: %s (syndrome 0x%02x, vendor 0x%02x); %s", name_ends(world, qp).text,
                       error.operation, error.meaning, error.syndrome, error.vendor_syndrome, error.remedy);
}

static onehop_status_t describe_silence(const oh_world_t *world, const oh_qp_state_t *qp, uint64_t waited)
{
    bool is_roce = world->network.nic.address.is_ethernet;
    return OH_ERROR_OF(qp->peer, ONEHOP_ERR_TIMEOUT,
                       "%s did not answer within %s; check the link between the two NICs%s", name_ends(world, qp).text,
                       oh_format_time(waited).text, is_roce ? ", and ONEHOP_GID_INDEX" : "");
}

static const char *name_step(uint64_t step)
{
    return step == OH_PROBED_FETCH_ADD        ? "a fetch-add gave a wrong result"
           : step == OH_PROBED_COMPARE_SWAP   ? "a compare-swap gave a wrong result"
           : step == OH_PROBED_MASKED_ATOMICS ? "a 32-bit atomic gave a wrong result"
           : step == OH_PROBED_WRITE_AND_READ ? "what was written did not read back"
                                              : "atomics and reads disagree about a word";
}

/* The QP that a kernel's incident names, or NULL if there is no such QP. */
static const oh_qp_state_t *qp_of(const oh_world_t *world, const oh_incident_t *incident)
{
    const oh_qp_set_t *set = &world->network.qp_set;
    for (const oh_qp_state_t *qp = set->states; qp < set->states + set->count; qp++)
        if (qp->peer == incident->detail && qp->qp_index == incident->address)
            return qp;
    return NULL;
}

oh_symptom_t oh_network_symptom(const oh_world_t *world, const oh_failure_record_t *record)
{
    if (record->status == ONEHOP_ERR_TIMEOUT)
        return OH_TIMED_OUT;
    const oh_qp_state_t *qp = qp_of(world, &record->incident);
    return qp && oh_qp_error(qp).syndrome == OH_RETRIES_EXCEEDED ? OH_UNANSWERED : OH_FAULT;
}

onehop_status_t oh_network_describe(const oh_world_t *world, const oh_failure_record_t *record)
{
    const oh_incident_t *incident = &record->incident;
    const oh_qp_state_t *qp = qp_of(world, incident);
    if (incident->cause == OH_ON_ANOTHER_RAIL && (uint32_t)incident->detail < (uint32_t)world->mesh.n_pes)
        return oh_network_refuse_rail(world, "a kernel on", incident->detail);
    if (!qp)
        return OH_ERROR(record->status, "a kernel on PE %d failed on a queue that does not exist", world->mesh.pe);
    if (incident->cause == OH_NIC_REPORTED_ERROR || oh_qp_is_broken(qp))
        return describe_error(world, qp);
    if (incident->cause == OH_NIC_GAVE_WRONG_DATA)
        return OH_ERROR(record->status, "%s failed the self-test: %s; turn off ACS, and set the IOMMU to pass-through",
                        name_ends(world, qp).text, name_step(incident->expected));
    if (incident->cause == OH_WAITED_FOR_ATOMIC)
        return OH_ERROR(
            record->status,
            "%s had a word changed under an atomic for %s; on a busy word use an integer add, which the NIC "
            "does in one step",
            name_ends(world, qp).text, oh_format_time(record->timeout_ns).text);
    return describe_silence(world, qp, record->timeout_ns);
}

void oh_network_watch(oh_world_t *world)
{
    const oh_qp_set_t *set = &world->network.qp_set;
    if (!world->network.is_up || oh_control_is_failing(world->control))
        return;
    for (uint32_t i = 0; i < set->count; i++)
        if (oh_qp_is_broken(&set->states[i])) {
            oh_control_fail(world->control, describe_error(world, &set->states[i]));
            return;
        }
}

onehop_status_t oh_network_drain(oh_world_t *world)
{
    const oh_qp_set_t *set = &world->network.qp_set;
    if (!world->network.is_up)
        return ONEHOP_OK;
    uint64_t deadline = oh_deadline_in(world->options.timeout), warning_time = oh_warning_time();
    for (const oh_qp_state_t *qp = set->states; qp < set->states + set->count; qp++)
        for (uint16_t wqe_end = oh_qp_last_posted(qp); !oh_qp_has_completed(qp, wqe_end);) {
            OH_TRY(oh_control_failure(world->control));
            if (oh_expired(deadline))
                return oh_control_fail(world->control, describe_silence(world, qp, world->options.timeout));
            if (oh_warning_is_due(&warning_time))
                oh_warn_of_wait(world->mesh.pe, oh_pe_list_of(qp->peer).text, "a request to the NIC");
            oh_sleep(OH_MILLISECOND / 50);
        }
    oh_network_watch(world);
    return oh_control_failure(world->control);
}
