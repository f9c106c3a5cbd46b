/* The AllReduce with RMSNorm, against the same in double precision. */
#include "device/refusals.cuh"
#include "reference.cuh"

enum output_t { SAME_TYPE, FP8_BY_SCALE, FP8_BY_TOKEN };
constexpr int RESIDUAL_PE = 100, WEIGHT_PE = 101;
constexpr float SCALE = 0.037f, EPSILON = 1e-5f;

struct norm_t {
    test_t *t;
    onehop_dtype_t dtype;
    size_t tokens, hidden;
    output_t output = SAME_TYPE;
    bool has_residual = true, in_place = false;
    onehop_rmsnorm_args_t args = {};

    /* Most of a token's energy is in its last elements, which a short last row holds. */
    float input(int pe, size_t i) const
    {
        float scale = pe != WEIGHT_PE && i % hidden >= hidden - 8 ? 0.5f : 1.0f / 64;
        return value_of(dtype, bits_of(dtype, value_of(dtype, ordinary(dtype, pe, i, 0)) * scale));
    }

    void *upload(int pe, size_t count) const
    {
        host_array<char> host(count * size_of(dtype));
        for (size_t i = 0; i < count; i++) {
            uint32_t bits = bits_of(dtype, input(pe, i));
            memcpy(&host[i * size_of(dtype)], &bits, size_of(dtype));
        }
        void *device = test_device_memory(t, host.bytes + 16);
        test_upload(t, device, host.data, host.bytes);
        return device;
    }

    size_t out_bytes() const
    {
        return tokens * hidden * (output == SAME_TYPE ? size_of(dtype) : 1);
    }

    norm_t &prepare()
    {
        size_t count = tokens * hidden;
        void *in = upload(t->pe, count), *residual = has_residual ? upload(RESIDUAL_PE, count) : NULL;
        float *scales = device_array<float>(t, tokens + 1);
        test_upload(t, scales, &SCALE, sizeof SCALE);
        args = {sizeof args,
                in,
                residual,
                upload(WEIGHT_PE, hidden),
                in_place && residual ? residual : test_device_memory(t, count * size_of(dtype) + 16),
                in_place && output == SAME_TYPE ? in : test_device_memory(t, out_bytes() + 16),
                output == FP8_BY_SCALE ? scales : NULL,
                output == FP8_BY_TOKEN ? scales : NULL,
                tokens,
                hidden,
                dtype,
                output == SAME_TYPE ? dtype : ONEHOP_FP8_E4M3,
                EPSILON,
                0};
        return *this;
    }

    onehop_status_t enqueue() const
    {
        return onehop_allreduce_rmsnorm_on_stream(t->world, &args, t->stream);
    }

    float hidden_state(const order_t &order, size_t i) const
    {
        float sum = -0.0f;
        for (int first = 0; first < t->n_pes; first++) {
            float partial = -0.0f;
            for (int pe = first; pe < t->n_pes; pe++)
                partial += order.domains[pe] == first ? input(pe, i) : -0.0f;
            sum += partial;
        }
        sum = value_of(dtype, bits_of(dtype, sum));
        return has_residual ? value_of(dtype, bits_of(dtype, sum + input(RESIDUAL_PE, i))) : sum;
    }

    float value_at(const host_array<char> &host, size_t i) const
    {
        uint32_t bits = 0;
        memcpy(&bits, &host[i * size_of(dtype)], size_of(dtype));
        return value_of(dtype, bits);
    }

    /* Half a unit in the last place, and a little for FP32's own error. */
    bool is_near(double found, double expected) const
    {
        double relative = output != SAME_TYPE    ? 0x1p-4
                          : dtype == ONEHOP_BF16 ? 0x1p-8
                          : dtype == ONEHOP_FP16 ? 0x1p-11
                                                 : 0;
        return fabs(found - expected) <= (relative + 4e-6) * fabs(expected) + (output != SAME_TYPE ? 0x1p-10 : 0x1p-25);
    }

    void check(const order_t &order) const
    {
        host_array<char> states(tokens * hidden * size_of(dtype) + 16), out(out_bytes() + 16);
        host_array<float> scales(tokens);
        test_download(t, states.data, args.residual_out, states.bytes);
        test_download(t, out.data, args.out, out.bytes);
        CHECK_OK(onehop_check(t->world));
        if (args.token_scales)
            test_download(t, scales.data, args.token_scales, scales.bytes);
        for (int i = 1; i <= 16; i++)
            CHECK(states[states.bytes - i] == 0 && out[out.bytes - i] == 0);
        for (size_t token = 0, first = 0; token < tokens; token++, first += hidden) {
            double squares = 0, peak = 0;
            for (size_t i = first; i < first + hidden; i++) {
                CHECK_THAT(value_at(states, i) == hidden_state(order, i), "hidden %zu: residual %zu is wrong", hidden,
                           i);
                squares += pow(value_at(states, i), 2);
                peak = fmax(peak, fabs((double)value_at(states, i) * input(WEIGHT_PE, i - first)));
            }
            double factor = 1 / sqrt(squares / hidden + EPSILON);
            double scale = output == SAME_TYPE ? 1 : output == FP8_BY_SCALE ? SCALE : peak * factor / 448;
            CHECK(output != FP8_BY_TOKEN || fabs(scales[token] / scale - 1) < 4e-6);
            for (size_t i = first; i < first + hidden; i++) {
                double expected = (double)value_at(states, i) * input(WEIGHT_PE, i - first) * factor / scale;
                double found = output == SAME_TYPE ? value_at(out, i) : (float)((__nv_fp8_e4m3 *)out.data)[i];
                CHECK_THAT(is_near(found, output == SAME_TYPE ? expected : fmin(448, fmax(-448, expected))),
                           "hidden %zu, output %d: element %zu is %g, not %g", hidden, output, i, found, expected);
            }
        }
    }

    norm_t &run(const order_t &order)
    {
        CHECK_OK(prepare().enqueue());
        check(order);
        return *this;
    }
};

static void hidden_sizes(test_t *t)
{
    order_t order(t);
    int call = 0;
    for (size_t hidden : {8, 64, 2880, 5128, 8456})
        for (int form = 0; form < 2; form++, call++)
            norm_t{t,
                   DTYPES[call % 4 % 3],
                   hidden < 100 ? 37u : 1u + form,
                   hidden,
                   (output_t)(call % 3),
                   call % 5 != 3,
                   call % 2 == 0}
                .run(order);
    onehop_rmsnorm_args_t no_tokens = {};
    no_tokens.size = sizeof no_tokens;
    no_tokens.hidden = 64;
    CHECK_OK(onehop_allreduce_rmsnorm_on_stream(t->world, &no_tokens, t->stream));
}

static void token_of_zeros(test_t *t)
{
    norm_t norm = {t, ONEHOP_BF16, 1, 64, FP8_BY_TOKEN, false};
    norm.prepare().args.epsilon = 1e-30f;
    norm.args.in = test_device_memory(t, 128);
    CHECK_OK(norm.enqueue());
    unsigned char out[64];
    test_download(t, out, norm.args.out, sizeof out);
    for (unsigned char byte : out)
        CHECK((byte & 0x7f) == 0);
}

static void other_hidden_size(test_t *t)
{
    norm_t norm = {t, ONEHOP_BF16, t->pe ? 2u : 1u, t->pe ? 64u : 128u};
    norm.prepare();
    line_up(t);
    norm.enqueue();
    test_finish(t);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_MISMATCH, "(hidden 128)");
}

static void first_token_of(test_t *t, size_t tokens, char *bytes, size_t hidden)
{
    test_download(t, bytes, norm_t{t, ONEHOP_BF16, tokens, hidden, FP8_BY_TOKEN}.run(order_t(t)).args.token_scales,
                  sizeof(float));
}

/* A token's scale has all 24 bits of its norm. From 5 PEs on, the small scratch takes the other kernel. */
static void batches(test_t *t)
{
    const size_t hidden = 1288;
    static thread_local char first_seen[sizeof(float)];
    char seen[sizeof(float)];
    for (size_t tokens : {1, 128}) {
        first_token_of(t, tokens, seen, hidden);
        if (!*(uint32_t *)first_seen)
            memcpy(first_seen, seen, sizeof seen);
        CHECK(memcmp(seen, first_seen, sizeof seen) == 0);
    }
}

static __global__ void copy_late(uint4 *to, const uint4 *from, size_t count)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    __nanosleep(200000);
    for (size_t i = threadIdx.x; i < count; i += blockDim.x)
        to[i] = from[i];
}

/* In a graph, after a kernel that admits it early and then writes the residual over NaN. */
static void late_residual(test_t *t)
{
    order_t order(t);
    norm_t norm = {t, ONEHOP_BF16, 2, 2880};
    const size_t bytes = 2 * 2880 * 2;
    const void *source = norm.prepare().args.residual;
    uint4 *residual = device_array<uint4>(t, bytes / 16);
    norm.args.residual = residual;
    cudaGraphExec_t graph = capture(t, [&] {
        CHECK_CUDA(cudaMemsetAsync(residual, 0xff, bytes, t->stream));
        copy_late<<<1, 128, 0, t->stream>>>(residual, (const uint4 *)source, bytes / 16);
        CHECK_OK(norm.enqueue());
    });
    for (int replay = 0; replay < 3; replay++) {
        CHECK_CUDA(cudaMemsetAsync(norm.args.out, 0, bytes, t->stream));
        CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
        norm.check(order);
    }
    test_barrier(t);
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

static void absent_pe(test_t *t)
{
    norm_t norm = {t, ONEHOP_BF16, 2, 520};
    norm.prepare();
    test_barrier(t);
    while (t->pe == 0 && onehop_check(t->world) == ONEHOP_OK)
        test_sleep_ms(5);
    test_sleep_ms(t->pe == t->n_pes - 1 ? 0 : 100); /* on two nodes the last PE waits only for those who wait for 0 */
    norm.enqueue();
    host_array<char> out(norm.out_bytes());
    test_download(t, out.data, norm.args.out, out.bytes);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_TIMEOUT, "PE 0 did not send its part of an AllReduce with RMSNorm");
    for (size_t i = 0; i < 2 * 520; i++)
        CHECK(isnan(norm.value_at(out, i)));
}

static void bad_arguments(test_t *t)
{
    norm_t norm = {t, ONEHOP_BF16, 2, 64};
    const onehop_rmsnorm_args_t good = norm.prepare().args;
    auto refused = [&](const char *words, auto spoil) {
        spoil(norm.args);
        CHECK_ERROR(norm.enqueue(), ONEHOP_ERR_INVALID, words);
        norm.args = good;
    };
    refused("multiple of 8", [](auto &args) { args.hidden = 60; });
    refused("dtype is 6", [](auto &args) { args.dtype = args.out_dtype = ONEHOP_I32; });
    refused("`scale` or `token_scales`", [](auto &args) { args.out_dtype = ONEHOP_FP8_E4M3; });
    refused("`weight`", [](auto &args) { args.weight = NULL; });
    refused("aligned to 16", [](auto &args) { args.in = (const char *)args.in + 2; });
    refused("`out` and `residual_out` overlap", [](auto &args) { args.residual_out = args.out; });
    refused("epsilon", [](auto &args) { args.epsilon = -1; });
    CHECK_OK(norm.enqueue());
    norm.check(order_t(t));
}

static const test_case_t cases[] = {
    {"one_shot", hidden_sizes, "scratch_size=4M,allreduce=one-shot", false},
    {"two_shot", hidden_sizes, "scratch_size=4M,allreduce=two-shot", false},
    {"batches", batches, NULL, false},
    {"batches_in_small_scratch", batches, "scratch_size=82k", false},
    {"late_residual", late_residual, NULL, false},
    {"late_residual_released_early", late_residual, "early_release=on", false},
    {"absent_pe", absent_pe, "timeout=2s", true},
    {"token_of_zeros", token_of_zeros, NULL, false},
    {"other_hidden_size", other_hidden_size, NULL, true},
    {"bad_arguments", bad_arguments, NULL, false},
};
TEST_MAIN(cases)
