/* Sizes and times as people type them. */
#ifndef ONEHOP_BASE_OPTIONS_UNITS_H
#define ONEHOP_BASE_OPTIONS_UNITS_H
#include <stdbool.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    char text[32];
} oh_quantity_t;

/* "4096", "1g", "1.5G", "512MiB", "512 MB", in any letter case. Every prefix is a power of 1024. */
bool oh_parse_size(const char *text, uint64_t *bytes);
/* "30s", "500ms", "1.5 min", "2h", in any letter case. A bare number is seconds; "none" is 0. */
bool oh_parse_time(const char *text, uint64_t *nanoseconds);
/* A whole decimal number. */
bool oh_parse_count(const char *text, uint64_t *count);
/* As in 0x7fff. */
bool oh_parse_hexadecimal(const char *text, uint64_t *number);

oh_quantity_t oh_format_size(uint64_t bytes);
oh_quantity_t oh_format_time(uint64_t nanoseconds);

#ifdef __cplusplus
}
#endif
#endif
