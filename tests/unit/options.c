#include "base/options/options.h"
#include "base/deadline.h"
#include "base/system.h"
#include "support.h"

#include <stdlib.h>

#define SIXTY_FOUR "0123456789012345678901234567890123456789012345678901234567890123"

static oh_options_t read_well(const char *config)
{
    oh_options_t options;
    CHECK_OK(oh_options_read(config, &options));
    return options;
}

static void every_default_is_valid(void)
{
    oh_options_t defaults = read_well(NULL);
    CHECK(defaults.heap_size == 1 << 30 && defaults.timeout == 600 * OH_SECOND && defaults.net == OH_NET_AUTO);
    CHECK(!defaults.timeout_is_set && read_well("timeout=10min").timeout_is_set);
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++) {
        char config[4 * OH_OPTION_TEXT_BYTES];
        snprintf(config, sizeof config, "%s=%s,%s=%s", option->name, option->fallback, option->name,
                 oh_option_value(option, &defaults).text);
        oh_options_t again = read_well(config);
        again.timeout_is_set = false;
        CHECK_THAT(memcmp(&again, &defaults, sizeof again) == 0, "%s", config);
    }
}

static void spellings(void)
{
    CHECK(read_well("heap_size=1g").heap_size == 1 << 30);
    CHECK(read_well("heap_size=1.5G").heap_size == 3 << 29);
    CHECK(read_well("heap_size=512MiB").heap_size == 512 << 20);
    CHECK(read_well(" HEAP_SIZE = 512 mb ,, ").heap_size == 512 << 20);
    CHECK(read_well("timeout=30S").timeout == 30 * OH_SECOND);
    CHECK(read_well("timeout=1s,timeout=500ms").timeout == 500 * OH_MILLISECOND);
    CHECK(read_well("net=IBGDA-cpu").net == OH_NET_IBGDA_CPU);
    CHECK(read_well("partition_key=0x80aB").partition_key == 0x80ab);
    CHECK(read_well("net=None").net == OH_NET_NONE);
    CHECK(read_well("channels=7,channels=AUTO").channels == 0);
    CHECK(!read_well("fabric=No").fabric && !read_well("fabric=0").fabric && read_well("verbose=TRUE").verbose);
    CHECK(strcmp(read_well("interface= ib0 ").interface.text, "ib0") == 0);
}

static void the_config_wins(void)
{
    setenv("ONEHOP_HEAP_SIZE", "512 MB", 1);
    setenv("ONEHOP_TIMEOUT", "30s", 1);
    setenv("ONEHOP_NET", "", 1);
    oh_options_t options = read_well("timeout=500ms");
    CHECK(options.heap_size == 512 << 20 && options.timeout == 500 * OH_MILLISECOND && options.net == OH_NET_AUTO);
    clearenv();
}

static void bad_values_name_the_option(void)
{
    static const char *const cases[][2] = {
        {"heap_size=lots", "heap_size (ONEHOP_HEAP_SIZE) is \"lots\"; it takes a size"},
        {"heap_size=0", "heap_size"},
        {"heap_size=2T", "to 1 TiB"},
        {"heap_size=auto", "heap_size"},
        {"heap_size=", "heap_size"},
        {"timeout=-1", "timeout (ONEHOP_TIMEOUT)"},
        {"channels=4097", "from 1 to 4096, or auto"},
        {"net=tcp", "one of auto, ibgda-gpu, ibgda,"},
        {"partition_key=8001", "a hexadecimal number from 0x1 to 0xffff"},
        {"partition_key=0x10000", "a hexadecimal number"},
        {"partition_key=0x80g1", "a hexadecimal number"},
        {"fabric=maybe", "on or off"},
        {"interface=" SIXTY_FOUR SIXTY_FOUR SIXTY_FOUR SIXTY_FOUR, "at most 255"},
        {"timeout", "write name=value"},
        {"heapsize=1G", "the nearest is heap_size"},
        {"=1", "there is no option"},
        {"net=tcp,fabric=maybe", "ONEHOP_NET"},
    };
    oh_options_t options;
    for (size_t i = 0; i < OH_COUNT_OF(cases); i++)
        CHECK_ERROR(oh_options_read(cases[i][0], &options), ONEHOP_ERR_INVALID, cases[i][1]);
    setenv("ONEHOP_HEAP_SIZE", "1 gig", 1);
    CHECK_ERROR(oh_options_read("timeout=2s", &options), ONEHOP_ERR_INVALID, "(ONEHOP_HEAP_SIZE) is \"1 gig\"");
    CHECK(options.timeout == 2 * OH_SECOND && options.heap_size == 1 << 30);
    clearenv();
}

static void keep_message(void *kept, const char *message)
{
    snprintf(kept, OH_MESSAGE_BYTES, "%s", message);
}

/* `nearest` is NULL where the variable must draw no warning. */
static void check_warning(const char *variable, const char *nearest)
{
    char found[OH_MESSAGE_BYTES] = "", expected[OH_MESSAGE_BYTES] = "";
    setenv(variable, "1", 1);
    oh_options_find_unknown(keep_message, found);
    clearenv();
    if (nearest)
        snprintf(expected, sizeof expected, "%s is no option and is ignored; did you mean %s?", variable, nearest);
    CHECK_THAT(strcmp(found, expected) == 0, "%s drew \"%s\"", variable, found);
}

static void unknown_variables_get_the_nearest_name(void)
{
    check_warning("ONEHOP_HEAPSIZE", "ONEHOP_HEAP_SIZE");
    check_warning("ONEHOP_HEAP", "ONEHOP_HEAP_SIZE");
    check_warning("ONEHOP_TIMOUT", "ONEHOP_TIMEOUT");
    check_warning("ONEHOP_timeout", "ONEHOP_TIMEOUT");
    check_warning("ONEHOP_IFACE", "ONEHOP_INTERFACE");
    check_warning("ONEHOP_NICS", "ONEHOP_NIC");
    check_warning("ONEHOP_TIMEOUT", NULL);
    check_warning("ONEHOP_RUN_PE", NULL);
    check_warning("ONEHOPPER", NULL);
}

static void only_some_must_agree(void)
{
    oh_options_t first = read_well("heap_size=1G"), same = read_well("heap_size=1024M,timeout=1s,nic=mlx5_0");
    oh_options_t other = read_well("heap_size=2G");
    CHECK_OK(oh_options_compare(&first, 0, &same, 1));
    CHECK_ERROR(oh_options_compare(&first, 0, &other, 3), ONEHOP_ERR_MISMATCH, "is 2 GiB on PE 3 but 1 GiB on PE 0");
}

static void a_team_sets_only_its_own(void)
{
    oh_options_t options = read_well("collective_sms=4");
    CHECK_OK(oh_options_set_for_team(" Allreduce_Wire = FP8 ,", &options));
    CHECK(options.collective_sms == 4 && options.allreduce_wire == OH_WIRE_FP8);
    const oh_options_t before = options;
    CHECK_ERROR(oh_options_set_for_team("collective_sms=8,timeout=1s", &options), ONEHOP_ERR_INVALID,
                "option timeout belongs to the whole world");
    CHECK_ERROR(oh_options_set_for_team("heap_size=2G", &options), ONEHOP_ERR_INVALID,
                "team_scratch_size, allreduce_wire, collective_sms");
    CHECK_ERROR(oh_options_set_for_team("allreduce_wire=exact,collective_sms=0", &options), ONEHOP_ERR_INVALID,
                "from 1 to 1024");
    CHECK_ERROR(oh_options_set_for_team("collective_sm=8", &options), ONEHOP_ERR_INVALID, "nearest is collective_sms");
    CHECK(memcmp(&options, &before, sizeof before) == 0);
    CHECK_OK(oh_options_set_for_team("collective_sms=auto", &options));
    CHECK(options.collective_sms == 0 && options.allreduce_wire == OH_WIRE_FP8);
}

int main(void)
{
    clearenv();
    every_default_is_valid();
    spellings();
    the_config_wins();
    bad_values_name_the_option();
    unknown_variables_get_the_nearest_name();
    only_some_must_agree();
    a_team_sets_only_its_own();
    return 0;
}
