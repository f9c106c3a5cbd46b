/* One PE of a job whose victim is killed or stopped: `stops PHASE KILL|STOP VICTIM`. It prints what it found for
 * test_stops.py to judge. To add a phase, add a line to the table at the end; `stops --list` tells the test. */
#include "strike.h"
#include "tests/api/collectives/sums.cuh"
#include "tests/api/moe/layer.cuh"
extern "C" {
#include "meet.h"
#include "observe.h"
}

#include <dirent.h>
#include <onehop/device.cuh>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

/* ---- Phases. Each returns the first error, and checks the data of every call that succeeds. ---- */

static onehop_status_t join(test_t *t)
{
    onehop_status_t status = onehop_init(NULL, &t->world);
    t->dev = onehop_dev(t->world);
    return status;
}

/* Meets through files: the victim could leave a host barrier, and be killed, while it still has other PEs' messages to
 * forward. */
static void meet(test_t *t)
{
    test_finish(t);
    await_all("ready", t->pe, t->n_pes);
}

static onehop_status_t before_init(test_t *t)
{
    strike_now();
    return join(t);
}

template <moment_t MOMENT> static onehop_status_t in_init(test_t *t)
{
    strike_at(MOMENT);
    return join(t);
}

static onehop_status_t in_malloc(test_t *t)
{
    CHECK_OK(join(t));
    meet(t);
    void *block;
    strike_at(AT_THIRD_MESSAGE);
    return onehop_malloc(t->world, 1 << 20, &block);
}

enum { WORDS = 64, SLOTS = 16 };

/* Round the ring, so most PEs wait for a neighbour that is healthy, and none is further ahead than the ring is long. */
static __global__ void pass_on(onehop_dev_t dev, uint64_t *inbox, uint64_t *arrived, int first, int end, int *wrong)
{
    __shared__ uint64_t message[WORDS];
    int next = (dev.pe + 1) % dev.n_pes, previous = (dev.pe + dev.n_pes - 1) % dev.n_pes;
    for (int round = first; round < end; round++) {
        uint64_t *slot = inbox + round % SLOTS * WORDS;
        message[threadIdx.x] = test_hash(dev.pe, threadIdx.x, round);
        if (onehop_put_signal(dev, ONEHOP_BLOCK, slot, message, sizeof message, arrived, ONEHOP_ADD, 1, next) ||
            onehop_wait(dev, ONEHOP_BLOCK, arrived, ONEHOP_GT, round))
            return;
        atomicAdd(wrong, slot[threadIdx.x] != test_hash(previous, threadIdx.x, round));
    }
}

static onehop_status_t in_put_loop(test_t *t)
{
    CHECK_OK(join(t));
    uint64_t *inbox = (uint64_t *)test_symmetric_memory(t, (SLOTS * WORDS + 1) * sizeof *inbox);
    int *wrong = (int *)test_device_memory(t, sizeof *wrong), n_wrong;
    pass_on<<<1, WORDS, 0, t->stream>>>(t->dev, inbox, inbox + SLOTS * WORDS, 0, 3, wrong);
    meet(t);
    onehop_dev_t dev = t->dev;
    if (const char *seconds = getenv("TEST_KERNEL_TIMEOUT"))
        dev.internal.timeout_ns = strtoull(seconds, NULL, 10) * 1000000000;
    pass_on<<<1, WORDS, 0, t->stream>>>(dev, inbox, inbox + SLOTS * WORDS, 3, INT32_MAX, wrong);
    test_sleep_ms(20);
    strike_now();
    test_download(t, &n_wrong, wrong, sizeof n_wrong);
    CHECK(n_wrong == 0);
    return onehop_check(t->world);
}

/* Small whole numbers, whose sum is the same in any order. */
static uint32_t whole(onehop_dtype_t dtype, int pe, size_t index, int call)
{
    return bits_of(dtype, (float)(test_hash(pe, index, call) % 31) - 15);
}

static onehop_status_t in_allreduce(test_t *t)
{
    CHECK_OK(join(t));
    sum_t sum(t, ONEHOP_BF16, 7168);
    for (int call = 0;; call++) {
        sum.fill(call, whole);
        onehop_status_t status = sum.enqueue();
        if (call == 1)
            strike_now();
        test_finish(t);
        if (status || (status = onehop_check(t->world)))
            return status;
        sum.check(call, whole);
    }
}

static onehop_status_t between_dispatch_and_combine(test_t *t)
{
    CHECK_OK(join(t));
    layer_t layer(t, config_of(2 * t->n_pes, 3, 128, 2));
    layer.model.tokens = model_t::all_tokens;
    round_t round(layer, 0);
    load_experts(t);
    for (int call = 0;; call++) {
        round.fill(call);
        round.enqueue_dispatch();
        test_finish(t);
        if (call == 1)
            strike_now();
        round.enqueue_experts();
        round.enqueue_combine();
        test_finish(t);
        onehop_status_t status = onehop_check(t->world);
        round.check_combine(status != ONEHOP_OK);
        if (status)
            return status;
        round.check_dispatch(false);
    }
}

static onehop_status_t in_finalize(test_t *t)
{
    CHECK_OK(join(t));
    meet(t);
    onehop_team_t *world = t->world;
    t->world = NULL;
    strike_at(AT_THIRD_MESSAGE);
    return onehop_finalize(world);
}

static const struct {
    const char *name;
    onehop_status_t (*run)(test_t *t);
} phases[] = {
    {"before_init", before_init},
    {"bootstrap", in_init<AT_LISTEN>},
    {"connecting", in_init<AT_SECOND_CONNECTION>},
    {"admitting", in_init<AT_ACCEPT>},
    {"heap_import", in_init<AT_DESCRIPTOR>},
    {"malloc", in_malloc},
    {"put_loop", in_put_loop},
    {"allreduce", in_allreduce},
    {"moe", between_dispatch_and_combine},
    {"finalize", in_finalize},
};

/* ---- Afterwards ---- */

static int count_sockets()
{
    int count = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    struct stat found;
    while (const dirent *entry = readdir(descriptors))
        count += fstatat(dirfd(descriptors), entry->d_name, &found, 0) == 0 && S_ISSOCK(found.st_mode);
    closedir(descriptors);
    return count;
}

/* Where init or finalize has failed there is no world to shrink, so the survivors need a unique id. */
static void go_on_without(test_t *t, int victim)
{
    int former[64];
    t->pe -= t->pe > victim;
    t->n_pes--;
    if (t->world) {
        CHECK(onehop_blamed_pe(t->world) == victim);
        CHECK_OK(onehop_shrink(t->world, &t->world, former));
        for (int pe = 0; pe < t->n_pes; pe++)
            CHECK(former[pe] == pe + (pe >= victim));
    } else {
        setenv("ONEHOP_TIMEOUT", "60s", 1);
        CHECK_OK(init_by_unique_id("survivors", t->pe, t->n_pes, &t->world));
    }
    CHECK(onehop_my_pe(t->world) == t->pe && onehop_n_pes(t->world) == t->n_pes);
    sum_t(t, ONEHOP_BF16, 1000).run(7, whole);
    CHECK_OK(onehop_finalize(t->world));
    note("survivors", "%d", t->n_pes);
}

int main(int argc, char **argv)
{
    auto phase = phases, end = phases + sizeof phases / sizeof *phases;
    for (; argc == 2 && phase < end; phase++)
        puts(phase->name);
    if (argc == 2)
        return 0;
    while (argc == 4 && phase < end && strcmp(phase->name, argv[1]) != 0)
        phase++;
    CHECK(argc == 4 && phase < end);
    bool kills = strcmp(argv[2], "KILL") == 0;
    int victim = (int)strtol(argv[3], NULL, 10);

    onehop_launch_info_t place = {};
    CHECK_OK(onehop_launch_info(&place));
    test_t test = {}, *t = &test;
    t->pe = place.pe;
    t->n_pes = place.n_pes;
    CHECK_CUDA(cudaSetDevice(place.local_pe));
    CHECK_CUDA(cudaStreamCreateWithFlags(&t->stream, cudaStreamNonBlocking));
    CHECK_CUDA(cudaMalloc((void **)&t->arena, 1 << 20));
    int n_sockets = count_sockets();
    note("pe", "%d", t->pe);
    await_all("started", t->pe, t->n_pes);
    if (t->pe == victim)
        strike_with(kills ? SIGKILL : SIGSTOP);

    onehop_status_t status = phase->run(t);
    double now = test_seconds(), struck_at;
    note_status("phase", status);
    pid_t struck = struck_process(&struck_at);
    note("seconds", "%.3f", now - struck_at);
    if (t->pe != victim) {
        go_on_without(t, victim);
        CHECK(kills || t->pe > 0 || kill(struck, SIGCONT) == 0);
    } else if (t->world) {
        note_status("shrink", onehop_shrink(t->world, &t->world, NULL));
    }
    note("sockets_left", "%d", count_sockets() - n_sockets);
    print_notes();
    return 0;
}
