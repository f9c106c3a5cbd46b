/* AllReduces of every count from 0 to 1025, on teams of every size, write nothing outside their buffers. */
#include "teamwork.h"

enum { MAX_COUNT = 1025, GUARD = 5, N_FLOATS = (MAX_COUNT + 1) * (MAX_COUNT + 2 * GUARD) / 2 + GUARD };

static void sum_on_first_pes(test_t *t, int n_members, float *in, float *out)
{
    onehop_team_t *team;
    CHECK_OK(onehop_team_split(t->world, t->pe < n_members ? 0 : ONEHOP_NO_TEAM, 0, &team));
    if (!team)
        return;
    float *terms = malloc(N_FLOATS * sizeof *terms),
          *expected = (float *)test_pattern(N_FLOATS * sizeof *out, t->pe, 0);
    CHECK(terms);
    for (int i = 0; i < N_FLOATS; i++)
        terms[i] = term_of(t->pe, i);
    test_upload(t, in, terms, N_FLOATS * sizeof *in);
    test_upload(t, out, expected, N_FLOATS * sizeof *out);
    for (int count = 0, at = GUARD; count <= MAX_COUNT; at += count + GUARD, count++) {
        CHECK_OK(
            onehop_allreduce_on_stream(team, out + at, in + at, (size_t)count, ONEHOP_FP32, ONEHOP_SUM, t->stream));
        for (int i = at; i < at + count; i++) {
            expected[i] = 0;
            for (int pe = 0; pe < n_members; pe++)
                expected[i] += term_of(pe, i);
        }
    }
    CHECK_BYTES(t, out, expected, N_FLOATS * sizeof *out, "the sums and their guards");
    CHECK_BYTES(t, in, terms, N_FLOATS * sizeof *in, "the terms");
    CHECK_OK(onehop_team_destroy(team));
    free(terms);
    free(expected);
}

static void every_count_and_team_size(test_t *t)
{
    float *in = test_device_memory(t, N_FLOATS * sizeof *in), *out = test_device_memory(t, N_FLOATS * sizeof *out);
    for (int n_members = 1; n_members <= t->n_pes; n_members++)
        sum_on_first_pes(t, n_members, in, out);
}

static const test_case_t cases[] = {{"every_count_and_team_size", every_count_and_team_size, NULL, false}};
TEST_MAIN(cases)
