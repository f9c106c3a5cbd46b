/* The input is a config's options, the value of a variable, and the options that another PE sent. */
#include "base/options/options.h"
#include "base/error.h"
#include "base/options/units.h"
#include "bootstrap/launch/job.h"
#include "target.h"

#include <unistd.h>

static size_t bytes_of(const oh_option_t *option)
{
    return option->kind == OH_OPTION_TEXT ? sizeof(oh_option_text_t) : sizeof(uint64_t);
}

/* A value is in range, and reads back from the text that shows it. PEs compare their options by that text. */
static void check_values(const oh_options_t *options, const oh_options_t *defaults)
{
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++) {
        const char *field = (const char *)options + option->offset;
        if (memcmp(field, (const char *)defaults + option->offset, bytes_of(option)) == 0)
            continue;
        uint64_t number;
        memcpy(&number, field, sizeof number);
        if (option->kind == OH_OPTION_SIZE || option->kind == OH_OPTION_COUNT || option->kind == OH_OPTION_HEXADECIMAL)
            PROMISE(number >= option->min && number <= option->max);
        PROMISE(option->kind != OH_OPTION_SWITCH || number <= 1);
        PROMISE(!option->is_power_of_two || __builtin_popcountll(number) == 1);
        if (option->kind == OH_OPTION_TEXT) {
            PROMISE(memchr(field, 0, sizeof(oh_option_text_t)));
            continue;
        }
        char setting[2 * OH_OPTION_TEXT_BYTES];
        oh_options_t again = {0};
        snprintf(setting, sizeof setting, "%s=%s", option->name, oh_option_value(option, options).text);
        PROMISE(oh_options_read(setting, &again) == ONEHOP_OK);
        PROMISE(memcmp(field, (const char *)&again + option->offset, sizeof number) == 0);
    }
}

static void check_status(onehop_status_t status)
{
    PROMISE(status == ONEHOP_OK || (status == ONEHOP_ERR_INVALID && strstr(oh_message(), "option")));
}

static void read_as_variable(const oh_option_t *option, const char *text, const oh_options_t *defaults)
{
    /* setenv would keep every value for ever. */
    char **before = environ, *variables[2] = {NULL};
    PROMISE(asprintf(&variables[0], "%s=%s", oh_option_variable(option).text, text) > 0);
    oh_options_t options = *defaults;
    environ = variables;
    check_status(oh_option_read(option, &options));
    environ = before;
    free(variables[0]);
    check_values(&options, defaults);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static oh_options_t defaults;
    if (!defaults.heap_size)
        PROMISE(oh_options_read(NULL, &defaults) == ONEHOP_OK);
    input_t input = {data, size};
    char *text = text_of(input);
    oh_options_t options = {0};
    check_status(oh_options_read(text, &options));
    check_values(&options, &defaults);
    oh_options_name_nics(&options);
    oh_options_allow_nic(&options, "mlx5_1");

    char *equals = strchr(text, '=');
    read_as_variable(&oh_option_table[size % oh_n_options], equals ? equals + 1 : text, &defaults);
    oh_job_t job;
    PROMISE(!oh_job_from_hex(text, &job) || strlen(text) == 64);
    free(text);

    take_bytes(&input, &options, sizeof options);
    onehop_status_t status = oh_options_compare(&defaults, 0, &options, 1);
    PROMISE(status == ONEHOP_OK || status == ONEHOP_ERR_MISMATCH);
    return 0;
}
