/* The control plane among PEs that are each a node, so that messages are forwarded. Every connection goes through a
 * relay that delays and splits its traffic. */
#include "base/deadline.h"
#include "base/system.h"
#include "bootstrap/host_group.h"
#include "support.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { N_PES = 12, N_ROUNDS = 25, MAX_BYTES = 3000 };

typedef struct {
    int from, to;
    pthread_t thread;
} relay_t;

static relay_t relays[N_PES * N_PES];
static int n_relays;
static oh_location_t locations[N_PES];
static int fds[N_PES][N_PES];
static oh_mesh_t meshes[N_PES];

static void *run_relay(void *argument)
{
    const relay_t *relay = argument;
    uint64_t seed = (uint64_t)(relay - relays);
    char piece[1024];
    for (ssize_t got; (got = read(relay->from, piece, 1 + draw(&seed, draw(&seed, 2) ? 30 : sizeof piece))) > 0;) {
        if (draw(&seed, 16) == 0)
            oh_sleep(draw(&seed, 2 * OH_MILLISECOND));
        if (send(relay->to, piece, (size_t)got, MSG_NOSIGNAL) != got)
            break;
    }
    shutdown(relay->to, SHUT_WR);
    return NULL;
}

static void connect_through_relay(int a, int b)
{
    int near[2], far[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, near) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, far) == 0);
    fds[a][b] = near[0];
    fds[b][a] = far[0];
    relays[n_relays] = (relay_t){.from = near[1], .to = far[1]};
    relays[n_relays + 1] = (relay_t){.from = far[1], .to = near[1]};
    for (int end = n_relays + 2; n_relays < end; n_relays++)
        CHECK_OK(oh_start_thread(&relays[n_relays].thread, "relay", run_relay, &relays[n_relays]));
}

static void fill(char *payload, size_t bytes, int round, int pe)
{
    uint64_t seed = (uint64_t)round * N_PES + (uint64_t)pe;
    for (size_t i = 0; i < bytes; i++)
        payload[i] = (char)draw(&seed, 256);
}

static void exchange(const oh_host_group_t *group, int round)
{
    char mine[MAX_BYTES], all[N_PES * MAX_BYTES], expected[MAX_BYTES];
    uint64_t seed = (uint64_t)round + group->tag;
    size_t bytes = 1 + draw(&seed, MAX_BYTES);
    fill(mine, bytes, round, group->world_pes[group->pe]);
    CHECK_OK(oh_host_allgather(group, OH_CALL_MALLOC, ONEHOP_OK, all, mine, bytes));
    for (int member = 0; member < group->n_pes; member++) {
        fill(expected, bytes, round, group->world_pes[member]);
        CHECK_THAT(memcmp(all + (size_t)member * bytes, expected, bytes) == 0, "round %d, member %d", round, member);
    }
}

static void ignore_tick(void *context)
{
    (void)context;
}

static void refuse_failure(void *context, onehop_status_t status)
{
    (void)context;
    CHECK_THAT(false, "the world failed with status %d", status);
}

static void *run_pe(void *argument)
{
    oh_mesh_t *mesh = argument;
    oh_control_t *control;
    CHECK_OK(oh_control_open(mesh, (oh_control_hooks_t){NULL, ignore_tick, refuse_failure}, &control));
    int pe = mesh->pe, everyone[N_PES], every_third[] = {0, 3, 6, 9};
    for (int i = 0; i < N_PES; i++)
        everyone[i] = i;
    oh_host_group_t world = {control, 100, 60 * OH_SECOND, pe, N_PES, everyone};
    oh_host_group_t team = {control, 200, 60 * OH_SECOND, pe / 3, 4, every_third};
    for (int round = 0; round < N_ROUNDS; round++) {
        exchange(&world, round);
        if (pe % 3 == 0)
            exchange(&team, round);
    }
    CHECK_ERROR(oh_host_agree(&world, OH_CALL_INIT, pe >= 4 ? OH_ERROR(ONEHOP_ERR_NOMEM, "cause %d", pe) : ONEHOP_OK),
                ONEHOP_ERR_NOMEM, "PE 4: cause 4");
    CHECK_ERROR(oh_host_agree(&world, pe == 2 ? OH_CALL_MALLOC : OH_CALL_HOST_BARRIER, ONEHOP_OK), ONEHOP_ERR_MISMATCH,
                "PE 2 is in onehop_malloc");
    exchange(&world, N_ROUNDS);
    CHECK_OK(oh_host_final_barrier(&world, OH_CALL_FINALIZE));
    oh_control_close(control);
    return NULL;
}

static void exchanges_survive_a_slow_relay(void)
{
    pthread_t threads[N_PES];
    memset(fds, -1, sizeof fds);
    for (int pe = 0; pe < N_PES; pe++) {
        locations[pe] = (oh_location_t){pe, pe};
        meshes[pe] = (oh_mesh_t){pe, N_PES, 1, locations, fds[pe]};
        for (int other = 0; other < pe; other++)
            if (oh_mesh_adjacent(&meshes[pe], other))
                connect_through_relay(pe, other);
    }
    CHECK(!oh_mesh_adjacent(&meshes[0], 3));
    for (int pe = 0; pe < N_PES; pe++)
        CHECK_OK(oh_start_thread(&threads[pe], "pe", run_pe, &meshes[pe]));
    for (int pe = 0; pe < N_PES; pe++)
        pthread_join(threads[pe], NULL);
    for (int i = 0; i < n_relays; i++)
        pthread_join(relays[i].thread, NULL);
}

static void connections_and_hops_are_logarithmic(int n_pes)
{
    int log2 = 0, connections = 0;
    while (1 << log2 < n_pes)
        log2++;
    oh_location_t *own_nodes = calloc((size_t)n_pes, sizeof *own_nodes);
    CHECK(own_nodes);
    for (int pe = 0; pe < n_pes; pe++)
        own_nodes[pe].node = pe;
    const oh_mesh_t start = {.pe = n_pes / 3, .n_pes = n_pes, .locations = own_nodes};
    for (int target = 0; target < n_pes; target++) {
        connections += oh_mesh_adjacent(&start, target);
        oh_mesh_t at = start;
        for (int hops = 1; at.pe != target; hops++) {
            int next = oh_mesh_next_hop(&at, target);
            CHECK(hops <= log2 && oh_mesh_adjacent(&at, next));
            at.pe = next;
        }
    }
    CHECK(connections <= 2 * log2);
    free(own_nodes);
}

static void release_slowly(void *released, onehop_status_t status)
{
    *(atomic_int *)released = status;
    oh_sleep(100 * OH_MILLISECOND);
}

static void *abort_world(void *control)
{
    oh_control_fail(control, OH_ERROR_OF(5, ONEHOP_ERR_ABORTED, "PE 7 is only named in the cause"));
    return NULL;
}

/* Otherwise a kernel that the hook has released could be followed by a check that finds nothing wrong. */
static void who_was_released_learns_why(void)
{
    oh_location_t place = {0, 0};
    int fd = -1;
    oh_mesh_t mesh = {0, 1, 1, &place, &fd};
    atomic_int released = ONEHOP_OK;
    oh_control_t *control;
    pthread_t thread;
    CHECK_OK(oh_control_open(&mesh, (oh_control_hooks_t){&released, ignore_tick, release_slowly}, &control));
    CHECK_OK(oh_start_thread(&thread, "abort", abort_world, control));
    while (released == ONEHOP_OK)
        oh_sleep(OH_MILLISECOND);
    CHECK_ERROR(oh_control_failure(control), ONEHOP_ERR_ABORTED, "the cause");
    oh_outcome_t failure = oh_outcome_of(oh_control_failure(control));
    CHECK(failure.blamed_pe == 5 && !failure.has_abort_code);
    CHECK(oh_outcome_of(OH_ERROR(ONEHOP_ERR_ABORTED, "PE 7 aborted the job with code 3")).blamed_pe == OH_NO_PE);
    pthread_join(thread, NULL);
    oh_control_close(control);
}

int main(void)
{
    who_was_released_learns_why();
    for (int n_pes = 1; n_pes < 20000; n_pes += 1 + n_pes / 8)
        connections_and_hops_are_logarithmic(n_pes);
    exchanges_survive_a_slow_relay();
    return 0;
}
