/* Takes an nvcc command line apart, far enough to compile each source by itself. */
#ifndef ONEHOP_COMMAND_CC_NVCC_ARGUMENTS_H
#define ONEHOP_COMMAND_CC_NVCC_ARGUMENTS_H
#include "tools/command/support.h"

typedef enum {
    MAKES_PROGRAM, /* or a shared library */
    MAKES_BUNDLE,  /* -lib, -dlink, -r: objects combined, with no libraries linked */
    MAKES_OBJECTS,
    MAKES_NO_OBJECT, /* -E, -M, -ptx, -cubin and the like */
} nvcc_product_t;

typedef struct {
    nvcc_product_t product;
    list_t inputs;
    list_t options;            /* in the user's order, without those below */
    list_t phase_options;      /* -c, -lib, -E ... */
    list_t dependency_options; /* -MD, -MMD, -MP */
    const char *output, *output_dir, *language, *dependency_file, *dependency_target, *keep_dir, *runtime; /* or NULL */
    bool keeps_files, has_architecture, has_debug_info, is_shared, has_options_file;
    bool is_relocatable, limits_registers;
    bool wants_nvshmem; /* our own --nvshmem, with which NVSHMEM's libraries are left out of `options` and `inputs` */
    bool wants_native;  /* -arch=native, which is left out of `options` */
} nvcc_arguments_t;

nvcc_arguments_t parse_nvcc_arguments(const char *const *arguments);
bool is_source(const nvcc_arguments_t *arguments, const char *input);
bool is_cuda_source(const nvcc_arguments_t *arguments, const char *input);

#endif
