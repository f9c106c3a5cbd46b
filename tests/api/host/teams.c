/* Making, using and destroying teams. Needs four PEs or more, on one node. */
#include "teamwork.h"

#include <limits.h>

static onehop_team_t *split(onehop_team_t *parent, int color, int key)
{
    onehop_team_t *team = parent;
    CHECK_OK(onehop_team_split(parent, color, key, &team));
    return team;
}

static onehop_team_t *create(onehop_team_t *parent, const int *pes, int n_pes)
{
    onehop_team_t *team;
    CHECK_OK(onehop_team_create(parent, pes, n_pes, &team));
    return team;
}

static void check_strided(test_t *t, onehop_team_t *team, int first, int stride)
{
    int pes[MAX_PES] = {0}, n_pes = list_pes(t, first, stride, pes);
    check_team(t, team, pes, n_pes);
    CHECK(onehop_n_channels(team) == onehop_n_channels(t->world));
    for (int i = 0; i < n_pes; i++)
        CHECK(onehop_team_translate_pe(team, i, t->world) == pes[i] &&
              onehop_team_translate_pe(t->world, pes[i], team) == i);
}

static void split_by_colour_and_key(test_t *t)
{
    int last = t->n_pes - 1;
    check_strided(t, split(t->world, 0, 7), 0, 1);
    check_strided(t, split(t->world, INT_MAX, -t->pe), last, -1);
    check_strided(t, split(t->world, t->pe % 2, 0), t->pe % 2, 2);
    check_strided(t, split(t->world, (last - t->pe) % 3, -t->pe), last - (last - t->pe) % 3, -3);
    check_strided(t, split(t->world, t->pe, 0), t->pe, MAX_PES);

    int pes[MAX_PES], n_odd = list_pes(t, 1, 2, pes), evens[MAX_PES], n_even = list_pes(t, 0, 2, evens);
    memcpy(pes + n_odd, evens, (size_t)n_even * sizeof *evens);
    check_team(t, split(t->world, 0, t->pe % 2 ? INT_MIN : INT_MAX), pes, t->n_pes);
}

static void no_team(test_t *t)
{
    CHECK(split(t->world, ONEHOP_NO_TEAM, 0) == NULL);
    onehop_team_t *team = split(t->world, t->pe == 0 ? ONEHOP_NO_TEAM : 3, 0);
    CHECK((team == NULL) == (t->pe == 0));
    if (team)
        check_strided(t, team, 1, 1);
    CHECK_OK(onehop_team_destroy(team));
    check_heap_is_empty(t);
}

static void node_and_rail(test_t *t)
{
    onehop_team_t *node, *rail;
    CHECK_OK(onehop_team_split_node(t->world, &node));
    CHECK_OK(onehop_team_split_rail(t->world, &rail));
    check_strided(t, node, 0, 1);
    check_strided(t, rail, t->pe, MAX_PES);
}

/* The others are already in the world's next collective. */
static void only_members_create(test_t *t)
{
    const int pes[] = {3, 0, 2};
    if (t->pe == 0 || t->pe == 2 || t->pe == 3)
        for (int twice = 0; twice < 2; twice++)
            check_team(t, create(t->world, pes, 3), pes, 3);
    if (t->pe == 1)
        check_team(t, create(t->world, &t->pe, 1), &t->pe, 1);
    check_strided(t, t->world, 0, 1);
}

/* Their blocks may share offsets, and the world's next one must clear them all. */
static void disjoint_teams_at_different_times(test_t *t)
{
    const size_t bytes = t->pe % 2 ? 100000 : 3000;
    int pes[MAX_PES], n_pes = list_pes(t, t->pe % 2, 2, pes);
    onehop_team_t *team = NULL;
    void *block = NULL;
    for (int parity = 0; parity < 2; parity++) {
        if (t->pe % 2 == parity) {
            team = create(t->world, pes, n_pes);
            CHECK_OK(onehop_malloc(team, bytes, &block));
            test_upload_pattern(t, block, bytes, t->pe, 0);
        }
        test_barrier(t);
    }
    check_strided(t, split(t->world, 0, 0), 0, 1);
    check_team(t, team, pes, n_pes);
    CHECK_PATTERN(t, block, bytes, t->pe, 0);
}

static void overlapping_teams(test_t *t)
{
    onehop_team_t *with_next = NULL, *with_previous = NULL;
    for (int first = 0; first < t->n_pes; first++) {
        const int pair[] = {first, (first + 1) % t->n_pes};
        if (first == t->pe)
            with_next = create(t->world, pair, 2);
        if (first == t->previous)
            with_previous = create(t->world, pair, 2);
    }
    for (int first = 0; first < t->n_pes; first++)
        if (first == t->pe || first == t->previous)
            check_team(t, first == t->pe ? with_next : with_previous, (int[]){first, (first + 1) % t->n_pes}, 2);
    CHECK(onehop_team_translate_pe(with_next, 0, with_previous) == 1);
    CHECK(onehop_team_translate_pe(with_next, 1, with_previous) == -1);
    CHECK(onehop_team_translate_pe(with_next, 2, t->world) == -1);
    CHECK(onehop_team_translate_pe(with_next, -1, t->world) == -1);
}

/* A parent's blocks and children live on after it. */
static void nested(test_t *t)
{
    int last = t->n_pes - 1;
    onehop_team_t *reversed = split(t->world, 0, -t->pe), *half = split(reversed, onehop_my_pe(reversed) % 2, 0);
    onehop_team_t *listed = onehop_my_pe(reversed) < 2 ? create(reversed, (int[]){1, 0}, 2) : NULL;
    void *block;
    CHECK_OK(onehop_malloc(reversed, 100, &block));
    CHECK_OK(onehop_team_destroy(reversed));
    check_strided(t, half, last - (last - t->pe) % 2, -2);
    if (listed)
        check_strided(t, listed, last - 1, 1);
    test_upload_pattern(t, onehop_peer_ptr(t->world, block, t->next), 100, t->pe, 0);
    test_barrier(t);
    CHECK_PATTERN(t, block, 100, t->previous, 0);
    CHECK_OK(onehop_free(half, block));
    CHECK_OK(onehop_team_destroy(half));
    CHECK_OK(onehop_team_destroy(listed));
    check_heap_is_empty(t);
}

/* A new team gets the old one's scratch, with counts and epochs that start again. */
static void scratch_is_reused(test_t *t)
{
    int pes[MAX_PES], n_pes = list_pes(t, 0, 1, pes);
    for (int round = 1; round <= 4; round++) {
        onehop_team_t *team = split(t->world, 0, 0);
        test_sleep_ms(round == t->pe ? 10 : 0);
        for (int call = 0; call < round; call++)
            check_team(t, team, pes, n_pes);
        CHECK_OK(onehop_team_destroy(team));
    }
}

static void bad_arguments_harm_nothing(test_t *t)
{
    const onehop_status_t invalid = ONEHOP_ERR_INVALID;
    onehop_team_t *world = t->world, *team = world;
    CHECK_ERROR(onehop_team_split(world, t->pe == 2 ? -2 : 0, 0, &team), invalid, "PE 2");
    CHECK_ERROR(onehop_team_split(world, 0, 0, t->pe == 1 ? NULL : &team), invalid, "PE 1");
    CHECK_ERROR(onehop_team_create(world, &t->pe, 0, &team), invalid, "n_pes");
    CHECK_ERROR(onehop_team_create(world, &t->pe, t->n_pes + 1, &team), invalid, "n_pes");
    CHECK_ERROR(onehop_team_create(world, &t->next, 1, &team), invalid, "not in the list");
    CHECK_ERROR(onehop_team_create(world, (int[]){t->pe, t->pe}, 2, &team), invalid, "once");
    CHECK_ERROR(onehop_team_create(world, (int[]){t->pe, t->n_pes}, 2, &team), invalid, "entry 1");
    CHECK_ERROR(onehop_team_create(world, (int[]){-1, t->pe}, 2, &team), invalid, "entry 0");
    CHECK_ERROR(onehop_team_create(world, &t->pe, 1, NULL), invalid, "NULL");
    if (t->pe < 2)
        CHECK_ERROR(onehop_team_create(world, (int[]){t->pe, 1 - t->pe}, 2, &team), ONEHOP_ERR_MISMATCH, "orders");
    CHECK(team == world);
    CHECK_ERROR(onehop_team_destroy(world), invalid, "onehop_finalize");
    team = split(world, 0, 0);
    CHECK_ERROR(onehop_finalize(team), invalid, "onehop_team_destroy");
    check_strided(t, team, 0, 1);
    CHECK_OK(onehop_team_destroy(team));
    check_heap_is_empty(t);
}

static void many_at_once(test_t *t)
{
    enum { N_TEAMS = 128 };
    onehop_team_t *teams[N_TEAMS];
    for (int i = 0; i < N_TEAMS; i++)
        teams[i] = split(t->world, 0, (t->pe + i) % t->n_pes);
    for (int i = 0; i < N_TEAMS; i++)
        CHECK_OK(onehop_barrier_on_stream(teams[i], t->stream));
    test_finish(t);
    for (int i = 0; i < N_TEAMS; i++)
        CHECK_OK(onehop_team_destroy(teams[(i + 31 * t->pe) % N_TEAMS]));
    check_heap_is_empty(t);
}

static const test_case_t cases[] = {
    {"split_by_colour_and_key", split_by_colour_and_key, NULL, false},
    {"no_team", no_team, NULL, false},
    {"node_and_rail", node_and_rail, NULL, false},
    {"only_members_create", only_members_create, NULL, false},
    {"disjoint_teams_at_different_times", disjoint_teams_at_different_times, NULL, false},
    {"overlapping_teams", overlapping_teams, NULL, false},
    {"nested", nested, NULL, false},
    {"scratch_is_reused", scratch_is_reused, NULL, false},
    {"bad_arguments_harm_nothing", bad_arguments_harm_nothing, NULL, false},
    {"many_at_once", many_at_once, "scratch_size=64K", false},
};
TEST_MAIN(cases)
