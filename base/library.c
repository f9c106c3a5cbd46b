/* Opens an optional library and looks up its functions. */
#include "base/library.h"

#include "base/error.h"

#include <dlfcn.h>
#include <string.h>

onehop_status_t oh_library_open(const char *file, int flags, const oh_symbol_t *symbols)
{
    void *library = dlopen(file, RTLD_NOW | flags);
    if (!library)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s", dlerror());
    for (; symbols->name; symbols++) {
        void *function = dlsym(library, symbols->name);
        if (!function)
            return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s is too old: it lacks %s", file, symbols->name);
        memcpy(symbols->pointer, &function, sizeof function);
    }
    return ONEHOP_OK;
}
