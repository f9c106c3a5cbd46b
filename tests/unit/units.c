#include "base/options/units.h"
#include "base/deadline.h"
#include "base/system.h"
#include "support.h"

typedef bool parser_t(const char *text, uint64_t *value);

static void accepts(parser_t *parse, const char *text, uint64_t expected)
{
    uint64_t value = ~expected;
    CHECK_THAT(parse(text, &value) && value == expected, "\"%s\" gave %llu", text, (unsigned long long)value);
}

static void refuses(parser_t *parse, const char *text)
{
    uint64_t value = 7;
    CHECK_THAT(!parse(text, &value) && value == 7, "\"%s\" was taken", text);
}

static void sizes(void)
{
    const char *halves_of_a_gib[] = {"512MiB", "512 MB", "512m", "512mib", " 512 Mi ", ".5G", "0.5gb", "524288K"};
    for (size_t i = 0; i < OH_COUNT_OF(halves_of_a_gib); i++)
        accepts(oh_parse_size, halves_of_a_gib[i], 512 << 20);
    accepts(oh_parse_size, "1g", 1 << 30);
    accepts(oh_parse_size, "1.5G", 3 << 29);
    accepts(oh_parse_size, "2 TiB", UINT64_C(2) << 40);
    accepts(oh_parse_size, "4096", 4096);
    accepts(oh_parse_size, "17 bytes", 17);
    accepts(oh_parse_size, "0.1k", 103); /* rounded up */
    accepts(oh_parse_size, "18446744073709551615", UINT64_MAX);
    refuses(oh_parse_size, "18446744073709551616");
    refuses(oh_parse_size, "16777216T");
    refuses(oh_parse_size, "1.5");
    refuses(oh_parse_size, "30s");
}

static void times(void)
{
    accepts(oh_parse_time, "30s", 30 * OH_SECOND);
    accepts(oh_parse_time, "30", 30 * OH_SECOND);
    accepts(oh_parse_time, "0.25", 250 * OH_MILLISECOND);
    accepts(oh_parse_time, "500ms", 500 * OH_MILLISECOND);
    accepts(oh_parse_time, "500 MS", 500 * OH_MILLISECOND);
    accepts(oh_parse_time, "1.5 min", 90 * OH_SECOND);
    accepts(oh_parse_time, "2H", 7200 * OH_SECOND);
    accepts(oh_parse_time, "7us", 7000);
    accepts(oh_parse_time, "7\xc2\xb5s", 7000);
    accepts(oh_parse_time, "None", 0);
    accepts(oh_parse_time, "0.0000000001s", 1); /* not 0, which would wait for ever */
    refuses(oh_parse_time, "1G");
    refuses(oh_parse_time, "9999999999h");
}

static void nonsense(void)
{
    const char *texts[] = {"",     " ",   ".",     "-1",    "+1",
                           "0x10", "1e3", "inf",   "1.2.3", "1 2",
                           "1,5",  "G",   "1 G B", "1sx",   "9999999999999999999999999999999999999999999"};
    for (size_t i = 0; i < OH_COUNT_OF(texts); i++) {
        refuses(oh_parse_size, texts[i]);
        refuses(oh_parse_time, texts[i]);
        refuses(oh_parse_count, texts[i]);
    }
    accepts(oh_parse_count, " 42 ", 42);
    refuses(oh_parse_count, "4k");
    refuses(oh_parse_count, "4.5");
}

static void formats_parse_back(void)
{
    CHECK(strcmp(oh_format_size(3 << 29).text, "1.5 GiB") == 0);
    CHECK(strcmp(oh_format_size(1025).text, "1025 B") == 0);
    CHECK(strcmp(oh_format_time(120 * OH_SECOND).text, "120 s") == 0);
    CHECK(strcmp(oh_format_time(0).text, "none") == 0);
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        uint64_t size = draw(&seed, 5000), time = draw(&seed, 5000);
        size <<= draw(&seed, 50);
        for (uint64_t zeros = draw(&seed, 14); zeros; zeros--)
            time *= 10;
        accepts(oh_parse_size, oh_format_size(size).text, size);
        accepts(oh_parse_time, oh_format_time(time).text, time);
    }
}

int main(void)
{
    sizes();
    times();
    nonsense();
    formats_parse_back();
    return 0;
}
