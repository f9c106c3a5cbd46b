/* For cases in which a kernel of PE 0 fails the world. */
#ifndef TESTS_API_DEVICE_REFUSALS_CUH
#define TESTS_API_DEVICE_REFUSALS_CUH
#include "probe.cuh"

/* A failure must not catch a peer in an earlier collective. It may catch one in this barrier, so no status counts. */
inline void line_up(test_t *t)
{
    test_finish(t);
    onehop_host_barrier(t->world);
}

/* Every PE hears of the failure, in the words of the PE that had it. */
inline void await_failure(test_t *t, onehop_status_t status, const char *words)
{
    test_finish(t);
    for (double start = test_seconds(); onehop_check(t->world) == ONEHOP_OK && test_seconds() - start < 60;)
        test_sleep_ms(1);
    CHECK_ERROR(onehop_check(t->world), status, words);
}

template <class Launch>
void fail_on_pe_0(test_t *t, const shape_t &shape, onehop_status_t status, const char *words, Launch launch)
{
    probe_t probe = make_probe(t, shape);
    line_up(t);
    if (t->pe == 0) {
        launch(probe);
        CHECK_PROBE(t, probe, shape.name);
        CHECK_ERROR(onehop_check(t->world), status, words);
    }
    await_failure(t, status, words);
}

/* Two symmetric vectors with no zero byte, so that a refused read shows. */
inline uint64_t *make_target(test_t *t)
{
    uint64_t *target = symmetric_array<uint64_t>(t, 4);
    CHECK_CUDA(cudaMemsetAsync(target, 0x5a, 4 * sizeof *target, t->stream));
    return target;
}

inline void check_untouched(test_t *t, const uint64_t *target)
{
    char untouched[4 * sizeof *target];
    memset(untouched, 0x5a, sizeof untouched);
    CHECK_BYTES(t, target, untouched, sizeof untouched, "the target of refused calls");
}

/* Every call that names a PE must refuse, in each thread, and touch neither side. */
__device__ inline void expect_all_refused(const probe_t &probe, onehop_dev_t dev, uint64_t *target, int pe,
                                          onehop_status_t refusal)
{
    __shared__ __align__(16) uint64_t tiles[MAX_GROUPS_A_BLOCK][2];
    __shared__ onehop_tile_request_t requests[MAX_GROUPS_A_BLOCK];
    group_t group(probe.scope);
    onehop_scope_t scope = probe.scope;
    uint64_t *tile = tiles[group.in_block];
    if (group.rank == 0)
        tile[0] = tile[1] = 7;
    EXPECT(onehop_put(dev, scope, target, tile, 16, pe) == refusal);
    EXPECT(onehop_get(dev, scope, tile, target, 16, pe) == refusal);
    EXPECT(onehop_put_strided(dev, scope, target, tile, 2, 1, 2, pe) == refusal);
    EXPECT(onehop_get_strided(dev, scope, tile, target, 1, 2, 2, pe) == refusal);
    EXPECT(onehop_put_signal(dev, scope, target, tile, 16, target + 2, ONEHOP_SET, 1, pe) == refusal);
    EXPECT(onehop_put_tile_nbi(dev, scope, target, tile, 16, pe) == refusal);
    EXPECT(onehop_flush(dev, scope) == refusal);
    EXPECT(onehop_get_tile_nbi(dev, scope, tile, target, 16, pe, &requests[group.in_block]) == refusal);
    EXPECT(onehop_wait_tile(dev, scope, &requests[group.in_block]) == refusal);
    EXPECT(tile[0] == 7 && tile[1] == 7);

    EXPECT(onehop_signal(dev, target, ONEHOP_ADD, 1, pe) == refusal);
    EXPECT(onehop_store(dev, target, 1, pe) == refusal);
    EXPECT(onehop_set(dev, target, 1, pe) == refusal);
    EXPECT(onehop_add(dev, target, 1, pe) == refusal);
    EXPECT(onehop_and(dev, target, 1, pe) == refusal);
    EXPECT(onehop_or(dev, target, 1, pe) == refusal);
    EXPECT(onehop_xor(dev, target, 1, pe) == refusal);
    EXPECT(onehop_load(dev, target, pe) == 0);
    EXPECT(onehop_fetch(dev, target, pe) == 0);
    EXPECT(onehop_swap(dev, target, 1, pe) == 0);
    EXPECT(onehop_compare_swap(dev, target, 0x5a5a5a5a5a5a5a5a, 1, pe) == 0);
    EXPECT(onehop_fetch_add(dev, target, 1, pe) == 0);
    EXPECT(onehop_fetch_and(dev, target, 1, pe) == 0);
    EXPECT(onehop_fetch_or(dev, target, 1, pe) == 0);
    EXPECT(onehop_fetch_xor(dev, target, 1, pe) == 0);
    EXPECT(onehop_ptr(dev, target, pe) == nullptr);
    EXPECT(onehop_dev_check(dev) == refusal);
}

#endif
