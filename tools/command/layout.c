#include "layout.h"

#include "build_config.h"
#include "support.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Without "..", where the folder exists, since these paths end up in run paths and messages. */
static const char *resolve(const char *base, const char *path)
{
    char resolved[PATH_MAX];
    const char *joined = path[0] == '/' ? path : text_of("%s/%s", base, path);
    return realpath(joined, resolved) ? text_of("%s", resolved) : joined;
}

/* Only a build tree has this file beside the command. NULL elsewhere. */
static const char *read_source_root(const char *command_dir)
{
    FILE *file = fopen(text_of("%s/source_root.txt", command_dir), "re");
    if (!file)
        return NULL;
    char line[PATH_MAX];
    const char *root = fgets(line, sizeof line, file) ? text_of("%.*s", (int)strcspn(line, "\n"), line) : NULL;
    fclose(file);
    return root;
}

static layout_t build_tree_layout(const char *command_dir, const char *source_root)
{
    return (layout_t){
        .include_dir = resolve(source_root, "include"),
        .source_root = source_root,
        .keep_ptx_header = resolve(source_root, "packaging/nvcc/keep_ptx.h"),
        .keep_counts_program = resolve(source_root, "packaging/nvcc/keep-counts"),
        .nvshmem_include_dir = resolve(source_root, "include/compat"),
        .nvshmem_library_dir = resolve(command_dir, "../compat"),
        .library_dir = resolve(command_dir, "../host"),
        .simulator_dir = resolve(command_dir, "../sim"),
        .info_program = resolve(command_dir, "info/onehop-info"),
        .bench_program = resolve(command_dir, "bench/onehop-bench"),
        .survey_program = resolve(command_dir, "survey/onehop-survey"),
        .report_program = resolve(source_root, "tools/report/main.py"),
        .remedy = "Run 'meson compile' in the build folder.",
    };
}

static layout_t installed_layout(const char *command_dir)
{
    const char *prefix = resolve(command_dir, PREFIX_FROM_BINDIR);
    return (layout_t){
        .include_dir = resolve(prefix, INCLUDEDIR),
        .keep_ptx_header = resolve(prefix, INCLUDEDIR "/onehop/keep_ptx.h"),
        .keep_counts_program = resolve(prefix, LIBEXECDIR "/onehop/keep-counts"),
        .nvshmem_include_dir = resolve(prefix, INCLUDEDIR "/onehop/compat"),
        .nvshmem_library_dir = resolve(prefix, LIBDIR),
        .library_dir = resolve(prefix, LIBDIR),
        .simulator_dir = resolve(prefix, LIBDIR "/onehop/sim"),
        .info_program = resolve(prefix, LIBEXECDIR "/onehop/onehop-info"),
        .bench_program = resolve(prefix, LIBEXECDIR "/onehop/onehop-bench"),
        .survey_program = resolve(prefix, LIBEXECDIR "/onehop/onehop-survey"),
        .report_program = resolve(prefix, LIBEXECDIR "/onehop/report/main.py"),
        .remedy = "Install onehop again with 'meson install'. Move a prefix as a whole, or link to the command.",
    };
}

const layout_t *find_layout(void)
{
    static layout_t layout;
    if (!layout.remedy) {
        char executable[PATH_MAX];
        if (!realpath("/proc/self/exe", executable))
            fail("cannot resolve /proc/self/exe: %m. onehop needs /proc to be mounted.");
        const char *command_dir = dirname(executable), *source_root = read_source_root(command_dir);
        layout = source_root ? build_tree_layout(command_dir, source_root) : installed_layout(command_dir);
    }
    return &layout;
}

const char *require_part(const char *path)
{
    if (access(path, F_OK) != 0)
        fail("%s is missing. %s", path, find_layout()->remedy);
    return path;
}
