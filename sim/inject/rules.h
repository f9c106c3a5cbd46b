/* The faults that a test asks for. Each variable holds one rule, a list of KEY=VALUE; docs/simulator/injection.md has
 * the keys.
 */
#ifndef GPUSIM_RULES_H
#define GPUSIM_RULES_H
#include "base/settings.h"
#include "base/support.h"

typedef enum { RULE_FAIL, RULE_SLOW, RULE_FLIP, RULE_KINDS } rule_kind_t;

typedef enum { PATH_STORE, PATH_LOAD, PATH_BULK, PATH_MULTICAST, PATH_REDUCE, PATH_NIC_WRITE, PATH_NIC_READ } path_t;

enum { ANY = -1, RULE_TEXT_BYTES = 96, MAX_SITES = 256 };

typedef struct {
    /* As given. */
    int64_t pe, node, gpu, nth, count;
    int64_t error;
    int64_t delay_us, jitter_us, factor;
    int64_t path, peer, peer_node, launch, site, bytes, min_bytes, bit;
    char call[RULE_TEXT_BYTES], kernel[RULE_TEXT_BYTES];

    /* What has happened since. */
    gpusim_injection_t tally;
    struct {
        uint64_t newest, chosen; /* grids */
        int64_t count;
    } launches[GPUSIM_MAX_GPUS];
    const void *sites[MAX_SITES];
    int64_t site_count;
} rule_t;

extern bool gpusim_rules_in_force[RULE_KINDS];

static inline bool is_in_force(rule_kind_t kind)
{
    return __builtin_expect(__atomic_load_n(&gpusim_rules_in_force[kind], __ATOMIC_RELAXED), 0);
}

static inline bool allows(int64_t wanted, int64_t actual)
{
    return wanted == ANY || wanted == actual;
}

/* Reports each bad rule in the environment, and returns whether there was none. */
bool gpusim_read_rules(void);

/* Declares `rule`, which is locked until the end of the scope, or NULL if none is in force. */
#define HOLD_RULE(kind) __attribute__((cleanup(gpusim_release_rule))) rule_t *const rule = gpusim_hold_rule(kind)
rule_t *gpusim_hold_rule(rule_kind_t kind);
void gpusim_release_rule(rule_t *const *rule);

/* Counts an event that the rule matches, and returns whether it is one of those to strike. */
bool gpusim_is_struck(rule_t *rule);

/* Says on standard error what was done, and keeps the text for gpusim_read_injection. */
PRINTF_LIKE(3) void gpusim_report_strike(rule_kind_t kind, rule_t *rule, const char *format, ...);

const char *gpusim_name_path(path_t path);

#endif
