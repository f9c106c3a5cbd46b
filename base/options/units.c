/* Parses and prints sizes, times and counts. */
#include "base/options/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *names; /* separated by spaces; the first is the one printed */
    uint64_t scale;
} unit_t;

#define SECOND UINT64_C(1000000000)

/* Largest first, and closed by an entry without names that gives the scale of a bare number. */
static const unit_t size_units[] = {
    {"TiB t tb ti", UINT64_C(1) << 40}, {"GiB g gb gi", 1 << 30}, {"MiB m mb mi", 1 << 20},
    {"KiB k kb ki", 1 << 10},           {"B byte bytes", 1},      {NULL, 1}};
static const unit_t time_units[] = {{"h hr hour hours", 3600 * SECOND},
                                    {"min m mins minute minutes", 60 * SECOND},
                                    {"s sec secs second seconds", SECOND},
                                    {"ms msec", 1000000},
                                    {"us usec \xc2\xb5s \xce\xbcs", 1000},
                                    {"ns nsec", 1},
                                    {NULL, SECOND}};
static const unit_t no_units[] = {{NULL, 1}};

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static bool is_one_of(const char *text, const char *names)
{
    while (*names) {
        size_t length = strcspn(names, " ");
        if (strncasecmp(text, names, length) == 0 && *skip_spaces(text + length) == '\0')
            return true;
        names = skip_spaces(names + length);
    }
    return false;
}

/* Integer arithmetic, because strtod follows the locale and takes "inf", "0x10" and signs. */
static bool parse_quantity(const char *text, const unit_t *unit, uint64_t *value)
{
    enum { MAX_DIGITS = 24 }; /* times the largest scale, this still fits 128 bits */
    unsigned __int128 digits = 0, divisor = 1;
    int n_digits = 0;
    bool in_fraction = false;
    for (text = skip_spaces(text); isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
            continue;
        }
        if (++n_digits > MAX_DIGITS)
            return false;
        digits = digits * 10 + (unsigned)(*text - '0');
        divisor *= in_fraction ? 10 : 1;
    }
    text = skip_spaces(text);
    while (unit->names && !is_one_of(text, unit->names))
        unit++;
    if (n_digits == 0 || (!unit->names && *text != '\0'))
        return false;

    unsigned __int128 scaled = digits * unit->scale;
    bool splits_smallest_unit = unit->scale == 1 && scaled % divisor != 0;
    scaled = (scaled + divisor - 1) / divisor;
    if (splits_smallest_unit || scaled > UINT64_MAX)
        return false;
    *value = (uint64_t)scaled;
    return true;
}

bool oh_parse_size(const char *text, uint64_t *bytes)
{
    return parse_quantity(text, size_units, bytes);
}

bool oh_parse_time(const char *text, uint64_t *nanoseconds)
{
    if (!is_one_of(skip_spaces(text), "none"))
        return parse_quantity(text, time_units, nanoseconds);
    *nanoseconds = 0;
    return true;
}

bool oh_parse_count(const char *text, uint64_t *count)
{
    return parse_quantity(text, no_units, count);
}

bool oh_parse_hexadecimal(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 16);
    return strncasecmp(text, "0x", 2) == 0 && !*end && end - text <= 2 + 16;
}

/* Takes the largest unit that gives a whole number or one of at most three decimals, so the text parses back. */
static oh_quantity_t format_quantity(uint64_t value, const unit_t *unit)
{
    while (unit->scale > 1 && (value < unit->scale || (unsigned __int128)value * 1000 % unit->scale != 0))
        unit++;
    char fraction[8];
    int length = snprintf(fraction, sizeof fraction, ".%03u", (unsigned)(value % unit->scale * 1000 / unit->scale));
    while (length > 0 && strchr(".0", fraction[length - 1]))
        length--;
    oh_quantity_t quantity;
    snprintf(quantity.text, sizeof quantity.text, "%" PRIu64 "%.*s %.*s", value / unit->scale, length, fraction,
             (int)strcspn(unit->names, " "), unit->names);
    return quantity;
}

oh_quantity_t oh_format_size(uint64_t bytes)
{
    return format_quantity(bytes, size_units);
}

oh_quantity_t oh_format_time(uint64_t nanoseconds)
{
    enum { SECONDS_ONWARDS = 2 };
    return nanoseconds ? format_quantity(nanoseconds, time_units + SECONDS_ONWARDS) : (oh_quantity_t){"none"};
}
