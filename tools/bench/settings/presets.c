/* The table of models behind --preset. */
#include "presets.h"

#include <stddef.h>
#include <strings.h>

const preset_t presets[] = {{"deepseek-v3", 7168, 256, 8},  {"kimi-k2", 7168, 384, 8},     {"qwen3-235b", 4096, 128, 8},
                            {"gpt-oss-120b", 2880, 128, 4}, {"mixtral-8x7b", 4096, 8, 2},  {"llama-3-8b", 4096, 0, 0},
                            {"llama-3-70b", 8192, 0, 0},    {"llama-3-405b", 16384, 0, 0}, {0}};

const preset_t *find_preset(const char *name)
{
    const preset_t *preset = presets;
    while (preset->name && strcasecmp(name, preset->name) != 0)
        preset++;
    return preset->name ? preset : NULL;
}
