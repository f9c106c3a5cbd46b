/* The shapes of well-known models. */
#ifndef ONEHOP_BENCH_SETTINGS_PRESETS_H
#define ONEHOP_BENCH_SETTINGS_PRESETS_H

typedef struct {
    const char *name;
    int hidden;
    int experts, top_k; /* routed ones; 0 in a dense model */
} preset_t;

/* The last has no name. */
extern const preset_t presets[];

/* NULL if there is none. */
const preset_t *find_preset(const char *name);

#endif
