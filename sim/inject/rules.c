#include "inject/rules.h"

#include "memory/bus.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAIL = 1 << RULE_FAIL, SLOW = 1 << RULE_SLOW, FLIP = 1 << RULE_FLIP, ALL = FAIL | SLOW | FLIP };
enum { MAX_REPORTS = 20 };

typedef enum { NUMBER, TEXT, PATH } key_type_t;

typedef struct {
    const char *name;
    size_t offset;
    unsigned kinds;
    key_type_t type;
    int64_t fallback, least, most;
} rule_key_t;

#define KEY(name) #name, offsetof(rule_t, name)

static const rule_key_t keys[] = {
    {KEY(pe), ALL, NUMBER, ANY, 0, INT32_MAX},
    {KEY(node), ALL, NUMBER, ANY, 0, UINT16_MAX},
    {KEY(gpu), SLOW | FLIP, NUMBER, ANY, 0, GPUSIM_MAX_GPUS - 1},
    {KEY(nth), ALL, NUMBER, 1, 0, INT64_MAX},
    {KEY(count), FAIL | FLIP, NUMBER, 1, 1, INT64_MAX},
    {KEY(count), SLOW, NUMBER, INT64_MAX, 1, INT64_MAX},
    {KEY(call), FAIL, .type = TEXT},
    {KEY(error), FAIL, NUMBER, 0, 1, 999},
    {KEY(kernel), SLOW | FLIP, .type = TEXT},
    {KEY(delay_us), SLOW, NUMBER, 0, 0, INT32_MAX},
    {KEY(jitter_us), SLOW, NUMBER, 0, 0, INT32_MAX},
    {KEY(factor), SLOW, NUMBER, 1, 1, 1000},
    {KEY(path), FLIP, PATH, .fallback = ANY},
    {KEY(peer), FLIP, NUMBER, ANY, 0, GPUSIM_MAX_GPUS - 1},
    {KEY(peer_node), FLIP, NUMBER, ANY, 0, UINT16_MAX},
    {KEY(launch), FLIP, NUMBER, ANY, 1, INT64_MAX},
    {KEY(site), FLIP, NUMBER, ANY, 1, MAX_SITES},
    {KEY(bytes), FLIP, NUMBER, ANY, 1, INT64_MAX},
    {KEY(min_bytes), FLIP, NUMBER, 1, 1, INT64_MAX},
    {KEY(bit), FLIP, NUMBER, 0, 0, INT64_MAX},
};

static const char *const variables[RULE_KINDS] = {"GPUSIM_FAIL", "GPUSIM_SLOW", "GPUSIM_FLIP"};
static const char *const events[RULE_KINDS] = {"calls", "kernels", "transfers"};
static const char *const paths[] = {"store", "load", "bulk", "multicast", "reduce", "nic-write", "nic-read"};

bool gpusim_rules_in_force[RULE_KINDS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rule_t rules[RULE_KINDS];
static bool is_from_environment[RULE_KINDS];
static pid_t owner;

const char *gpusim_name_path(path_t path)
{
    return paths[path];
}

static bool take_value(const rule_key_t *key, const char *value, rule_t *rule, char why[static 256])
{
    void *field = (char *)rule + key->offset;
    if (key->type == TEXT) {
        snprintf(why, 256, "%s takes 1 to %d characters", key->name, RULE_TEXT_BYTES - 1);
        return *value && snprintf(field, RULE_TEXT_BYTES, "%s", value) < RULE_TEXT_BYTES;
    }
    if (key->type == PATH) {
        size_t length = snprintf(why, 256, "%s is one of:", key->name);
        for (size_t i = 0; i < COUNT_OF(paths); i++) {
            length += snprintf(why + length, 256 - length, " %s", paths[i]);
            if (strcmp(value, paths[i]) == 0) {
                *(int64_t *)field = (int64_t)i;
                return true;
            }
        }
        return false;
    }
    char *end;
    errno = 0;
    const int64_t number = *(int64_t *)field = strtoll(value, &end, 10);
    const bool is_good = *value && !*end && !errno && number >= key->least && number <= key->most;
    snprintf(why, 256, "%s is a whole number from %" PRId64 " to %" PRId64, key->name, key->least, key->most);
    return is_good;
}

static bool take_entry(rule_kind_t kind, char *entry, rule_t *rule, char why[static 256])
{
    const char *name = strsep(&entry, "=");
    size_t length = snprintf(why, 256, "each entry is KEY=VALUE, with one of these keys:");
    for (const rule_key_t *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (!(key->kinds >> kind & 1))
            continue;
        if (entry && strcmp(name, key->name) == 0)
            return take_value(key, entry, rule, why);
        length += snprintf(why + length, 256 - length, " %s", key->name);
    }
    return false;
}

static bool parse_rule(rule_kind_t kind, const char *text, rule_t *rule)
{
    for (const rule_key_t *key = keys; key < keys + COUNT_OF(keys); key++)
        if (key->kinds >> kind & 1 && key->type != TEXT)
            *(int64_t *)((char *)rule + key->offset) = key->fallback;
    char why[256], *copy = gpusim_duplicate(text, strlen(text));
    bool is_good = true;
    for (char *rest = copy; rest && is_good;)
        is_good = take_entry(kind, strsep(&rest, ","), rule, why);
    free(copy);
    if (is_good && kind == RULE_SLOW && !rule->delay_us && !rule->jitter_us && rule->factor == 1) {
        snprintf(why, sizeof why, "it slows nothing; give delay_us, jitter_us or factor");
        is_good = false;
    }
    if (!is_good)
        gpusim_report("%s=%s is wrong: %s", variables[kind], text, why);
    return is_good;
}

/* The launcher numbers its processes at the end of their names. */
static int64_t process_number(void)
{
    const char *name = gpusim_settings.process_name, *space = name ? strrchr(name, ' ') : NULL;
    return space && space[1] >= '0' && space[1] <= '9' ? strtoll(space + 1, NULL, 10) : INT64_MAX;
}

static bool set_rule(rule_kind_t kind, const char *text, bool is_variable)
{
    rule_t rule = {0};
    const bool is_given = text && *text;
    if (is_given && !parse_rule(kind, text, &rule))
        return false;
    const bool applies = is_given && allows(rule.pe, process_number()) && allows(rule.node, gpusim_settings.node);
    pthread_mutex_lock(&lock);
    rules[kind] = rule;
    is_from_environment[kind] = is_variable && applies;
    __atomic_store_n(&gpusim_rules_in_force[kind], applies, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return true;
}

/* A test that meant to cause a fault must not take its absence for a pass. */
static void report_unused_rules(void)
{
    if (getpid() != owner)
        return;
    for (rule_kind_t kind = 0; kind < RULE_KINDS; kind++) {
        HOLD_RULE(kind);
        if (!rule || !is_from_environment[kind] || rule->tally.struck)
            continue;
        char text[96];
        snprintf(text, sizeof text, "%s struck nothing: %" PRIu64 " %s matched", variables[kind], rule->tally.matched,
                 events[kind]);
        gpusim_bus_report(false, text);
    }
}

bool gpusim_read_rules(void)
{
    bool are_good = true;
    for (rule_kind_t kind = 0; kind < RULE_KINDS; kind++)
        are_good &= set_rule(kind, getenv(variables[kind]), true);
    owner = getpid();
    return are_good && atexit(report_unused_rules) == 0;
}

static bool find_kind(const char *name, rule_kind_t *kind)
{
    for (*kind = 0; *kind < RULE_KINDS; ++*kind)
        if (strcmp(name, variables[*kind]) == 0)
            return true;
    gpusim_report("%s is none of GPUSIM_FAIL, GPUSIM_SLOW and GPUSIM_FLIP", name);
    return false;
}

int gpusim_inject(const char *name, const char *value)
{
    rule_kind_t kind;
    return gpusim_bus_attach(NULL) && find_kind(name, &kind) && set_rule(kind, value, false);
}

int gpusim_read_injection(const char *name, gpusim_injection_t *injection)
{
    rule_kind_t kind;
    *injection = (gpusim_injection_t){0};
    if (!find_kind(name, &kind))
        return 0;
    HOLD_RULE(kind);
    if (rule)
        *injection = rule->tally;
    return 1;
}

rule_t *gpusim_hold_rule(rule_kind_t kind)
{
    if (!is_in_force(kind))
        return NULL;
    pthread_mutex_lock(&lock);
    if (is_in_force(kind))
        return &rules[kind];
    pthread_mutex_unlock(&lock);
    return NULL;
}

void gpusim_release_rule(rule_t *const *rule)
{
    if (*rule)
        pthread_mutex_unlock(&lock);
}

bool gpusim_is_struck(rule_t *rule)
{
    const int64_t number = (int64_t)++rule->tally.matched;
    const bool is_struck = rule->nth && number >= rule->nth && number - rule->nth < rule->count;
    rule->tally.struck += is_struck;
    return is_struck;
}

void gpusim_report_strike(rule_kind_t kind, rule_t *rule, const char *format, ...)
{
    char *text = rule->tally.last;
    const size_t start = snprintf(text, sizeof rule->tally.last, "%s: ", variables[kind]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + start, sizeof rule->tally.last - start, format, arguments);
    va_end(arguments);
    if (rule->tally.struck <= (kind == RULE_SLOW ? 1 : MAX_REPORTS))
        gpusim_bus_report(false, text);
}
