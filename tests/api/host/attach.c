/* A program's own buffers as symmetric memory. Needs two PEs or more. */
#include "teamwork.h"

#include "sim/include/gpusim.h"
#include "vmm_buffer.h"

#include <stdlib.h>

enum { UNIT = 2 << 20, TWO_UNITS = 2 * UNIT, MESSAGE = 9001, LAST_WORDS = 16 };

typedef struct {
    char *own, *symmetric;
    size_t bytes;
} buffer_t;

static buffer_t make(size_t bytes)
{
    unsigned fabric = getenv("GPUSIM_FABRIC") ? CU_MEM_HANDLE_TYPE_FABRIC : 0;
    return (buffer_t){make_vmm_buffer(bytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | fabric), NULL, bytes};
}

static onehop_status_t attach(test_t *t, buffer_t *buffer)
{
    return onehop_attach(t->world, buffer->own, buffer->bytes, (void **)&buffer->symmetric);
}

static void discard(test_t *t, buffer_t buffer)
{
    CHECK_OK(onehop_detach(t->world, buffer.symmetric, buffer.bytes));
    free_vmm_buffer(buffer.own, buffer.bytes);
}

static gpusim_holdings_t holdings(test_t *t)
{
    gpusim_holdings_t held = {0};
    test_barrier(t);
    if (t->simulated)
        IN_DRIVER(gpusim_read_holdings)(&held);
    test_barrier(t);
    return held;
}

static void check_holdings(test_t *t, gpusim_holdings_t before)
{
    gpusim_holdings_t now = holdings(t);
    CHECK(now.regions == before.regions && now.handles == before.handles && now.device_bytes == before.device_bytes);
}

/* The calls take the symmetric address, and all is written and checked through the program's own. */
static void check_traffic(test_t *t, buffer_t buffer, uint64_t call)
{
    const size_t put_at = UNIT / 4, got_at = UNIT / 2, words_at = buffer.bytes - LAST_WORDS;
    uint64_t *words = (uint64_t *)(buffer.symmetric + words_at), start[2] = {0, call};
    test_upload_pattern(t, buffer.own, MESSAGE, t->pe, call);
    test_upload(t, buffer.own + words_at, start, sizeof start);
    test_barrier(t);
    CHECK_OK(onehop_put_signal_on_stream(t->world, buffer.symmetric + put_at, buffer.symmetric, MESSAGE, words,
                                         ONEHOP_SET, call + t->pe, t->next, t->stream));
    CHECK_OK(onehop_wait_on_stream(t->world, words, ONEHOP_NE, 0, t->stream));
    CHECK_PATTERN(t, buffer.own + put_at, MESSAGE, t->previous, call);
    CHECK_OK(onehop_get_on_stream(t->world, buffer.symmetric + got_at, buffer.symmetric, MESSAGE, t->next, t->stream));
    CHECK_PATTERN(t, buffer.own + got_at, MESSAGE, t->next, call);
    CHECK_OK(onehop_atomic_on_stream(t->world, ONEHOP_ATOMIC_ADD, ONEHOP_U64, words + 1, 100 + t->pe, 0, NULL, t->next,
                                     t->stream));
    CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
    uint64_t end[2] = {0};
    test_download(t, end, buffer.own + words_at, sizeof end);
    CHECK(end[0] == call + t->previous && end[1] == call + 100 + t->previous);
    test_barrier(t);
}

static void check_world(test_t *t)
{
    int pes[MAX_PES];
    check_team(t, t->world, pes, list_pes(t, 0, 1, pes));
}

static void attached_and_detached(test_t *t)
{
    gpusim_holdings_t before = holdings(t);
    buffer_t low = make(UNIT), high = make(TWO_UNITS);
    test_upload_pattern(t, low.own, MESSAGE, t->pe, 1);
    CHECK_OK(attach(t, &low));
    CHECK_PATTERN(t, low.symmetric, MESSAGE, t->pe, 1);
    char *theirs = onehop_peer_ptr(t->world, low.symmetric, t->next);
    CHECK(theirs || strcmp(onehop_network_mode(t->world), "none") != 0);
    if (theirs)
        CHECK_PATTERN(t, theirs, MESSAGE, t->next, 1);
    CHECK_OK(attach(t, &high));
    check_traffic(t, low, 2);
    check_traffic(t, high, 3);
    check_world(t);

    discard(t, high);
    CHECK_ERROR(onehop_put_on_stream(t->world, high.symmetric, low.own, 8, t->next, t->stream), ONEHOP_ERR_INVALID,
                "not in the heap");
    check_traffic(t, low, 4);
    high = make(UNIT);
    CHECK_OK(attach(t, &high));
    CHECK(high.symmetric == low.symmetric + UNIT);
    discard(t, low);
    CHECK_ERROR(onehop_detach(t->world, low.symmetric, UNIT), ONEHOP_ERR_INVALID, "detached already");
    check_traffic(t, high, 5);
    discard(t, high);
    check_holdings(t, before);
    check_world(t);

    buffer_t left = make(TWO_UNITS); /* for onehop_finalize to detach */
    CHECK_OK(attach(t, &left));
    CHECK(left.symmetric == low.symmetric);
    check_traffic(t, left, 6);
    free_vmm_buffer(left.own, left.bytes);
}

/* As a program that replaces its oldest buffer, for more bytes in all than the annex has. */
static void the_oldest_goes_first(test_t *t)
{
    gpusim_holdings_t before = holdings(t);
    buffer_t big = make(TWO_UNITS), top = make(UNIT);
    CHECK_OK(attach(t, &big));
    CHECK_OK(attach(t, &top));
    uint64_t with_both = holdings(t).device_bytes;
    discard(t, big);
    CHECK(!t->simulated || holdings(t).device_bytes < with_both);
    check_traffic(t, top, 1);

    buffer_t oldest = top;
    for (uint64_t round = 0; round < 5; round++) {
        buffer_t newest = make(UNIT);
        CHECK_OK(attach(t, &newest));
        CHECK(newest.symmetric == big.symmetric + round % 2 * UNIT);
        check_traffic(t, oldest, 2 + 2 * round);
        discard(t, oldest);
        check_traffic(t, newest, 3 + 2 * round);
        oldest = newest;
    }
    discard(t, oldest);
    check_holdings(t, before);
}

static void a_failure_in_a_gap_harms_nothing(test_t *t)
{
    if (!t->simulated || t->threaded)
        return;
    buffer_t low = make(UNIT), high = make(UNIT);
    CHECK_OK(attach(t, &low));
    CHECK_OK(attach(t, &high));
    CHECK_OK(onehop_detach(t->world, low.symmetric, UNIT));
    gpusim_holdings_t before = holdings(t);
    CHECK(t->pe > 0 || IN_DRIVER(gpusim_inject)("GPUSIM_FAIL", "call=cuMemSetAccess"));
    CHECK(attach(t, &low) != ONEHOP_OK && strstr(onehop_last_error(), test_pe_name(0)));
    check_holdings(t, before);
    check_traffic(t, high, 1);
    CHECK_OK(attach(t, &low));
    check_traffic(t, low, 2);
    discard(t, low); /* onehop_finalize gets a gap */
    free_vmm_buffer(high.own, UNIT);
}

/* The last PE alone makes most of them. */
static void mistakes_harm_nothing(test_t *t)
{
    const bool errs = t->pe == t->n_pes - 1;
    onehop_team_t *team;
    CHECK_OK(onehop_team_split(t->world, 0, 0, &team));
    gpusim_holdings_t before = holdings(t);
    buffer_t one = make(UNIT), two = make(TWO_UNITS), unshared = {make_vmm_buffer(UNIT, 0), NULL, UNIT};
    void *plain = test_device_memory(t, UNIT), *given;
    CHECK_ERROR(onehop_attach(t->world, errs ? plain : one.own, UNIT, &given), ONEHOP_ERR_INVALID, "cuMemCreate");
    CHECK_ERROR(onehop_attach(t->world, errs ? NULL : one.own, UNIT, &given), ONEHOP_ERR_INVALID, "cuMemCreate");
    CHECK_ERROR(onehop_attach(t->world, one.own, UNIT, errs ? NULL : &given), ONEHOP_ERR_INVALID, "is NULL");
    CHECK_ERROR(onehop_attach(t->world, one.own, UNIT - errs, &given), ONEHOP_ERR_INVALID, "granularity");
    CHECK_ERROR(onehop_attach(t->world, errs ? two.own : one.own, UNIT, &given), ONEHOP_ERR_INVALID,
                "one whole allocation");
    CHECK_ERROR(attach(t, errs ? &two : &one), ONEHOP_ERR_MISMATCH, "differ in size");
    if (!t->threaded)
        CHECK_ERROR(attach(t, errs ? &unshared : &one), ONEHOP_ERR_INVALID,
                    "requestedHandleTypes = CU_MEM_HANDLE_TYPE_");
    CHECK_ERROR(onehop_attach(team, one.own, UNIT, &given), ONEHOP_ERR_INVALID, "pass the world");

    CHECK_OK(attach(t, &one));
    CHECK_ERROR(onehop_attach(t->world, one.symmetric, UNIT, &given), ONEHOP_ERR_INVALID, "already");
    CHECK_OK(attach(t, &two));
    CHECK_ERROR(onehop_attach(t->world, one.own, UNIT, &given), ONEHOP_ERR_NOMEM, "annex_size");
    CHECK_ERROR(onehop_detach(t->world, errs ? one.own : one.symmetric, UNIT), ONEHOP_ERR_INVALID, "not an address");
    CHECK_ERROR(onehop_detach(t->world, one.symmetric, UNIT + errs), ONEHOP_ERR_INVALID, "that were attached");
    buffer_t named = errs ? two : one;
    CHECK_ERROR(onehop_detach(t->world, named.symmetric, named.bytes), ONEHOP_ERR_MISMATCH, "different buffers");
    check_traffic(t, two, 1);
    discard(t, two);
    discard(t, one);
    free_vmm_buffer(unshared.own, UNIT);
    check_holdings(t, before);
}

/* Each step fails once on the last PE. Descriptors left over from a try would map the wrong buffer in the next. */
static void failed_calls_harm_nothing(test_t *t)
{
    static const char *const rules[] = {"call=cuMemExportToShareableHandle", "call=cuMemImportFromShareableHandle",
                                        "call=cuMemMap", "call=cuMemSetAccess"};
    if (!t->simulated || t->threaded)
        return;
    gpusim_holdings_t before = holdings(t);
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        buffer_t buffer = make(UNIT);
        CHECK(t->pe < t->n_pes - 1 || IN_DRIVER(gpusim_inject)("GPUSIM_FAIL", rules[i]));
        CHECK(attach(t, &buffer) != ONEHOP_OK && strstr(onehop_last_error(), test_pe_name(t->n_pes - 1)));
        free_vmm_buffer(buffer.own, UNIT);
        check_holdings(t, before);
    }
    buffer_t buffer = make(UNIT);
    CHECK_OK(attach(t, &buffer));
    check_traffic(t, buffer, 1);
    discard(t, buffer);
}

static void refused_by_the_nic(test_t *t)
{
    buffer_t low = make(UNIT), high = make(UNIT);
    CHECK_OK(attach(t, &low));
    if (t->simulated && strcmp(onehop_network_mode(t->world), "none") != 0) {
        gpusim_holdings_t before = holdings(t);
        CHECK(t->pe > 0 || IN_DRIVER(gpusim_inject)("GPUSIM_FAIL", "call=ibv_reg_dmabuf_mr"));
        CHECK_ERROR(attach(t, &high), ONEHOP_ERR_UNSUPPORTED, "nvidia-peermem cannot do this");
        check_holdings(t, before);
        check_traffic(t, low, 1);
    }
    CHECK_OK(attach(t, &high));
    check_traffic(t, high, 2);
    discard(t, high);
    discard(t, low);
}

static const test_case_t cases[] = {
    {"attached_and_detached", attached_and_detached, "annex_size=6M", false},
    {"the_oldest_goes_first", the_oldest_goes_first, "annex_size=6M", false},
    {"a_failure_in_a_gap_harms_nothing", a_failure_in_a_gap_harms_nothing, "annex_size=6M", false},
    {"mistakes_harm_nothing", mistakes_harm_nothing, "annex_size=6M", false},
    {"failed_calls_harm_nothing", failed_calls_harm_nothing, "annex_size=6M", false},
    {"refused_by_the_nic", refused_by_the_nic, "annex_size=6M", false},
};
TEST_MAIN(cases)
