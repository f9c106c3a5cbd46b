/* A writer of indented JSON. Pass NULL as `key` inside an array, and for the outermost value. */
#ifndef ONEHOP_BASE_JSON_H
#define ONEHOP_BASE_JSON_H
#include <stdbool.h>
#include <stdio.h>
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    FILE *file;
    int depth;
    bool has_items; /* whether the innermost open object or array has an item yet */
} json_t;

void json_open_object(json_t *json, const char *key);
void json_close_object(json_t *json);
void json_open_array(json_t *json, const char *key);
void json_close_array(json_t *json);

/* A `text` of NULL gives null. A byte that is not part of a UTF-8 character becomes U+FFFD. */
void json_string(json_t *json, const char *key, const char *text);
void json_integer(json_t *json, const char *key, long long value);
void json_bool(json_t *json, const char *key, bool value);

/* Writes the JSON text of another writer, indented to this depth. An empty `text` gives null. */
void json_embed(json_t *json, const char *key, const char *text);

/* These write a number as printf's "%.*f" and "%.*g" do, so they need the "C" locale. JSON has no infinity or NaN, so
 * those give null. */
void json_fixed(json_t *json, const char *key, int decimals, double value);
void json_significant(json_t *json, const char *key, int digits, double value);

#ifdef __cplusplus
}
#endif
#endif
