/* Parses and checks the command line of onehop-bench. */
#include "settings.h"

#include "base/options/units.h"
#include "base/system.h"
#include "device/moe/layout.h"
#include "method.h"
#include "presets.h"
#include "usage.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_MESSAGE_BYTES (UINT64_C(256) << 30)
enum { MAX_DEFAULT_SIZES = 8, MAX_CALL_BYTES = 1 << 30 };
enum { FP8_GROUP = 128 }; /* channels that share a scale */

static const struct {
    const char *name;
    int n_sizes;
    size_t sizes[MAX_DEFAULT_SIZES];
} benchmarks[N_BENCHMARKS] = {
    [BENCH_COLLECTIVE] = {"the suite of collectives", 8, {1, 2, 4, 8, 16, 32, 64, 128}},
    [BENCH_MOE] = {"moe", 4, {1, 8, 32, 128}},
    [BENCH_PUT] = {"put", 7, {8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20}},
    [BENCH_GET] = {"get", 7, {8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20}},
    [BENCH_SIGNAL] = {"signal", 7, {0, 8, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20}},
    [BENCH_ATOMIC] = {"atomic", 5, {8, 64, 512, 2 << 10, MAX_ATOMIC_BYTES}},
    [BENCH_ORDER] = {"order", 3, {8, 4 << 10, 64 << 10}},
    [BENCH_BARRIER] = {"barrier", 7, {0, 8, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20}},
    [BENCH_RATE] = {"rate", 5, {8, 64, 512, 4 << 10, 16 << 10}},
};

static const size_t suite_tokens[] = {1, 8, 64};

const char *benchmark_name(const settings_t *settings)
{
    return settings->collective ? settings->collective->name : benchmarks[settings->benchmark].name;
}

bool moves_data(const settings_t *settings)
{
    return !settings->collective || settings->collective->share;
}

bool has_all_dtypes(const settings_t *settings)
{
    return settings->all_dtypes && moves_data(settings);
}

bool has_all_ops(const settings_t *settings)
{
    return settings->all_ops && settings->collective->reduces;
}

bool has_all_roots(const settings_t *settings)
{
    return settings->all_roots && settings->collective->has_root;
}

size_t message_bytes(const settings_t *settings, onehop_dtype_t dtype, int index)
{
    return settings->sizes[index] * (settings->is_sweep ? 1 : (size_t)settings->hidden * dtype_bytes(dtype));
}

size_t max_message_bytes(const settings_t *settings)
{
    size_t bytes = 0;
    for (int i = 0; i < settings->n_sizes; i++)
        bytes = OH_MAX(bytes, message_bytes(settings, settings->all_dtypes ? ONEHOP_FP64 : settings->dtype, i));
    return bytes;
}

const char *routing_name(const settings_t *settings)
{
    return settings->skewed ? "skewed" : "uniform";
}

static size_t parse_tokens(const char *text)
{
    given_t one = {[TOKENS] = (char *)text};
    return (size_t)read_number(one, TOKENS, 1, 1 << 20, 0);
}

static uint64_t parse_size(const char *option, const char *text)
{
    uint64_t bytes;
    if (!oh_parse_size(text, &bytes) || bytes > MAX_MESSAGE_BYTES)
        refuse("%s takes sizes from 0 to %s, such as 8 or 128M, not '%s'.", option,
               oh_format_size(MAX_MESSAGE_BYTES).text, text);
    return bytes;
}

static size_t parse_bytes(const char *text)
{
    return parse_size("--bytes", text);
}

static void parse_sizes(const char *option, char *list, size_t (*parse)(const char *), settings_t *settings)
{
    settings->n_sizes = 0;
    for (char *entry; (entry = strsep(&list, ","));) {
        if (settings->n_sizes == MAX_SIZES)
            refuse("%s takes at most %d sizes.", option, MAX_SIZES);
        settings->sizes[settings->n_sizes++] = parse(entry);
    }
}

static void parse_names(const char *option, char *list, const char **names, int limit)
{
    int count = 0;
    for (char *entry; (entry = strsep(&list, ","));) {
        if (count == limit || !*entry)
            refuse("%s takes from 1 to %d names, with commas between them.", option, limit);
        names[count++] = entry;
    }
}

static bool is_all(const char *text)
{
    return text && strcasecmp(text, "all") == 0;
}

static onehop_dtype_t parse_dtype(const settings_t *settings, const char *text)
{
    const bool is_moe = settings->benchmark == BENCH_MOE;
    onehop_dtype_t dtype = is_moe ? ONEHOP_FP8_E4M3 : ONEHOP_BF16;
    if (text && !settings->all_dtypes &&
        (!find_dtype(text, &dtype) || (is_moe && dtype != ONEHOP_BF16 && dtype != ONEHOP_FP8_E4M3)))
        refuse("--dtype takes %s, not '%s'.",
               is_moe ? "fp8 or bf16" : "bf16, fp16, fp32, fp64, fp8 (E4M3), int8 to int64, uint8 to uint64, or all",
               text);
    return dtype;
}

static bool parse_either(const char *option, const char *text, const char *no, const char *yes)
{
    if (strcasecmp(text, no) != 0 && strcasecmp(text, yes) != 0)
        refuse("%s takes %s or %s, not '%s'.", option, no, yes, text);
    return strcasecmp(text, yes) == 0;
}

/* Without a name, the settings are for the suite. */
static void parse_name(char **words, int n_words, settings_t *settings)
{
    if (n_words && !(settings->collective = find_collective(words[0])))
        while (strcmp(words[0], benchmark_name(settings)) != 0)
            if (++settings->benchmark == N_BENCHMARKS)
                refuse_name(words[0]);
    if (n_words > 1)
        refuse("'%s' belongs to no option.", words[1]);
}

static bool is_one_usual_float(const settings_t *settings)
{
    return settings->dtype <= ONEHOP_FP32 && !settings->all_dtypes && !settings->all_ops;
}

static bool is_float_sum(const settings_t *settings)
{
    return is_one_usual_float(settings) && settings->op == ONEHOP_SUM;
}

static bool can_have_fp8_wire(const settings_t *settings)
{
    return is_one_usual_float(settings) && (settings->op == ONEHOP_SUM || settings->op == ONEHOP_AVG);
}

/* The suite has the norm and FP8 on the wire wherever they can run. */
static void complete_suite(settings_t *settings)
{
    if (!settings->norm && !settings->is_sweep && is_float_sum(settings) && settings->hidden % 8 == 0 &&
        !settings->unalign)
        settings->norm = parse_norm_forms((char[]){"plain,fp8-128"});
    settings->fp8_wire |= can_have_fp8_wire(settings) && !getenv("ONEHOP_ALLREDUCE_WIRE");
}

static void check_collective(const settings_t *settings)
{
    const char *comparison = settings->baseline ? "baseline" : settings->norm ? "norm" : NULL;
    const char *foreign = settings->baseline ? "baseline" : settings->drivers[0] ? "drivers" : NULL;
    if (comparison && !is_float_sum(settings))
        refuse("--%s needs a sum of bf16, fp16 or fp32.", comparison);
    if (comparison && settings->hidden % 8)
        refuse("--%s needs a hidden size that is a multiple of 8.", comparison);
    if (settings->fp8_wire && !can_have_fp8_wire(settings))
        refuse("--fp8-wire needs a sum or an average of bf16, fp16 or fp32.");
    if (settings->drivers[0] && (settings->all_dtypes || settings->all_ops))
        refuse("--drivers needs one type and one operation, not all.");
    if (foreign && settings->split.sign)
        refuse("--%s runs on all PEs, so it does not go with a split.", foreign);
    if (settings->unalign && (foreign || comparison))
        refuse("--%s needs aligned buffers, so it does not go with -u.", foreign ? foreign : comparison);
    if (!settings->all_dtypes && (!settings->collective || settings->collective->reduces) &&
        !op_takes(settings->op, settings->dtype))
        refuse("--op %s needs an integer type, such as -d int32.", op_name(settings->op));
    const size_t largest = max_message_bytes(settings), element = dtype_bytes(settings->dtype);
    if (largest > MAX_MESSAGE_BYTES)
        refuse("that many tokens of hidden %d are more than %s. Ask for less.", settings->hidden,
               oh_format_size(MAX_MESSAGE_BYTES).text);
    if (largest < (settings->all_dtypes ? 1 : element))
        refuse("there is no message of whole elements up to %zu bytes. Ask for larger sizes.", largest);
    for (int i = 0; settings->baseline && i < settings->n_sizes; i++)
        if (message_bytes(settings, settings->dtype, i) % 16 >= element)
            refuse("--baseline needs multiples of 16 bytes, not %zu. Try -b 16.", settings->sizes[i]);
}

static void check_moe(const settings_t *settings)
{
    const int multiple = settings->dtype == ONEHOP_FP8_E4M3 ? FP8_GROUP : 8;
    if (settings->hidden % multiple || settings->hidden > OH_MOE_MAX_HIDDEN)
        refuse("moe in %s needs a hidden size that is a multiple of %d, up to %d.", dtype_name(settings->dtype),
               multiple, OH_MOE_MAX_HIDDEN);
    if (settings->top_k > settings->experts)
        refuse("a token cannot have %d of %d experts. Lower --top-k.", settings->top_k, settings->experts);
    for (int i = 0; i < settings->n_sizes; i++)
        if (settings->sizes[i] > OH_MOE_MAX_TOKENS)
            refuse("moe takes at most %d tokens, not %zu.", OH_MOE_MAX_TOKENS, settings->sizes[i]);
}

static void check_bytes(const settings_t *settings, size_t bytes)
{
    const benchmark_t benchmark = settings->benchmark;
    if (benchmark == BENCH_ATOMIC && (bytes == 0 || bytes % 8 || bytes > MAX_ATOMIC_BYTES))
        refuse("atomic takes sizes that are multiples of 8, from 8 to %d, not %zu.", MAX_ATOMIC_BYTES, bytes);
    if (benchmark == BENCH_ORDER && bytes % 8)
        refuse("order takes sizes that are multiples of 8, not %zu.", bytes);
    if (bytes > MAX_CALL_BYTES)
        refuse("%s takes sizes up to 1G. Lower -e or --bytes.", benchmark_name(settings));
    if (bytes == 0 && benchmark != BENCH_SIGNAL && benchmark != BENCH_BARRIER)
        refuse("%s has nothing to send with 0 bytes.", benchmark_name(settings));
}

static void read_shape(given_t given, settings_t *settings)
{
    const bool is_moe = settings->benchmark == BENCH_MOE;
    const preset_t *preset = find_preset(given[PRESET] ? given[PRESET] : "deepseek-v3");
    if (!preset)
        refuse("there is no preset '%s'.", given[PRESET]);
    if (is_moe && !preset->experts)
        refuse("%s has no experts. Use it with allreduce.", preset->name);
    settings->hidden = read_number(given, HIDDEN, 1, 1 << 30, preset->hidden);
    settings->experts = read_number(given, EXPERTS, 1, OH_MOE_MAX_EXPERTS, preset->experts);
    settings->top_k = read_number(given, TOP_K, 1, OH_MOE_MAX_TOP_K, preset->top_k);
    settings->sms = read_number(given, SMS, 1, is_moe ? 1 << 16 : 1024, 0);
    settings->warps = read_number(given, WARPS, 1, 1 << 16, 0);
    settings->all_dtypes = !is_moe && is_all(given[DTYPE]);
    settings->all_ops = is_all(given[OP]);
    settings->all_roots = is_all(given[ROOT]);
    settings->root = settings->all_roots ? 0 : read_number(given, ROOT, 0, INT_MAX, 0);
    const bool cannot_be_fp8 = !given[HIDDEN] && preset->hidden % FP8_GROUP;
    settings->dtype = parse_dtype(settings, !given[DTYPE] && cannot_be_fp8 ? "bf16" : given[DTYPE]);
    if (given[OP] && !settings->all_ops && !find_op(given[OP], &settings->op))
        refuse("--op takes sum, prod, min, max, avg, and, or, xor or all, not '%s'.", given[OP]);
    settings->skewed = given[ROUTING] && parse_either("--routing", given[ROUTING], "uniform", "skewed");
    settings->weights_at_combine = given[WEIGHTS] && parse_either("--weights", given[WEIGHTS], "dispatch", "combine");
}

/* As in nccl-tests, a factor above 1 wins over a step, and a factor of 0 or 1 asks for steps. */
static void read_sweep(given_t given, settings_t *settings)
{
    const uint64_t usual_last = settings->benchmark == BENCH_ATOMIC ? MAX_ATOMIC_BYTES : 32 << 20;
    const uint64_t first = given[MIN_BYTES] ? parse_size("-b", given[MIN_BYTES]) : 8;
    const uint64_t last = given[MAX_BYTES] ? parse_size("-e", given[MAX_BYTES]) : OH_MAX(first, usual_last);
    const uint64_t step = given[STEP_BYTES] ? parse_size("-i", given[STEP_BYTES]) : 1 << 20;
    const uint64_t factor = (uint64_t)read_number(given, STEP_FACTOR, 0, 1 << 20, given[STEP_BYTES] ? 1 : 2);
    if (factor < 2 && !step && first < last)
        refuse("the sizes would never grow. Give -i a step above 0, or -f a factor above 1.");
    for (uint64_t bytes = first; bytes <= last; bytes = OH_MAX(bytes + 1, factor > 1 ? bytes * factor : bytes + step)) {
        if (settings->n_sizes == MAX_SIZES)
            refuse("that makes more than %d sizes. Use -f, or a larger -i.", MAX_SIZES);
        settings->sizes[settings->n_sizes++] = bytes;
    }
    if (!settings->n_sizes)
        refuse("there is no message from -b %s to -e %s.", oh_format_size(first).text, oh_format_size(last).text);
}

static void read_sizes(given_t given, settings_t *settings)
{
    static const int need_tokens[] = {TOKENS, HIDDEN, PRESET, NORM, NORM_FORMS};
    const bool has_steps = given[MIN_BYTES] || given[MAX_BYTES] || given[STEP_FACTOR] || given[STEP_BYTES];
    settings->is_sweep = has_steps || given[BYTES];
    for (size_t i = 0; settings->is_sweep && i < OH_COUNT_OF(need_tokens); i++)
        if (given[need_tokens[i]])
            refuse("-b, -e, -f, -i and --bytes give the sizes in bytes, so they do not go with %s.",
                   option_name(need_tokens[i]).text);
    if (has_steps && given[BYTES])
        refuse("-b, -e, -f and -i give the sizes, so they do not go with --bytes.");
    if (has_steps) {
        read_sweep(given, settings);
    } else if (given[TOKENS]) {
        parse_sizes("--tokens", given[TOKENS], parse_tokens, settings);
    } else if (given[BYTES]) {
        parse_sizes("--bytes", given[BYTES], parse_bytes, settings);
    } else if (settings->benchmark == BENCH_COLLECTIVE && !settings->collective) {
        settings->n_sizes = OH_COUNT_OF(suite_tokens);
        memcpy(settings->sizes, suite_tokens, sizeof suite_tokens);
    } else {
        settings->n_sizes = benchmarks[settings->benchmark].n_sizes;
        memcpy(settings->sizes, benchmarks[settings->benchmark].sizes, sizeof benchmarks[0].sizes);
    }
}

static ticket_t *map_ticket(int fd)
{
    void *ticket = mmap(NULL, sizeof(ticket_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ticket == MAP_FAILED || lseek(fd, 0, SEEK_END) != sizeof(ticket_t))
        refuse("--ticket is only for 'onehop survey' of the same version.");
    return ticket;
}

settings_t parse_settings(int argc, char **argv)
{
    given_t given = {0};
    const int first_word = collect_options(argc, argv, given);
    settings_t settings = {.validate_only = given[VALIDATE],
                           .json = given[JSON],
                           .baseline = given[BASELINE],
                           .norm = (given[NORM] ? PLAIN_NORM : 0) | parse_norm_forms(given[NORM_FORMS]),
                           .fp8_wire = given[FP8_WIRE],
                           .overlap = given[OVERLAP],
                           .nccl = !given[NO_NCCL],
                           .direct = given[DIRECT]};
    parse_name(argv + first_word, argc - first_word, &settings);
    refuse_foreign_options(given, &settings);
    if (given[ONLY] && !given[DRIVERS])
        refuse("--only chooses among the peers, which scripts/peers runs.");
    parse_names("--drivers", given[DRIVERS], settings.drivers, MAX_DRIVERS);
    parse_names("--only", given[ONLY], settings.only, MAX_PATTERNS);
    if (given[TICKET])
        settings.ticket = map_ticket(read_number(given, TICKET, 0, INT_MAX, 0));
    read_method(given, &settings);
    read_shape(given, &settings);
    read_sizes(given, &settings);
    if (settings.benchmark == BENCH_COLLECTIVE) {
        if (!settings.collective)
            complete_suite(&settings);
        check_collective(&settings);
    } else if (settings.benchmark == BENCH_MOE) {
        check_moe(&settings);
    } else {
        for (int i = 0; i < settings.n_sizes; i++)
            check_bytes(&settings, settings.sizes[i]);
    }
    return settings;
}
