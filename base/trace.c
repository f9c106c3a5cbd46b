/* NVTX ranges, or stubs where the toolkit lacks NVTX. */
#include "base/trace.h"

#include <pthread.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else /* a minimal toolkit */
#define nvtxInitialize(reserved) ((void)0)
#define nvtxRangePushA(name) ((void)(name), 0)
#define nvtxRangePop() ((void)0)
#endif

/* NVTX would otherwise initialize itself in its first range, and fill its table of functions while other threads read
 * it. */
static void start_nvtx(void)
{
    nvtxInitialize(NULL);
}

int oh_trace_begin(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_nvtx);
    return nvtxRangePushA(name);
}

void oh_trace_end(const int *begun)
{
    (void)begun;
    nvtxRangePop();
}
