/* Checks that a team works, for cases that make teams and worlds. */
#ifndef TESTS_API_HOST_TEAMWORK_H
#define TESTS_API_HOST_TEAMWORK_H
#include "bytes.h"

enum { MAX_PES = 16 };

static inline float term_of(int world_pe, int index)
{
    return (float)(test_hash((uint64_t)world_pe, (uint64_t)index, 0) % 1000);
}

/* Collective on `team`, whose members must be `pes` of the test's world, in that order. */
static inline void check_allreduce(test_t *t, onehop_team_t *team, const int *pes, int n_pes)
{
    enum { COUNT = 1003 };
    float terms[COUNT], sums[COUNT] = {0}, *data = test_device_memory(t, sizeof terms);
    for (int i = 0; i < COUNT; i++) {
        terms[i] = term_of(t->pe, i);
        for (int member = 0; member < n_pes; member++)
            sums[i] += term_of(pes[member], i);
    }
    test_upload(t, data, terms, sizeof terms);
    CHECK_OK(onehop_allreduce_on_stream(team, data, data, COUNT, ONEHOP_FP32, ONEHOP_SUM, t->stream));
    CHECK_BYTES(t, data, sums, sizeof sums, "the team's sums");
}

/* The same, and passes a message round the team in a block of its own. */
static inline void check_team(test_t *t, onehop_team_t *team, const int *pes, int n_pes)
{
    const size_t bytes = 777;
    int me = onehop_my_pe(team);
    CHECK(onehop_n_pes(team) == n_pes && me >= 0 && me < n_pes && pes[me] == t->pe);
    CHECK(onehop_dev(team).pe == me && onehop_dev(team).n_pes == n_pes);
    void *inbox, *message = test_device_memory(t, bytes);
    CHECK_OK(onehop_malloc(team, bytes, &inbox));
    test_upload_pattern(t, message, bytes, t->pe, (uint64_t)n_pes);
    CHECK_OK(onehop_put_on_stream(team, inbox, message, bytes, (me + 1) % n_pes, t->stream));
    CHECK_OK(onehop_barrier_on_stream(team, t->stream));
    CHECK_PATTERN(t, inbox, bytes, pes[(me + n_pes - 1) % n_pes], (uint64_t)n_pes);
    check_allreduce(t, team, pes, n_pes);
    CHECK_OK(onehop_host_barrier(team));
    CHECK_OK(onehop_free(team, inbox));
}

/* Lists first, first + stride ... as far as the world goes, and gives their number. */
static inline int list_pes(const test_t *t, int first, int stride, int pes[MAX_PES])
{
    int n_pes = 0;
    CHECK(t->n_pes <= MAX_PES);
    for (int pe = first; pe >= 0 && pe < t->n_pes; pe += stride)
        pes[n_pes++] = pe;
    return n_pes;
}

/* Fails unless every team's scratch and every block is back in the default heap. */
static inline void check_heap_is_empty(test_t *t)
{
    test_barrier(t);
    CHECK_OK(onehop_free(t->world, test_symmetric_memory(t, 64 << 20)));
}

#endif
