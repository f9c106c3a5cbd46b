/* Optional libraries, opened at run time so that one build serves every machine. */
#ifndef ONEHOP_BASE_LIBRARY_H
#define ONEHOP_BASE_LIBRARY_H
#include <onehop/types.h>

/* A function to look up, and the pointer that receives it. */
typedef struct {
    const char *name;
    void *pointer;
} oh_symbol_t;

/* Opens `file` with dlopen's `flags`, never to close it, and looks up `symbols`, whose last entry has no name. Failure
 * is ONEHOP_ERR_UNSUPPORTED. */
onehop_status_t oh_library_open(const char *file, int flags, const oh_symbol_t *symbols);

#endif
