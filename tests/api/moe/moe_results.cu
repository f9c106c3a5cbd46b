/* Dispatch and combine give the plain model's results, bit for bit. */
#include "layer.cuh"
#include "streams.cuh"

static void decode_shape(test_t *t)
{
    onehop_moe_config_t config = config_of(256, 8, 7168, 128, ONEHOP_FP8_E4M3);
    config.max_sms = 0;
    load_experts(t);
    layer_t layer(t, config);
    CHECK(t->n_pes > 8 || onehop_moe_heap_bytes(layer.moe) <= 32 << 20);
    layer.model.tokens = model_t::all_tokens;
    layer.model.id = model_t::uniform_id;
    layer.model.weights = weights_t::BY_PE;
    round_t round(layer, 0);
    test_barrier(t);
    round.run();
}

static void run_random_shape(test_t *t, int seed, int max_tokens)
{
    int draws = 0;
    auto draw = [&](int choices) { return (int)(test_hash(seed, t->n_pes, draws++) % choices); };
    const bool is_fp8 = draw(2);
    const int n_local = draw(6) || t->n_pes > 4 ? 1 + draw(5) : 31 + draw(36), top_k = 1 + draw(MAX_TOP_K);
    const int hidden = is_fp8 ? 128 * (1 + draw(9)) : 8 * (1 + draw(draw(2) ? 4 : 100));
    onehop_moe_config_t config =
        config_of(n_local * t->n_pes, top_k, hidden, 1 + draw(draw(3) || n_local > 5 ? 6 : max_tokens),
                  is_fp8 ? ONEHOP_FP8_E4M3 : ONEHOP_BF16);
    config.scale_format = (onehop_moe_scale_t)(is_fp8 ? draw(3) : 0);
    config.layout = draw(3) ? ONEHOP_MOE_EXPERT_MAJOR : ONEHOP_MOE_RANK_MAJOR;
    config.direct = !draw(3);
    config.expert_buffer = !draw(3);
    config.no_expert = draw(2) ? 0 : n_local;
    config.ids_dtype = (t->pe + seed) % 2 ? ONEHOP_I32 : ONEHOP_I64;
    config.max_sms = 1 + (t->pe + seed) % 3; /* PEs with different grids must not deadlock */
    layer_t layer(t, config);
    layer.model.weights = weights_t::BY_PE;
    layer.model.some_give_fp8 = draw(2);
    back_to_back<3>(layer, seed, [&](round_t &round) { round.enqueue(test_hash(t->pe, round.model.round, 0) % 4); });
}

template <int COUNT, int MAX_TOKENS> static void random_shapes(test_t *t)
{
    load_experts(t);
    for (int seed = 0; seed < COUNT; seed++)
        run_random_shape(t, t->seed * COUNT + seed, MAX_TOKENS);
}

/* For teams beyond the 32 lanes of a warp. */
static void most_pes(test_t *t)
{
    onehop_moe_config_t config = config_of(2 * t->n_pes, MAX_TOP_K, 8, 2);
    config.max_sms = 1;
    load_experts(t);
    layer_t layer(t, config);
    layer.model.weights = weights_t::BY_PE;
    back_to_back<2>(layer, 0, [](round_t &round) { round.enqueue(); });
}

/* Each BF16 pattern in both halves of a word, and runs of words that rule out one key after another. */
static uint16_t every_pattern(const model_t &, int pe, int token, int channel)
{
    if (token == 2)
        return channel % 2 ? 0xffff : 0xffff - channel / 2 % (128 + pe);
    return (uint16_t)(token == 3 ? 0xffff : channel + token);
}

static int64_t next_pe(const model_t &model, int pe, int, int)
{
    return (pe + 1) % model.n_pes;
}

static void every_bit(test_t *t)
{
    load_experts(t);
    for (int form = 0; form < 4; form++) {
        onehop_moe_config_t config = config_of(t->n_pes, 1, MAX_HIDDEN, 4, form ? ONEHOP_FP8_E4M3 : ONEHOP_BF16);
        config.scale_format = (onehop_moe_scale_t)(form ? form - 1 : 0);
        layer_t layer(t, config);
        layer.model.tokens = model_t::all_tokens;
        layer.model.id = next_pe;
        layer.model.element = every_pattern;
        layer.model.some_give_fp8 = true;
        layer.model.weights = form % 2 ? weights_t::AT_DISPATCH : weights_t::AT_COMBINE;
        back_to_back<1>(layer, form, [](round_t &round) { round.enqueue(); });
    }
}

/* Every top-k slot names it, so its rows are exactly full. */
static void all_to_one_expert(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(3 * t->n_pes, 4, 128, 33, ONEHOP_FP8_E4M3));
    layer.model.tokens = model_t::all_tokens;
    layer.model.id = [](const model_t &model, int, int, int) {
        return (int64_t)model.config.n_experts - 1 - model.round;
    };
    layer.model.weights = weights_t::BY_PE;
    back_to_back<2>(layer, 0, [](round_t &round) { round.enqueue(); });
}

static void pes_without_tokens(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(2 * t->n_pes, 2, 16, 128));
    layer.model.tokens = [](const model_t &model, int pe) {
        return model.round == 1 || pe % 2 == 0 ? 0 : pe % 4 == 1 ? 5 : 128;
    };
    layer.model.weights = weights_t::BY_PE;
    back_to_back<3>(layer, 0, [](round_t &round) { round.enqueue(); });
}

/* The object's first calls are captured, and replays mix with eager rounds. */
static void in_a_graph(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(4 * t->n_pes, 3, 256, 5, ONEHOP_FP8_E4M3));
    layer.model.tokens = [](const model_t &, int pe) { return 5 - pe % 3; };
    round_t round(layer, 0);
    cudaGraphExec_t graph = capture(t, [&] { round.enqueue(t->pe % 4); });
    for (int i = 0; i < 6; i++) {
        round.fill(i);
        if (i % 4 == 3)
            round.enqueue();
        else
            CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
        round.check(i == 0);
    }
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

/* First each one's transfer hides the other's experts on one stream, and then they run side by side on two. */
static void two_micro_batches(test_t *t)
{
    load_experts(t);
    layer_t first(t, config_of(2 * t->n_pes, 4, 264, 7)), second(t, config_of(2 * t->n_pes, 4, 264, 7));
    streams_t streams(t, 2); /* made together, since a later stream may share the hardware queue of an earlier one */
    for (int i = 0; i < 4; i++) {
        round_t a(first, i), b(second, 100 + i);
        test_barrier(t);
        if (i % 2) {
            (t->pe % 2 ? a : b).enqueue(0, streams[t->pe]);
            (t->pe % 2 ? b : a).enqueue(0, streams[t->pe + 1]);
            streams.finish();
        } else {
            for (round_t *round : {&a, &b})
                CHECK_OK(round->enqueue_dispatch(ONEHOP_MOE_SEND));
            for (round_t *round : {&a, &b}) {
                CHECK_OK(round->enqueue_dispatch(ONEHOP_MOE_RECV));
                round->enqueue_experts();
                CHECK_OK(round->enqueue_combine(ONEHOP_MOE_SEND));
            }
            for (round_t *round : {&a, &b})
                CHECK_OK(round->enqueue_combine(ONEHOP_MOE_RECV));
        }
        a.check();
        b.check();
    }
}

/* Two teams set up at different times, one PE late within each. Their numbering runs against the world's. */
static void on_split_teams(test_t *t)
{
    onehop_team_t *team;
    load_experts(t);
    CHECK_OK(onehop_team_split(t->world, t->pe % 3 == 1, -t->pe, &team));
    test_sleep_ms(t->pe % 3 == 1 ? 200 : 0);
    {
        layer_t layer(t, config_of(2 * onehop_n_pes(team), 3, 64, 4), team);
        CHECK_ERROR(onehop_team_destroy(team), ONEHOP_ERR_INVALID, "onehop_moe_destroy");
        test_sleep_ms(layer.pe == 0 ? 50 : 0);
        back_to_back<2>(layer, 0, [](round_t &round) { round.enqueue(); });
    }
    CHECK_OK(onehop_team_destroy(team));
}

static const test_case_t cases[] = {
    {"random_shapes", random_shapes<24, 70>, NULL, false},
    {"few_random_shapes", random_shapes<5, 36>, NULL, false},
    {"most_pes", most_pes, NULL, false},
    {"every_bit", every_bit, NULL, false},
    {"all_to_one_expert", all_to_one_expert, NULL, false},
    {"pes_without_tokens", pes_without_tokens, NULL, false},
    {"in_a_graph", in_a_graph, NULL, false},
    {"two_micro_batches", two_micro_batches, NULL, false},
    {"on_split_teams", on_split_teams, NULL, false},
    {"decode_shape", decode_shape, "heap_size=128M", false},
};
TEST_MAIN(cases)
