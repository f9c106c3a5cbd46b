/* The key `system` of `onehop info --json`. */
#ifndef ONEHOP_TOOLS_INFO_SYSTEM_H
#define ONEHOP_TOOLS_INFO_SYSTEM_H
#include "base/json.h"

void write_system(json_t *json);

#endif
