#include "arguments.h"

#include "base/options/units.h"
#include "support.h"

#include <ctype.h>
#include <string.h>

bool take_flag(cursor_t *cursor, const char *name)
{
    if (strcmp(**cursor, name) != 0)
        return false;
    ++*cursor;
    return true;
}

bool take_value(cursor_t *cursor, const char *name, const char **value)
{
    if (!starts_with(**cursor, name))
        return false;
    const char *rest = **cursor + strlen(name);
    if (*rest == '=')
        *value = rest + 1;
    else if (strlen(name) == 2 && isdigit((unsigned char)*rest))
        *value = rest;
    else if (*rest != '\0')
        return false;
    else if (!(*value = *++*cursor))
        fail_usage("%s needs a value.", name);
    ++*cursor;
    return true;
}

bool take_count(cursor_t *cursor, const char *name, int *count)
{
    const char *text;
    uint64_t value;
    if (!take_value(cursor, name, &text))
        return false;
    if (!oh_parse_count(text, &value) || value < 1 || value > MAX_PES)
        fail_usage("%s takes a whole number from 1 to %d, not '%s'.", name, MAX_PES, text);
    *count = (int)value;
    return true;
}

void require_pe_on_each_node(int n_pes, int n_nodes)
{
    if (n_nodes > n_pes)
        fail_usage("--nodes %d is more than the number of PEs, %d. Each node needs a PE.", n_nodes, n_pes);
}
