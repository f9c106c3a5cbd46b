/* Meeting, and messages of any length between the survey's processes. */
#include "crew.h"

#include "base/deadline.h"
#include "base/system.h"
#include "bootstrap/host_group.h"
#include "bootstrap/launch/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TAG = 100 };

int status_if_broken = EXIT_INCOMPLETE;

void break_off(const char *format, ...)
{
    char text[2 * OH_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "onehop survey: %s\n", text);
    exit(status_if_broken);
}

static void require(onehop_status_t status)
{
    if (status != ONEHOP_OK)
        break_off("%s", oh_message());
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        break_off("the host is out of memory");
    return memory;
}

static void ignore_tick(void *context)
{
    (void)context;
}

static void ignore_failure(void *context, onehop_status_t status)
{
    (void)context, (void)status;
}

void crew_meet(crew_t *crew, uint64_t step_limit)
{
    oh_rendezvous_t rendezvous;
    require(oh_options_read(NULL, &crew->options));
    require(oh_rendezvous_open(&(onehop_config_t){0}, crew->options.timeout, &rendezvous));
    require(oh_mesh_connect(&rendezvous, crew->options.interface.text, &crew->mesh));
    oh_rendezvous_close(&rendezvous);
    require(oh_control_open(&crew->mesh, (oh_control_hooks_t){NULL, ignore_tick, ignore_failure}, &crew->control));
    /* A PE that waits for its next order may have to wait for two steps: the end of one, and one that it sits out. */
    crew->patience = oh_later(oh_later(step_limit, step_limit), 120 * OH_SECOND);

    const uint64_t own_host = oh_host_key();
    if (crew->mesh.pe != 0)
        crew_send(crew, 0, &own_host, sizeof own_host);
    for (int pe = 1; crew->mesh.pe == 0 && pe < crew->mesh.n_pes; pe++) {
        uint64_t host;
        crew_receive(crew, pe, &host, sizeof host);
        crew->spans_hosts |= host != own_host;
    }
}

void crew_part(crew_t *crew)
{
    int *pes = allocate((size_t)crew->mesh.n_pes, sizeof *pes);
    for (int pe = 0; pe < crew->mesh.n_pes; pe++)
        pes[pe] = pe;
    const oh_host_group_t all = {crew->control, crew->mesh.id, crew->patience, crew->mesh.pe, crew->mesh.n_pes, pes};
    require(oh_host_final_barrier(&all, OH_CALL_FINALIZE));
    oh_control_close(crew->control);
    oh_mesh_free(&crew->mesh);
    free(pes);
}

void crew_send(const crew_t *crew, int to, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += OH_MAX_MESSAGE_BYTES)
        require(oh_control_send(crew->control, to, TAG, (const char *)data + done,
                                OH_MIN(bytes - done, (size_t)OH_MAX_MESSAGE_BYTES), -1));
}

void crew_receive(const crew_t *crew, int from, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += OH_MAX_MESSAGE_BYTES) {
        const size_t expected = OH_MIN(bytes - done, (size_t)OH_MAX_MESSAGE_BYTES);
        oh_message_t *message = oh_control_receive(crew->control, from, TAG, oh_deadline_in(crew->patience));
        if (!message) {
            require(oh_control_failure(crew->control));
            break_off("PE %d does not answer; see whether its node has stopped", from);
        }
        if (message->frame.bytes != expected)
            break_off("PE %d runs another version of onehop; install one version on all nodes", from);
        memcpy((char *)data + done, message->data, expected);
        oh_message_free(message);
    }
}

void crew_send_text(const crew_t *crew, int to, const char *text)
{
    const uint64_t length = strlen(text);
    crew_send(crew, to, &length, sizeof length);
    crew_send(crew, to, text, length);
}

char *crew_receive_text(const crew_t *crew, int from)
{
    uint64_t length;
    crew_receive(crew, from, &length, sizeof length);
    char *text = allocate(length + 1, 1);
    crew_receive(crew, from, text, length);
    return text;
}

onehop_unique_id_t crew_new_id(const crew_t *crew)
{
    const char *named = crew->options.interface.text;
    onehop_unique_id_t id;
    require(oh_job_new_unique_id(*named || !crew->spans_hosts ? named : "auto", &id));
    return id;
}

bool crew_leads_node(const crew_t *crew, int pe)
{
    return crew->mesh.locations[pe].node == pe;
}

int crew_count_nodes(const crew_t *crew)
{
    int count = 0;
    for (int pe = 0; pe < crew->mesh.n_pes; pe++)
        count += crew_leads_node(crew, pe);
    return count;
}
