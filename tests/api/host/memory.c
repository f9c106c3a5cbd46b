/* The symmetric heap, peer pointers and registered buffers. Needs three PEs or more. */
#include "teamwork.h"

#include <pthread.h>

enum { KIB = 1 << 10, MIB = 1 << 20, HEAP_BYTES = 64 * MIB };

static char *allocate(onehop_team_t *team, size_t bytes)
{
    void *block;
    CHECK_OK(onehop_malloc(team, bytes, &block));
    return block;
}

static void send_pattern(test_t *t, char *block, size_t bytes, uint64_t call)
{
    test_upload_pattern(t, onehop_peer_ptr(t->world, block, t->next), bytes, t->pe, call);
}

/* Fails unless the block has one offset on all PEs. */
static void check_symmetry(test_t *t, char *block, size_t bytes, uint64_t call)
{
    send_pattern(t, block, bytes, call);
    test_barrier(t);
    CHECK_PATTERN(t, block, bytes, t->previous, call);
}

/* ---- Allocating ---- */

static void zeroed_also_on_reuse(test_t *t)
{
    const size_t sizes[] = {1, 255, 256, 257, 70001, 3 * MIB + 1, 5};
    char *first = NULL;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *block = allocate(t->world, sizes[i]);
        first = first ? first : block;
        CHECK(block == first && (uintptr_t)block % 256 == 0);
        CHECK_ZEROS(t, block, sizes[i]);
        test_barrier(t);
        check_symmetry(t, block, sizes[i], i);
        CHECK_OK(onehop_free(t->world, block));
    }
}

/* No peer's clearing may come after a put that follows the malloc, however late that peer is. */
static void writable_on_return(test_t *t)
{
    for (int round = 0; round < 3 * t->n_pes; round++) {
        test_sleep_ms(round % t->n_pes == t->pe ? 10 : 0);
        char *block = allocate(t->world, 8 * MIB);
        check_symmetry(t, block + 8 * MIB - KIB, KIB, round);
        CHECK_OK(onehop_free(t->world, block));
    }
}

static void lowest_offset_first(test_t *t)
{
    char *blocks[6];
    for (int i = 0; i < 6; i++) {
        blocks[i] = allocate(t->world, KIB - i);
        CHECK(blocks[i] == blocks[0] + i * KIB);
        check_symmetry(t, blocks[i], KIB - i, i);
    }
    CHECK_OK(onehop_free(t->world, blocks[1]));
    CHECK_OK(onehop_free(t->world, blocks[3]));
    CHECK_OK(onehop_free(t->world, blocks[4]));
    CHECK(allocate(t->world, 2 * KIB + 1) == blocks[5] + KIB);
    CHECK(allocate(t->world, 2 * KIB) == blocks[3]);
    CHECK(allocate(t->world, 1) == blocks[1]);
    CHECK(allocate(t->world, KIB - 256) == blocks[1] + 256);
    CHECK_PATTERN(t, blocks[0], KIB, t->previous, 0);
    CHECK_PATTERN(t, blocks[2], KIB - 2, t->previous, 2);
    CHECK_PATTERN(t, blocks[5], KIB - 5, t->previous, 5);
}

/* Each PE has taken another amount for itself. */
static void free_on_every_member(test_t *t)
{
    onehop_team_t *alone;
    CHECK_OK(onehop_team_split(t->world, t->pe, 0, &alone));
    size_t own_bytes = (size_t)(1 + (t->pe + 1) % t->n_pes) * KIB;
    char *own = allocate(alone, own_bytes);
    test_upload_pattern(t, own, own_bytes, t->pe, 1);
    char *common = allocate(t->world, KIB);
    CHECK(common == own + t->n_pes * KIB);
    check_symmetry(t, common, KIB, 2);
    CHECK_PATTERN(t, own, own_bytes, t->pe, 1);
}

static void aligned(test_t *t)
{
    void *block = NULL;
    for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2) {
        CHECK_OK(onehop_malloc_aligned(t->world, alignment, 3, &block));
        CHECK((uintptr_t)block % alignment == 0 && (uintptr_t)block % 256 == 0);
        CHECK((uintptr_t)onehop_peer_ptr(t->world, block, t->next) % alignment == 0);
        check_symmetry(t, block, 3, alignment);
    }
    const size_t bad[] = {0, 3, 768, 4 * MIB};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        CHECK_ERROR(onehop_malloc_aligned(t->world, bad[i], 3, &block), ONEHOP_ERR_INVALID, "power of two");
}

static void zero_bytes(test_t *t)
{
    CHECK(allocate(t->world, 0) == NULL);
    CHECK_OK(onehop_free(t->world, NULL));
}

static void disagreement_harms_nothing(test_t *t)
{
    void *block = t;
    bool odd_one = t->pe == 1;
    CHECK_ERROR(onehop_malloc(t->world, odd_one ? 101 : 100, &block), ONEHOP_ERR_MISMATCH, "PE 1 asked for 101 bytes");
    CHECK_ERROR(onehop_malloc(t->world, odd_one ? 0 : 100, &block), ONEHOP_ERR_MISMATCH, "PE 1 asked for 0 bytes");
    CHECK_ERROR(onehop_malloc_aligned(t->world, odd_one ? 1024 : 512, 1, &block), ONEHOP_ERR_MISMATCH, "1024");
    CHECK_ERROR(onehop_malloc(t->world, 100, odd_one ? NULL : &block), ONEHOP_ERR_INVALID, "PE 1");
    CHECK_ERROR(odd_one ? onehop_host_barrier(t->world) : onehop_malloc(t->world, 1, &block), ONEHOP_ERR_MISMATCH,
                "onehop_host_barrier");
    CHECK(block == t);
    check_symmetry(t, allocate(t->world, HEAP_BYTES), KIB, 0);
}

static void full_heap_harms_nothing(test_t *t)
{
    void *block = t;
    const size_t too_much[] = {HEAP_BYTES + 1, (size_t)1 << 40, SIZE_MAX - 100, SIZE_MAX};
    for (size_t i = 0; i < sizeof too_much / sizeof *too_much; i++)
        CHECK_ERROR(onehop_malloc(t->world, too_much[i], &block), ONEHOP_ERR_NOMEM, "ONEHOP_HEAP_SIZE");
    char *whole = allocate(t->world, HEAP_BYTES);
    CHECK_ERROR(onehop_malloc(t->world, 1, &block), ONEHOP_ERR_NOMEM, "ONEHOP_HEAP_SIZE");
    onehop_team_t *team = t->world;
    CHECK_ERROR(onehop_team_split(t->world, 0, 0, &team), ONEHOP_ERR_NOMEM, "scratch");
    CHECK(block == t && team == t->world);

    /* The world's own scratch lies outside the block. */
    int pes[MAX_PES], n_pes = list_pes(t, 0, 1, pes);
    check_symmetry(t, whole, KIB, 1);
    check_symmetry(t, whole + HEAP_BYTES - KIB, KIB, 2);
    check_allreduce(t, t->world, pes, n_pes);
    CHECK_PATTERN(t, whole, KIB, t->previous, 1);
    CHECK_PATTERN(t, whole + HEAP_BYTES - KIB, KIB, t->previous, 2);
    CHECK_OK(onehop_free(t->world, whole));
    check_team(t, t->world, pes, n_pes);
}

static void full_on_one_pe(test_t *t)
{
    onehop_team_t *alone;
    void *block;
    char *lowest = allocate(t->world, 1);
    CHECK_OK(onehop_free(t->world, lowest));
    CHECK_OK(onehop_team_split(t->world, t->pe, 0, &alone));
    char *large = allocate(alone, t->pe == 2 ? 40 * MIB : 0);
    CHECK_ERROR(onehop_malloc(t->world, 30 * MIB, &block), ONEHOP_ERR_NOMEM, "PE 2");
    CHECK_OK(onehop_free(alone, large));
    CHECK_OK(onehop_team_destroy(alone));
    CHECK(allocate(t->world, HEAP_BYTES) == lowest);
}

/* In the global mode CUDA bars most calls in every thread, so the PEs do nothing else meanwhile. */
static void during_capture(test_t *t)
{
    char *message = test_device_memory(t, KIB);
    test_upload_pattern(t, message, KIB, t->pe, 0);
    test_barrier(t);
    CHECK_CUDA(cudaStreamBeginCapture(t->stream, cudaStreamCaptureModeGlobal));
    onehop_team_t *team;
    CHECK_OK(onehop_team_split(t->world, 0, 0, &team));
    char *block = allocate(team, KIB);
    CHECK_OK(onehop_free(team, allocate(team, MIB)));
    CHECK_OK(onehop_put_on_stream(team, block, message, KIB, t->next, t->stream));
    CHECK_OK(onehop_barrier_on_stream(team, t->stream));
    cudaGraph_t graph;
    CHECK_CUDA(cudaStreamEndCapture(t->stream, &graph));
    CHECK_OK(onehop_host_barrier(t->world));

    cudaGraphExec_t runnable;
    CHECK_CUDA(cudaGraphInstantiate(&runnable, graph, 0));
    CHECK_ZEROS(t, block, KIB);
    test_barrier(t);
    CHECK_CUDA(cudaGraphLaunch(runnable, t->stream));
    CHECK_PATTERN(t, block, KIB, t->previous, 0);
    test_barrier(t);
    CHECK_CUDA(cudaGraphExecDestroy(runnable));
    CHECK_CUDA(cudaGraphDestroy(graph));
}

enum { N_RACING_BLOCKS = 60 };

typedef struct {
    onehop_team_t *team;
    uint64_t number;
    char *blocks[N_RACING_BLOCKS];
} racer_t;

static size_t racing_bytes(const racer_t *racer, int i)
{
    return 1 + test_hash(racer->number, (uint64_t)i, 0) % (3 * KIB);
}

/* Its thread has no current CUDA device. */
static void *race(void *argument)
{
    racer_t *racer = argument;
    for (int i = 0; i < N_RACING_BLOCKS; i++) {
        char *passing = allocate(racer->team, KIB);
        racer->blocks[i] = allocate(racer->team, racing_bytes(racer, i));
        CHECK_OK(onehop_free(racer->team, passing));
    }
    return NULL;
}

static void two_teams_at_once(test_t *t)
{
    racer_t racers[2] = {{.team = t->world, .number = 0}, {.number = 1}};
    CHECK_OK(onehop_team_split(t->world, 0, -t->pe, &racers[1].team));
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, race, &racers[(i + t->pe) % 2]) == 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    for (int k = 0; k < 2 * N_RACING_BLOCKS; k++)
        send_pattern(t, racers[k % 2].blocks[k / 2], racing_bytes(&racers[k % 2], k / 2), k);
    test_barrier(t);
    for (int k = 0; k < 2 * N_RACING_BLOCKS; k++)
        CHECK_PATTERN(t, racers[k % 2].blocks[k / 2], racing_bytes(&racers[k % 2], k / 2), t->previous, k);
}

/* ---- Freeing ---- */

typedef struct {
    onehop_team_t *team;
    char *block;
} garbage_t;

static void *collect_garbage(void *argument)
{
    const garbage_t *garbage = argument;
    CHECK_OK(onehop_free(garbage->team, garbage->block));
    return NULL;
}

/* As a garbage collector would: on a thread of its own, in an order of each PE's own, beside collectives. */
static void freed_in_any_order(test_t *t)
{
    enum { N_BLOCKS = 13 };
    char *blocks[N_BLOCKS];
    for (int i = 0; i < N_BLOCKS; i++)
        blocks[i] = allocate(t->world, 4 * KIB);
    for (int turn = 0; turn < N_BLOCKS; turn++) {
        garbage_t garbage = {t->world, blocks[(turn * (1 + t->pe % (N_BLOCKS - 1)) + t->pe) % N_BLOCKS]};
        pthread_t collector;
        CHECK(pthread_create(&collector, NULL, collect_garbage, &garbage) == 0);
        char *passing = allocate(t->world, 4 * KIB);
        check_symmetry(t, passing, 4 * KIB, turn);
        CHECK_OK(onehop_free(t->world, passing));
        pthread_join(collector, NULL);
    }
    CHECK(allocate(t->world, HEAP_BYTES) == blocks[0]);
}

static void reused_once_all_have_freed(test_t *t)
{
    char *first = allocate(t->world, KIB);
    for (int pe = 0; pe < t->n_pes; pe++) {
        if (pe == t->pe)
            CHECK_OK(onehop_free(t->world, first));
        char *block = allocate(t->world, KIB);
        CHECK((block == first) == (pe == t->n_pes - 1));
        CHECK_OK(onehop_free(t->world, block));
    }
}

/* PEs 0 and 1 have freed the old block and allocate by themselves, but PE 2 still holds it, and puts to it. */
static void held_for_an_outsider(test_t *t)
{
    onehop_team_t *pair;
    CHECK_OK(onehop_team_split(t->world, t->pe < 2 ? 0 : ONEHOP_NO_TEAM, 0, &pair));
    char *old = allocate(t->world, KIB), *new = NULL;
    if (t->pe != 2)
        CHECK_OK(onehop_free(t->world, old));
    test_barrier(t);
    if (pair)
        new = allocate(pair, KIB);
    test_barrier(t);
    if (t->pe == 2) {
        test_upload_pattern(t, onehop_peer_ptr(t->world, old, 0), KIB, t->pe, 0);
        CHECK_OK(onehop_free(t->world, old));
    }
    test_barrier(t);
    if (pair) {
        CHECK_ZEROS(t, new, KIB);
        CHECK(allocate(pair, KIB) == old);
    }
}

static void bad_frees(test_t *t)
{
    char *block = allocate(t->world, KIB);
    void *bad[] = {block + 256, block + KIB, t, test_device_memory(t, 1), onehop_peer_ptr(t->world, block, t->next)};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        CHECK_ERROR(onehop_free(t->world, bad[i]), ONEHOP_ERR_INVALID, "not a block");
    if (t->pe > 0) { /* a second free must not count for PE 0's */
        CHECK_OK(onehop_free(t->world, block));
        CHECK_ERROR(onehop_free(t->world, block), ONEHOP_ERR_INVALID, "freed already");
    }
    onehop_team_t *team;
    CHECK(allocate(t->world, KIB) == block + KIB);
    CHECK_OK(onehop_team_split(t->world, 0, 0, &team));
    CHECK_ERROR(onehop_free(t->world, block + 2 * KIB), ONEHOP_ERR_INVALID, "not a block"); /* the team's scratch */
}

/* ---- Pointers ---- */

static void peer_pointers(test_t *t)
{
    char *heap = allocate(t->world, HEAP_BYTES);
    CHECK(onehop_peer_ptr(t->world, heap + 5, t->pe) == heap + 5);
    for (int pe = 0; pe < t->n_pes; pe++) {
        char *theirs = onehop_peer_ptr(t->world, heap, pe);
        CHECK(theirs && onehop_peer_ptr(t->world, heap + HEAP_BYTES - 1, pe) == theirs + HEAP_BYTES - 1);
        test_upload_pattern(t, theirs + t->pe * KIB, KIB, t->pe, pe);
    }
    test_barrier(t);
    for (int pe = 0; pe < t->n_pes; pe++)
        CHECK_PATTERN(t, heap + pe * KIB, KIB, pe, t->pe);
    CHECK(!onehop_peer_ptr(t->world, heap, -1) && !onehop_peer_ptr(t->world, heap, t->n_pes));
    CHECK(!onehop_peer_ptr(t->world, heap - 1, 0) && !onehop_peer_ptr(t->world, heap + HEAP_BYTES, 0));
    CHECK(!onehop_peer_ptr(t->world, NULL, 0) && !onehop_peer_ptr(t->world, test_device_memory(t, 1), 0));
}

static bool is_pinned(const void *buffer)
{
    struct cudaPointerAttributes attributes;
    CHECK_CUDA(cudaPointerGetAttributes(&attributes, buffer));
    return attributes.type == cudaMemoryTypeHost;
}

static void registered_buffers(test_t *t)
{
    const size_t half = 64 * KIB;
    char *pages = aligned_alloc(half, 2 * half), *device = test_device_memory(t, KIB);
    CHECK(pages);
    memset(pages, 0, 2 * half);
    CHECK_OK(onehop_register(t->world, pages, half));
    CHECK(is_pinned(pages) && is_pinned(pages + half - 1) && !is_pinned(pages + half));
    CHECK_ERROR(onehop_register(t->world, pages + half - 1, 2), ONEHOP_ERR_INVALID, "overlap");
    CHECK_ERROR(onehop_register(t->world, pages + half, 0), ONEHOP_ERR_INVALID, "length");
    CHECK_ERROR(onehop_register(t->world, pages + half, SIZE_MAX), ONEHOP_ERR_INVALID, "length");
    CHECK_ERROR(onehop_unregister(t->world, pages + 1), ONEHOP_ERR_INVALID, "no registered buffer");
    CHECK_OK(onehop_unregister(t->world, pages));
    CHECK(!is_pinned(pages));
    CHECK_ERROR(onehop_unregister(t->world, pages), ONEHOP_ERR_INVALID, "no registered buffer");
    CHECK_OK(onehop_register(t->world, device, KIB));
    CHECK_OK(onehop_unregister(t->world, device));

    /* What the program pinned stays pinned; what onehop pinned, finalize unpins. */
    CHECK_CUDA(cudaHostRegister(pages, half, cudaHostRegisterDefault));
    CHECK_OK(onehop_register(t->world, pages, half));
    CHECK_OK(onehop_register(t->world, pages + half, half));
    CHECK_OK(onehop_finalize(t->world));
    t->world = NULL;
    CHECK(is_pinned(pages) && !is_pinned(pages + half));
    CHECK_CUDA(cudaHostUnregister(pages));
    free(pages);
}

static const test_case_t cases[] = {
    {"zeroed_also_on_reuse", zeroed_also_on_reuse, NULL, false},
    {"writable_on_return", writable_on_return, NULL, false},
    {"lowest_offset_first", lowest_offset_first, NULL, false},
    {"free_on_every_member", free_on_every_member, NULL, false},
    {"aligned", aligned, NULL, false},
    {"zero_bytes", zero_bytes, NULL, false},
    {"disagreement_harms_nothing", disagreement_harms_nothing, NULL, false},
    {"full_heap_harms_nothing", full_heap_harms_nothing, NULL, false},
    {"full_on_one_pe", full_on_one_pe, NULL, false},
    {"during_capture", during_capture, NULL, false},
    {"two_teams_at_once", two_teams_at_once, NULL, false},
    {"freed_in_any_order", freed_in_any_order, NULL, false},
    {"reused_once_all_have_freed", reused_once_all_have_freed, NULL, false},
    {"held_for_an_outsider", held_for_an_outsider, NULL, false},
    {"bad_frees", bad_frees, NULL, false},
    {"peer_pointers", peer_pointers, NULL, false},
    {"registered_buffers", registered_buffers, NULL, false},
};
TEST_MAIN(cases)
