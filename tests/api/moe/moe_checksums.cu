/* With option checksums, a bit that flips in any phase of a dispatch or a combine is caught and placed. */
#include "flips.cuh"
#include "layer.cuh"

enum { ROUTING = 1, ROW = 2, RELAYED_ROW = 4, RETURN = 8 };

static unsigned phase_in(const char *message)
{
    static const char *const words[] = {"its routing for MoE dispatch 1 ", "a row of MoE dispatch 1 ",
                                        "a row that it relays in MoE dispatch 1 ", "a row of MoE combine 1 "};
    unsigned found = 0;
    for (int i = 0; i < 4; i++)
        found |= (strstr(message, words[i]) != NULL) << i;
    CHECK_THAT(found, "%s", message);
    return found;
}

/* Every token goes to every PE. Whatever is struck, a result is right or is NaN. */
static onehop_status_t flip_round(test_t *t, const char *rule, onehop_dtype_t dtype, weights_t weights)
{
    const size_t arena_used = t->arena_used;
    layer_t layer(t, config_of(t->n_pes, t->n_pes, 128, 2, dtype));
    layer.model.tokens = model_t::all_tokens;
    layer.model.id = [](const model_t &, int, int, int topk_slot) { return (int64_t)topk_slot; };
    layer.model.weights = weights;
    round_t round(layer, 0);
    load_experts(t);
    onehop_status_t status = flip(t, rule, [&] {
        round.enqueue_dispatch();
        round.enqueue_experts();
        round.enqueue_combine();
        test_finish(t);
        round.check_combine(onehop_check(t->world) != ONEHOP_OK);
    });
    t->arena_used = arena_used;
    return status;
}

template <onehop_dtype_t DTYPE, weights_t WEIGHTS> static void flips(test_t *t)
{
    auto phases_caught = [&](const char *pattern, int receiver) {
        unsigned phases = 0;
        sweep(t, pattern, receiver, [&](const char *rule) {
            onehop_status_t status = flip_round(t, rule, DTYPE, WEIGHTS);
            CHECK_THAT(!status || onehop_check(t->world) == ONEHOP_ERR_CORRUPT, "%s: %s", rule, onehop_last_error());
            phases |= status ? phase_in(onehop_last_error()) : 0;
            return status;
        });
        return phases;
    };
    const bool has_network = t->dev.internal.n_domains > 1;
    CHECK(phases_caught("path=store,peer=0,site=%d,count=1000,bit=31", 0) ==
          (ROUTING | ROW | RETURN | (has_network ? RELAYED_ROW : 0)));
    CHECK(!has_network || phases_caught("path=nic-write,peer=1,nth=%d,bit=3", 3) == (ROUTING | ROW | RETURN));
}

static const test_case_t cases[] = {
    {"flips_with_sums", flips<ONEHOP_BF16, weights_t::AT_DISPATCH>, CHECKED, false},
    {"flips_with_experts_rows", flips<ONEHOP_FP8_E4M3, weights_t::AT_COMBINE>, CHECKED, false},
};
TEST_MAIN(cases)
