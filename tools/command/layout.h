/* Where the rest of onehop is: in the build tree or the installed prefix that holds this executable. */
#ifndef ONEHOP_COMMAND_LAYOUT_H
#define ONEHOP_COMMAND_LAYOUT_H

typedef struct {
    const char *include_dir;
    const char *source_root; /* in a build tree, where the public headers find their bodies; else NULL */
    const char *keep_ptx_header, *keep_counts_program;
    const char *nvshmem_include_dir, *nvshmem_library_dir;
    const char *library_dir, *simulator_dir;
    const char *info_program, *bench_program, *survey_program;
    const char *report_program;
    const char *remedy; /* what to do when one of these is missing */
} layout_t;

const layout_t *find_layout(void);
/* Returns `path`, or fails with the layout's remedy. */
const char *require_part(const char *path);

#endif
