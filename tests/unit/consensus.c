/* Survivors agree on the cause and on the list of survivors when several PEs die at once. The PEs are threads, four to
 * a node. */
#include "base/deadline.h"
#include "base/system.h"
#include "bootstrap/control.h"
#include "support.h"

#include <sys/socket.h>

enum { N_PES = 16, PES_A_NODE = 4, NOBODY = 0 };

typedef struct {
    oh_mesh_t mesh;
    int fds[N_PES];
    oh_control_t *control;
    pthread_t thread;
    uint64_t timeout;
    oh_outcome_t cause;
    oh_survivors_t survivors;
    bool is_in_time;
} pe_t;

static void ignore_tick(void *context)
{
    (void)context;
}

static void ignore_failure(void *context, onehop_status_t status)
{
    (void)context;
    (void)status;
}

static void *survive(void *argument)
{
    pe_t *self = argument;
    while (oh_control_failure(self->control) == ONEHOP_OK)
        oh_sleep(OH_MILLISECOND);
    self->cause = oh_outcome_of(oh_control_failure(self->control));
    onehop_unique_id_t id;
    memset(&id, self->mesh.pe, sizeof id);
    self->is_in_time = oh_control_find_survivors(self->control, &id, oh_deadline_in(self->timeout), &self->survivors);
    return NULL;
}

static void connect_all(pe_t *pes, oh_location_t *locations)
{
    for (int pe = 0; pe < N_PES; pe++) {
        locations[pe] = (oh_location_t){pe - pe % PES_A_NODE, pe};
        pes[pe].mesh = (oh_mesh_t){pe, N_PES, 1, locations, pes[pe].fds};
        memset(pes[pe].fds, -1, sizeof pes[pe].fds);
        for (int other = 0, ends[2]; other < pe; other++)
            if (oh_mesh_adjacent(&pes[pe].mesh, other)) {
                CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
                pes[pe].fds[other] = ends[0];
                pes[other].fds[pe] = ends[1];
            }
    }
}

/* `dead` and `late` have a bit for each PE. The late PEs look for survivors only once the others have finished. */
static void lose(unsigned dead, unsigned late)
{
    pe_t pes[N_PES] = {0};
    oh_location_t locations[N_PES];
    connect_all(pes, locations);
    unsigned present = ~dead & ~late & ((1U << N_PES) - 1);
    for (int pe = 0; pe < N_PES; pe++) {
        pes[pe].timeout = late == NOBODY ? 60 * OH_SECOND : OH_SECOND;
        if (!(dead >> pe & 1))
            CHECK_OK(oh_control_open(&pes[pe].mesh, (oh_control_hooks_t){NULL, ignore_tick, ignore_failure},
                                     &pes[pe].control));
        if (present >> pe & 1)
            CHECK_OK(oh_start_thread(&pes[pe].thread, "pe", survive, &pes[pe]));
    }
    /* The live PEs' control planes have taken theirs, so this closes the dead PEs' sockets. */
    for (int pe = 0; pe < N_PES; pe++)
        for (int other = 0; other < N_PES; other++)
            oh_close(&pes[pe].fds[other]);
    const pe_t *lowest = &pes[__builtin_ctz(present)];
    for (int pe = 0; pe < N_PES; pe++) {
        if (!(present >> pe & 1))
            continue;
        pthread_join(pes[pe].thread, NULL);
        int blamed = pes[pe].cause.blamed_pe;
        CHECK(pes[pe].cause.status == ONEHOP_ERR_PEER_LOST && blamed >= 0 && dead >> blamed & 1);
        CHECK_THAT(strcmp(pes[pe].cause.message, lowest->cause.message) == 0, "PE %d, dead %x", pe, dead);
        CHECK(pes[pe].is_in_time && pes[pe].survivors.is_sole_group &&
              *(const char *)&pes[pe].survivors.id == lowest->mesh.pe);
        for (int other = 0; other < N_PES; other++)
            CHECK_THAT(oh_is_survivor(&pes[pe].survivors, other) == (present >> other & 1), "PE %d, dead %x", pe, dead);
    }
    for (int pe = 0; pe < N_PES; pe++)
        if (late >> pe & 1)
            CHECK_OK(oh_start_thread(&pes[pe].thread, "pe", survive, &pes[pe]));
    for (int pe = 0; pe < N_PES; pe++)
        if (late >> pe & 1) {
            pthread_join(pes[pe].thread, NULL);
            CHECK_THAT(!pes[pe].is_in_time, "PE %d, late %x", pe, late);
        }
    for (int pe = 0; pe < N_PES; pe++)
        oh_control_close(pes[pe].control);
}

/* The lower half keeps its connections and sends nothing, so for all that the upper half knows, the lower half goes on
 * too. */
static void cut_in_half(void)
{
    pe_t pes[N_PES] = {0};
    oh_location_t locations[N_PES];
    connect_all(pes, locations);
    for (pe_t *self = pes + N_PES / 2; self < pes + N_PES; self++) {
        self->timeout = 60 * OH_SECOND;
        CHECK_OK(oh_control_open(&self->mesh, (oh_control_hooks_t){NULL, ignore_tick, ignore_failure}, &self->control));
        oh_control_set_heartbeat_timeout(self->control, 2 * OH_SECOND);
        CHECK_OK(oh_start_thread(&self->thread, "pe", survive, self));
    }
    for (const pe_t *self = pes + N_PES / 2; self < pes + N_PES; self++) {
        pthread_join(self->thread, NULL);
        CHECK(self->is_in_time && !self->survivors.is_sole_group && !oh_is_survivor(&self->survivors, 0));
    }
    for (int pe = 0; pe < N_PES; pe++) {
        oh_control_close(pes[pe].control);
        for (int other = 0; other < N_PES; other++)
            oh_close(&pes[pe].fds[other]);
    }
}

int main(void)
{
    const unsigned first = 0x0001, two = 0x0820, first_node = 0x000f, two_nodes = 0xf0f0;
    lose(first, NOBODY);
    lose(two, NOBODY);
    lose(first_node, NOBODY);
    lose(two_nodes, NOBODY);
    lose(two, first);
    lose(first, two_nodes);
    cut_in_half();
    return 0;
}
