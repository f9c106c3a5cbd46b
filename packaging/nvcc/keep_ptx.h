/* Keeps the PTX text of one compilation in its object file, so that the program can also run on the simulator.
 * The compile line force-includes this file, passes `--keep`, and defines KEPT_PTX_PATH as the PTX file that nvcc
 * leaves; the host pass runs after that file is written. On a GPU the text is never read. */
#ifndef ONEHOP_KEEP_PTX_H
#define ONEHOP_KEEP_PTX_H
#if defined(__CUDACC__) && defined(KEPT_PTX_PATH)

/* CUDA registers this variable with the unit's module, which tells the simulator whose text it was handed. */
static __device__ __attribute__((used)) char kept_ptx_anchor;

#ifndef __CUDA_ARCH__
#include <dlfcn.h>

asm(".pushsection .rodata\n"
    ".Lkept_ptx_text:\n"
    ".incbin \"" KEPT_PTX_PATH "\"\n"
    ".byte 0\n"
    ".popsection\n");
extern "C" __attribute__((visibility("hidden"))) const char kept_ptx_text[] asm(".Lkept_ptx_text");

__attribute__((constructor)) static void offer_kept_ptx(void)
{
    void *take = dlsym(RTLD_DEFAULT, "gpusim_register_ptx");
    if (take)
        ((void (*)(const void *, const char *))take)(&kept_ptx_anchor, kept_ptx_text);
    else
        dlerror(); /* leave no error for the program's own dlerror() to find */
}
#endif

#endif
#endif
