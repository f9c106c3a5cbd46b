/* Parses, checks, compares and prints options, as the table in table.c describes them. */
#include "base/options/options.h"

#include "base/error.h"
#include "base/options/units.h"
#include "base/system.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "ONEHOP_"
#define LAUNCHER_PREFIX PREFIX "RUN_"

/* Part of a longer string. */
typedef struct {
    const char *start;
    int length;
} slice_t;

static slice_t trimmed(const char *start, size_t length)
{
    while (length && isspace((unsigned char)*start))
        start++, length--;
    while (length && isspace((unsigned char)start[length - 1]))
        length--;
    return (slice_t){start, (int)length};
}

static bool spells(slice_t slice, const char *word)
{
    return strlen(word) == (size_t)slice.length && strncasecmp(slice.start, word, (size_t)slice.length) == 0;
}

/* Entry `index` of a list separated by commas; its start is NULL past the end. */
static slice_t list_entry(const char *list, uint64_t index)
{
    for (; list && index; index--)
        list = (list = strchr(list, ',')) ? list + 1 : NULL;
    return list ? trimmed(list, strcspn(list, ",")) : (slice_t){NULL, 0};
}

static bool find_in_list(const char *list, const char *word, uint64_t *index)
{
    for (*index = 0; list_entry(list, *index).start; ++*index)
        if (spells(list_entry(list, *index), word))
            return true;
    return false;
}

static int edit_distance(slice_t typed, const char *name)
{
    int row[OH_OPTION_TEXT_BYTES], length = (int)strlen(name);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < typed.length; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (tolower((unsigned char)typed.start[i]) != name[j - 1]);
            int inserted_or_deleted = OH_MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = OH_MIN(replaced, inserted_or_deleted);
        }
    }
    return row[length];
}

/* Distance is taken relative to length, or the shortest name would be nearest to every abbreviation. */
static const oh_option_t *nearest_option(slice_t typed)
{
    const oh_option_t *nearest = oh_option_table;
    double min_distance = 2;
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++) {
        double distance = edit_distance(typed, option->name) / ((double)strlen(option->name) + typed.length);
        if (distance < min_distance) {
            min_distance = distance;
            nearest = option;
        }
    }
    return nearest;
}

static bool takes_auto(const oh_option_t *option)
{
    return strcmp(option->fallback, "auto") == 0;
}

static uint64_t auto_value(const oh_option_t *option)
{
    return option->min ? 0 : OH_AUTO_INDEX;
}

static bool parse_number(const oh_option_t *option, const char *text, uint64_t *value)
{
    *value = auto_value(option);
    if (option->kind != OH_OPTION_CHOICE && takes_auto(option) && strcasecmp(text, "auto") == 0)
        return true;
    switch (option->kind) {
    case OH_OPTION_TIME:
        return oh_parse_time(text, value);
    case OH_OPTION_CHOICE:
        return find_in_list(option->choices, text, value);
    case OH_OPTION_HEXADECIMAL:
        return oh_parse_hexadecimal(text, value) && *value >= option->min && *value <= option->max;
    case OH_OPTION_SWITCH: {
        bool known = find_in_list("off, on, 0, 1, no, yes, false, true", text, value);
        *value %= 2;
        return known;
    }
    default:
        return (option->kind == OH_OPTION_SIZE ? oh_parse_size : oh_parse_count)(text, value) &&
               *value >= option->min && *value <= option->max && !(option->is_power_of_two && *value & (*value - 1));
    }
}

oh_option_values_t oh_option_takes(const oh_option_t *option)
{
    oh_option_values_t values;
    const char *or_auto = takes_auto(option) ? ", or auto" : "";
    if (option->kind == OH_OPTION_SIZE)
        snprintf(values.text, sizeof values.text, "a size from %s to %s, such as 512MiB or 1.5G%s",
                 oh_format_size(option->min).text, oh_format_size(option->max).text, or_auto);
    else if (option->kind == OH_OPTION_COUNT)
        snprintf(values.text, sizeof values.text, "a %s from %" PRIu64 " to %" PRIu64 "%s",
                 option->is_power_of_two ? "power of two" : "whole number", option->min, option->max, or_auto);
    else if (option->kind == OH_OPTION_HEXADECIMAL)
        snprintf(values.text, sizeof values.text, "a hexadecimal number from 0x%" PRIx64 " to 0x%" PRIx64 "%s",
                 option->min, option->max, or_auto);
    else if (option->kind == OH_OPTION_CHOICE)
        snprintf(values.text, sizeof values.text, "one of %s", option->choices);
    else if (option->kind == OH_OPTION_TEXT)
        snprintf(values.text, sizeof values.text, "at most %d characters", OH_OPTION_TEXT_BYTES - 1);
    else
        snprintf(values.text, sizeof values.text, "%s%s",
                 option->kind == OH_OPTION_TIME ? "a time such as 30s or 500ms, or none" : "on or off", or_auto);
    return values;
}

static onehop_status_t refuse_value(const oh_option_t *option, slice_t value)
{
    return OH_ERROR(ONEHOP_ERR_INVALID, "option %s (%s) is \"%.*s\"; it takes %s", option->name,
                    oh_option_variable(option).text, OH_MIN(value.length, 80), value.start,
                    oh_option_takes(option).text);
}

static onehop_status_t set_option(const oh_option_t *option, slice_t value, oh_options_t *options)
{
    oh_option_text_t copy = {{0}};
    if (value.length >= OH_OPTION_TEXT_BYTES)
        return refuse_value(option, value);
    memcpy(copy.text, value.start, (size_t)value.length);
    uint64_t number;
    if (option->kind == OH_OPTION_TEXT)
        memcpy((char *)options + option->offset, &copy, sizeof copy);
    else if (parse_number(option, copy.text, &number))
        memcpy((char *)options + option->offset, &number, sizeof number);
    else
        return refuse_value(option, value);
    if (option->offset == offsetof(oh_options_t, timeout))
        options->timeout_is_set = true;
    return ONEHOP_OK;
}

static onehop_status_t refuse_for_team(const oh_option_t *refused)
{
    char names[OH_OPTION_TEXT_BYTES] = "";
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++)
        if (option->is_per_team)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", names[0] ? ", " : "", option->name);
    return OH_ERROR(ONEHOP_ERR_INVALID,
                    "option %s belongs to the whole world; set it in onehop_init's config or as %s. A team can set: %s",
                    refused->name, oh_option_variable(refused).text, names);
}

static onehop_status_t apply_setting(slice_t setting, bool is_for_team, oh_options_t *options)
{
    const char *equals = memchr(setting.start, '=', (size_t)setting.length);
    if (!equals)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "\"%.*s\" in the options has no value; write name=value, as in \"heap_size=1.5G,timeout=30s\"",
                        OH_MIN(setting.length, 80), setting.start);
    slice_t name = trimmed(setting.start, (size_t)(equals - setting.start));
    const oh_option_t *option = nearest_option(name);
    if (!spells(name, option->name))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "there is no option \"%.*s\"; the nearest is %s, and `onehop info` lists all",
                        OH_MIN(name.length, 80), name.start, option->name);
    if (is_for_team && !option->is_per_team)
        return refuse_for_team(option);
    return set_option(option, trimmed(equals + 1, (size_t)(setting.start + setting.length - equals - 1)), options);
}

onehop_status_t oh_option_read(const oh_option_t *option, oh_options_t *options)
{
    set_option(option, trimmed(option->fallback, strlen(option->fallback)), options);
    if (option->offset == offsetof(oh_options_t, timeout))
        options->timeout_is_set = false;
    const char *variable = getenv(oh_option_variable(option).text);
    slice_t value = variable ? trimmed(variable, strlen(variable)) : (slice_t){NULL, 0};
    return value.length ? set_option(option, value, options) : ONEHOP_OK;
}

static void keep_first(oh_outcome_t *first, onehop_status_t status)
{
    if (first->status == ONEHOP_OK)
        *first = oh_outcome_of(status);
}

onehop_status_t oh_options_read(const char *config, oh_options_t *options)
{
    oh_outcome_t first = {0};
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++)
        keep_first(&first, oh_option_read(option, options));
    for (uint64_t i = 0; list_entry(config, i).start; i++)
        if (list_entry(config, i).length)
            keep_first(&first, apply_setting(list_entry(config, i), false, options));
    return oh_raise(&first);
}

onehop_status_t oh_options_set_for_team(const char *settings, oh_options_t *options)
{
    oh_options_t changed = *options;
    for (uint64_t i = 0; list_entry(settings, i).start; i++)
        if (list_entry(settings, i).length)
            OH_TRY(apply_setting(list_entry(settings, i), true, &changed));
    *options = changed;
    return ONEHOP_OK;
}

void oh_options_find_unknown(void (*found)(void *context, const char *message), void *context)
{
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0 ||
            strncmp(*entry, LAUNCHER_PREFIX, strlen(LAUNCHER_PREFIX)) == 0)
            continue;
        size_t length = strcspn(*entry, "=");
        oh_option_text_t nearest =
            oh_option_variable(nearest_option(trimmed(*entry + strlen(PREFIX), length - strlen(PREFIX))));
        if (strlen(nearest.text) == length && strncmp(*entry, nearest.text, length) == 0)
            continue;
        char message[OH_MESSAGE_BYTES];
        snprintf(message, sizeof message, "%.*s is no option and is ignored; did you mean %s?", (int)OH_MIN(length, 80),
                 *entry, nearest.text);
        found(context, message);
    }
}

static void warn(void *context, const char *message)
{
    (void)context;
    oh_warn("%s", message);
}

static void warn_of_unknown(void)
{
    oh_options_find_unknown(warn, NULL);
}

void oh_options_warn_of_unknown(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, warn_of_unknown);
}

onehop_status_t oh_options_compare(const oh_options_t *first, int first_pe, const oh_options_t *other, int other_pe)
{
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++) {
        oh_option_text_t expected = oh_option_value(option, first), found = oh_option_value(option, other);
        if (option->must_agree && strcmp(expected.text, found.text) != 0)
            return OH_ERROR(ONEHOP_ERR_MISMATCH,
                            "option %s (%s) is %s on PE %d but %s on PE %d; it must be the same on all", option->name,
                            oh_option_variable(option).text, found.text, other_pe, expected.text, first_pe);
    }
    return ONEHOP_OK;
}

oh_option_text_t oh_option_variable(const oh_option_t *option)
{
    oh_option_text_t variable;
    snprintf(variable.text, sizeof variable.text, PREFIX "%s", option->name);
    for (char *letter = variable.text; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return variable;
}

oh_option_text_t oh_option_value(const oh_option_t *option, const oh_options_t *options)
{
    oh_option_text_t shown;
    if (option->kind == OH_OPTION_TEXT) {
        memcpy(&shown, (const char *)options + option->offset, sizeof shown);
        shown.text[sizeof shown.text - 1] = '\0';
        return shown;
    }
    uint64_t value;
    memcpy(&value, (const char *)options + option->offset, sizeof value);
    if (option->kind == OH_OPTION_CHOICE || option->kind == OH_OPTION_SWITCH) {
        slice_t choice = list_entry(option->choices ? option->choices : "off, on", value);
        snprintf(shown.text, sizeof shown.text, "%.*s", choice.length, choice.start ? choice.start : "");
    } else if (value == auto_value(option) && takes_auto(option)) {
        snprintf(shown.text, sizeof shown.text, "auto");
    } else if (option->kind == OH_OPTION_COUNT) {
        snprintf(shown.text, sizeof shown.text, "%" PRIu64, value);
    } else if (option->kind == OH_OPTION_HEXADECIMAL) {
        snprintf(shown.text, sizeof shown.text, "0x%" PRIx64, value);
    } else {
        snprintf(shown.text, sizeof shown.text, "%s",
                 (option->kind == OH_OPTION_SIZE ? oh_format_size : oh_format_time)(value).text);
    }
    return shown;
}
