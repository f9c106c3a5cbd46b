/* The JSON writer of flight records, `onehop info`, `onehop bench` and `onehop survey`. */
#include "base/json.h"

#include <math.h>

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
static int character_length(const unsigned char *text)
{
    if (*text < 0x80)
        return 1;
    int length = *text < 0xc2 || *text > 0xf4 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    unsigned code = *text & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool overlong = code < (length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80);
    return overlong || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}

static void write_quoted(FILE *file, const char *text)
{
    fputc('"', file);
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = character_length(next);
        if (length == 0 || *next < ' ')
            fprintf(file, "\\u%04x", length ? *next : 0xfffd);
        else
            fprintf(file, "%s%.*s", *next == '"' || *next == '\\' ? "\\" : "", length, (const char *)next);
        next += length ? length : 1;
    }
    fputc('"', file);
}

static void start_item(json_t *json, const char *key)
{
    if (json->depth > 0)
        fprintf(json->file, "%s\n%*s", json->has_items ? "," : "", json->depth, "");
    json->has_items = true;
    if (key) {
        write_quoted(json->file, key);
        fputs(": ", json->file);
    }
}

static void open_with(json_t *json, const char *key, char bracket)
{
    start_item(json, key);
    fputc(bracket, json->file);
    json->depth++;
    json->has_items = false;
}

static void close_with(json_t *json, char bracket)
{
    json->depth--;
    if (json->has_items)
        fprintf(json->file, "\n%*s", json->depth, "");
    fprintf(json->file, "%c%s", bracket, json->depth ? "" : "\n");
    json->has_items = true;
}

void json_open_object(json_t *json, const char *key)
{
    open_with(json, key, '{');
}

void json_close_object(json_t *json)
{
    close_with(json, '}');
}

void json_open_array(json_t *json, const char *key)
{
    open_with(json, key, '[');
}

void json_close_array(json_t *json)
{
    close_with(json, ']');
}

void json_string(json_t *json, const char *key, const char *text)
{
    start_item(json, key);
    if (text)
        write_quoted(json->file, text);
    else
        fputs("null", json->file);
}

void json_integer(json_t *json, const char *key, long long value)
{
    start_item(json, key);
    fprintf(json->file, "%lld", value);
}

void json_bool(json_t *json, const char *key, bool value)
{
    start_item(json, key);
    fputs(value ? "true" : "false", json->file);
}

void json_embed(json_t *json, const char *key, const char *text)
{
    start_item(json, key);
    for (text = *text ? text : "null"; *text; text++)
        if (*text != '\n')
            fputc(*text, json->file);
        else if (text[1])
            fprintf(json->file, "\n%*s", json->depth, "");
}

/* JSON has no infinity and no NaN. */
static void write_number(json_t *json, const char *key, const char *format, int precision, double value)
{
    start_item(json, key);
    if (isfinite(value))
        fprintf(json->file, format, precision, value);
    else
        fputs("null", json->file);
}

void json_fixed(json_t *json, const char *key, int decimals, double value)
{
    write_number(json, key, "%.*f", decimals, value);
}

void json_significant(json_t *json, const char *key, int digits, double value)
{
    write_number(json, key, "%.*g", digits, value);
}
