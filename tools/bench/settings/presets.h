/* The shapes of well-known models. */
#ifndef ONEHOP_BENCH_SETTINGS_PRESETS_H
#define ONEHOP_BENCH_SETTINGS_PRESETS_H

typedef struct {
    const char *name;
    int hidden;
    int experts, top_k; /* routed experts only; 0 in a dense model */
} preset_t;

/* The array ends with an entry that has no name. */
extern const preset_t presets[];

/* Returns NULL if no preset has this name. */
const preset_t *find_preset(const char *name);

#endif
