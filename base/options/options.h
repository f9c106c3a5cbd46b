/* The option table, which drives parsing, `onehop info` and the docs. */
#ifndef ONEHOP_BASE_OPTIONS_OPTIONS_H
#define ONEHOP_BASE_OPTIONS_OPTIONS_H
#include <onehop/types.h>
#include <stdbool.h>

enum { OH_OPTION_TEXT_BYTES = 256 };

typedef struct {
    char text[OH_OPTION_TEXT_BYTES];
} oh_option_text_t;

/* The value of a choice is its index in the option's `choices`. */
enum { OH_NET_AUTO, OH_NET_IBGDA_GPU, OH_NET_IBGDA, OH_NET_IBGDA_CPU, OH_NET_PROXY, OH_NET_NONE };

enum { OH_RAILS_AUTO, OH_RAILS_JOINED, OH_RAILS_SEPARATE };

enum { OH_MULTICAST_OFF, OH_MULTICAST_STORES, OH_MULTICAST_REDUCE };

enum { OH_WIRE_EXACT, OH_WIRE_FP8 };
enum { OH_PARTIAL_SUMS_FP32, OH_PARTIAL_SUMS_16_BIT };

typedef enum { OH_LOG_NONE, OH_LOG_ERROR, OH_LOG_WARNING, OH_LOG_INFO } oh_log_level_t;

const char *oh_net_name(uint64_t mode);

/* "auto" is stored as 0, or as this value for an option that can be 0. */
#define OH_AUTO_INDEX UINT64_MAX

typedef struct {
    uint64_t heap_size;
    uint64_t annex_size;
    uint64_t scratch_size;
    uint64_t team_scratch_size;
    uint64_t allreduce; /* oh_algorithm_t */
    uint64_t allreduce_wire;
    uint64_t partial_sums;
    uint64_t multicast;
    uint64_t timeout;
    uint64_t timeout_is_set; /* not an option: whether the user set `timeout` */
    uint64_t patient;
    uint64_t warn_after;
    uint64_t channels;
    uint64_t collective_sms;
    uint64_t net;
    uint64_t rails;
    uint64_t nvlink;
    uint64_t fabric;
    uint64_t nic_port;
    uint64_t gid_index;
    uint64_t partition_key;
    uint64_t service_level;
    uint64_t traffic_class;
    uint64_t ack_timeout;
    uint64_t queues;
    uint64_t queue_depth;
    uint64_t early_launch;
    uint64_t early_release;
    uint64_t order_graphs;
    uint64_t pin_threads;
    uint64_t verbose;
    uint64_t heartbeat_timeout;
    uint64_t stragglers;
    uint64_t checksums;
    uint64_t record_kernels;
    uint64_t record_signal;
    uint64_t log;
    oh_option_text_t interface;
    oh_option_text_t nic;
    oh_option_text_t record_dir;
    oh_option_text_t log_file;
} oh_options_t;

typedef enum {
    OH_OPTION_SIZE,
    OH_OPTION_TIME,
    OH_OPTION_COUNT,
    OH_OPTION_HEXADECIMAL,
    OH_OPTION_SWITCH,
    OH_OPTION_CHOICE,
    OH_OPTION_TEXT
} oh_option_kind_t;

typedef struct {
    const char *name; /* as written in the config; the variable is ONEHOP_ and the name in capitals */
    /* The default, as text. */
    const char *fallback;
    const char *help;
    const char *choices; /* separated by ", " */
    size_t offset;
    uint64_t min, max; /* of a size or a count */
    oh_option_kind_t kind;
    bool must_agree;  /* on all PEs */
    bool is_per_team; /* onehop_team_set_options may change it, so it is read from the team's options */
    bool is_power_of_two;
} oh_option_t;

extern const oh_option_t oh_option_table[];
extern const size_t oh_n_options;

/* Reads the defaults, then the environment, then `config` ("name=value,..."; may be NULL). Returns the first error, and
 * `options` still gets every valid value. */
onehop_status_t oh_options_read(const char *config, oh_options_t *options);

/* Applies `settings` ("name=value,..."), which may name only options that have `is_per_team`. An error changes
 * nothing. */
onehop_status_t oh_options_set_for_team(const char *settings, oh_options_t *options);

/* Reads one option's default, then its environment variable. */
onehop_status_t oh_option_read(const oh_option_t *option, oh_options_t *options);

/* Calls `found` for each ONEHOP_* variable that is not an option. */
void oh_options_find_unknown(void (*found)(void *context, const char *message), void *context);

/* Warns of unknown ONEHOP_* variables, once in each process. */
void oh_options_warn_of_unknown(void);

/* Fails if two PEs differ in an option that has `must_agree`. */
onehop_status_t oh_options_compare(const oh_options_t *first, int first_pe, const oh_options_t *other, int other_pe);

static inline bool oh_options_are_verbose(const oh_options_t *options)
{
    return options->verbose || options->log == OH_LOG_INFO;
}

/* A + also separates NICs, since a comma would end the setting in a config's options. */
#define OH_NIC_SEPARATORS ", +"
bool oh_options_name_nics(const oh_options_t *options); /* whether option nic lists NICs to use, without a ^ */
bool oh_options_allow_nic(const oh_options_t *options, const char *name);

/* The values that an option takes, in words. */
typedef struct {
    char text[128];
} oh_option_values_t;
oh_option_values_t oh_option_takes(const oh_option_t *option);

oh_option_text_t oh_option_variable(const oh_option_t *option);
oh_option_text_t oh_option_value(const oh_option_t *option, const oh_options_t *options);

#endif
