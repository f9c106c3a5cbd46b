/* Slow PEs, suspensions and forks, with the library's defaults: `failures-waits SCENE [CALL]`. test_waits.py sets the
 * options and reads the log. PE 1 is the odd one out. */
#include "harness.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static onehop_team_t *world, *team;
static int pe, n_pes;
static float *numbers;
static uint64_t *word;
static cudaStream_t stream;

static bool is(const char *text, const char *name)
{
    return strcmp(text, name) == 0;
}

static void start()
{
    CHECK_OK(onehop_init(NULL, &world));
    pe = onehop_my_pe(world);
    n_pes = onehop_n_pes(world);
    CHECK_OK(onehop_malloc(world, sizeof *numbers, (void **)&numbers));
    CHECK_OK(onehop_malloc(world, sizeof *word, (void **)&word));
    CHECK_OK(onehop_team_split(world, 0, 0, &team));
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK_OK(onehop_host_barrier(world));
}

static onehop_status_t finish(onehop_status_t enqueued)
{
    CHECK_CUDA(cudaStreamSynchronize(stream));
    return enqueued ? enqueued : onehop_check(world);
}

static onehop_status_t sum()
{
    float value = (float)pe + 1;
    CHECK_CUDA(cudaMemcpyAsync(numbers, &value, sizeof value, cudaMemcpyHostToDevice, stream));
    onehop_status_t status =
        finish(onehop_allreduce_on_stream(team, numbers, numbers, 1, ONEHOP_FP32, ONEHOP_SUM, stream));
    CHECK_CUDA(cudaMemcpy(&value, numbers, sizeof value, cudaMemcpyDeviceToHost));
    CHECK(status || value == (float)(n_pes * (n_pes + 1) / 2));
    return status;
}

/* One in which the others wait for PE 1. */
static onehop_status_t make_call(const char *call)
{
    static uint64_t n_calls;
    onehop_team_t *joined;
    n_calls++;
    if (is(call, "host"))
        return onehop_host_barrier(team);
    if (is(call, "join"))
        return onehop_team_join(world, n_calls, pe, n_pes, &joined);
    if (is(call, "barrier"))
        return finish(onehop_barrier_on_stream(team, stream));
    if (is(call, "two_barriers")) {
        cudaStream_t other;
        CHECK_CUDA(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
        CHECK_OK(onehop_barrier_on_stream(world, other));
        test_sleep_ms(120);
        return finish(onehop_barrier_on_stream(team, stream));
    }
    if (is(call, "sum"))
        return sum();
    for (int to = 0; pe == 1 && to < n_pes; to++)
        CHECK_OK(onehop_signal_on_stream(world, word, ONEHOP_SET, n_calls, to, stream));
    return finish(onehop_wait_on_stream(world, word, ONEHOP_GE, n_calls, stream));
}

static void be_late(int milliseconds)
{
    for (int i = 0; pe == 1 && i < milliseconds / 10; i++) /* in pieces, which a suspension does not use up */
        test_sleep_ms(10);
}

static void await_child(pid_t child)
{
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* A child stops this PE for 4 s, once the call that follows has begun. */
static pid_t stop_soon()
{
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        test_sleep_ms(300);
        kill(parent, SIGSTOP);
        test_sleep_ms(4000);
        _exit(kill(parent, SIGCONT));
    }
    return child;
}

static void suspended(const char *call)
{
    CHECK_OK(make_call(call));
    CHECK_OK(onehop_host_barrier(world));
    pid_t child = stop_soon();
    be_late(800);
    CHECK_OK(make_call(call));
    await_child(child);
}

/* PE 0, which is half of the job, falls silent. */
static void halves()
{
    pid_t child = pe == 0 ? stop_soon() : 0;
    while (onehop_check(world) == ONEHOP_OK)
        test_sleep_ms(10);
    onehop_status_t status = onehop_shrink(world, &world, NULL);
    fprintf(stderr, "PE %d: %s\n", pe, status ? onehop_last_error() : "goes on");
    if (status == ONEHOP_OK)
        CHECK_OK(onehop_finalize(world));
    if (child)
        await_child(child);
}

static void use_world_in_child()
{
    void *block;
    onehop_team_t *other;
    CHECK(onehop_my_pe(world) == pe && onehop_blamed_pe(world) == -1);
    CHECK_ERROR(onehop_check(world), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_host_barrier(world), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_malloc(world, 8, &block), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_barrier_on_stream(team, stream), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_abort(world), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_abort_with_code(world, 1), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_write_record(world, NULL), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_shrink(world, &other, NULL), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_drain(world), ONEHOP_ERR_INVALID, "forked from PE");
    CHECK_ERROR(onehop_init(NULL, &other), ONEHOP_ERR_INVALID, "cannot take its place");
    CHECK_OK(onehop_free(world, numbers));
    CHECK_OK(onehop_team_destroy(team));
    CHECK_OK(onehop_finalize(world));
}

static void forks()
{
    pid_t child = fork();
    if (child == 0) {
        use_world_in_child();
        _exit(0);
    }
    await_child(child);
    CHECK_OK(sum());
}

static void leaves_early(const char *call)
{
    if (pe != 1) {
        CHECK_ERROR(make_call(call), ONEHOP_ERR_MISMATCH, "PE 1 is in onehop_finalize while");
        CHECK(onehop_blamed_pe(world) == 1);
    }
    CHECK(onehop_finalize(world) == (pe == 1 ? ONEHOP_ERR_MISMATCH : ONEHOP_OK));
}

int main(int argc, char **argv)
{
    const char *scene = argv[1], *call = argc > 2 ? argv[2] : "";
    if (getenv("TEST_NEEDS_GPU") && dlsym(RTLD_DEFAULT, "gpusim_read_counters"))
        return 77;
    if (is(scene, "late_to_init")) {
        pe = atoi(getenv("ONEHOP_RUN_PE"));
        be_late(2000);
    }
    start();
    if (is(scene, "leaves_early") || is(scene, "halves")) {
        is(scene, "halves") ? halves() : leaves_early(call);
        return 0;
    }
    if (is(scene, "late_twice"))
        for (int i = 0; i < 2; i++) {
            be_late(2000);
            CHECK_OK(make_call(call));
        }
    else if (is(scene, "late_to_finalize"))
        be_late(4000);
    else if (is(scene, "suspended"))
        suspended(call);
    else if (is(scene, "forks"))
        forks();
    return onehop_finalize(world);
}
