#include "nvcc_arguments.h"

#include <string.h>

/* The options whose value may be the next argument, which must not be taken for an input. */
static const char options_with_value[] =
    "-o --output-file -odir --output-directory -x --x -MF --dependency-output -MT --dependency-target-name "
    "-keep-dir --keep-dir -cudart --cudart -arch --gpu-architecture -code --gpu-code -gencode --generate-code "
    "-include --pre-include -l --library -D --define-macro -U --undefine-macro -I --include-path "
    "-isystem --system-include -L --library-path -ccbin --compiler-bindir -arbin --archiver-binary "
    "-cudadevrt --cudadevrt -ldir --libdevice-directory -target-dir --target-directory -opt-info --optimization-info "
    "-O --optimize -Ofc --Ofast-compile -dopt --dopt -ftemplate-backtrace-limit --ftemplate-backtrace-limit "
    "-ftemplate-depth --ftemplate-depth -std --std -m --machine -Xcompiler --compiler-options "
    "-Xlinker --linker-options -Xarchive --archive-options -Xptxas --ptxas-options -Xnvlink --nvlink-options "
    "-Xcudafe -Xcicc -Xfatbin -static-global-template-stub --static-global-template-stub "
    "-device-entity-has-hidden-visibility --device-entity-has-hidden-visibility -t --threads "
    "-split-compile --split-compile -split-compile-extended --split-compile-extended "
    "-fdevice-time-trace --fdevice-time-trace -time --time -run-args --run-args -idp --input-drive-prefix "
    "-ddp --dependency-drive-prefix -dp --drive-prefix -rdc --relocatable-device-code -e --entries "
    "-maxrregcount --maxrregcount -ftz --ftz -prec-div --prec-div -prec-sqrt --prec-sqrt -fmad --fmad "
    "-default-stream --default-stream -Werror --Werror -diag-error --diag-error -diag-suppress --diag-suppress "
    "-diag-warn --diag-warn -hls --host-linker-script -brief-diag --brief-diagnostics -jtd --jump-table-density "
    "-device-stack-protector --device-stack-protector -compress-mode --compress-mode -frandom-seed --frandom-seed "
    "-sanitize --sanitize -optf --options-file -qpp-config --qpp-config";

static const struct {
    const char *names;
    nvcc_product_t product;
} phases[] = {
    {"-link --link", MAKES_PROGRAM},
    {"-lib --lib -dlink --device-link -r --relocatable-link", MAKES_BUNDLE},
    {"-c --compile -dc --device-c -dw --device-w", MAKES_OBJECTS},
    {"-E --preprocess -M --generate-dependencies -MM --generate-nonsystem-dependencies -ptx --ptx -cubin --cubin "
     "-fatbin --fatbin -cuda --cuda -optix-ir --optix-ir -ltoir --ltoir -clean --clean-targets",
     MAKES_NO_OBJECT},
};

/* The place of an option that we restate ourselves, or NULL. */
static const char **place_of_value(nvcc_arguments_t *parsed, const char *name)
{
    const struct {
        const char *names, **place;
    } places[] = {{"-o --output-file", &parsed->output},
                  {"-odir --output-directory", &parsed->output_dir},
                  {"-x --x", &parsed->language},
                  {"-MF --dependency-output", &parsed->dependency_file},
                  {"-MT --dependency-target-name", &parsed->dependency_target},
                  {"-keep-dir --keep-dir", &parsed->keep_dir},
                  {"-cudart --cudart", &parsed->runtime}};
    for (size_t i = 0; i < LENGTH_OF(places); i++)
        if (is_among(name, places[i].names))
            return places[i].place;
    return NULL;
}

/* Returns whether the option was set aside, and so does not belong in `options`. */
static bool note_option(nvcc_arguments_t *parsed, const char *name, const char *value)
{
    if (is_among(name, "-rdc --relocatable-device-code"))
        parsed->is_relocatable = value && strcmp(value, "true") == 0;
    parsed->is_relocatable |= is_among(name, "-dc --device-c");
    parsed->limits_registers |= strstr(name, "-maxrregcount") || (value && strstr(value, "-maxrregcount"));
    const char **place = place_of_value(parsed, name);
    if (place) {
        *place = value;
        return true;
    }
    for (size_t i = 0; i < LENGTH_OF(phases); i++) {
        if (is_among(name, phases[i].names)) {
            parsed->product = phases[i].product > parsed->product ? phases[i].product : parsed->product;
            list_add(&parsed->phase_options, name);
            return true;
        }
    }
    if (is_among(name, "-MD --generate-dependencies-with-compile -MMD --generate-nonsystem-dependencies-with-compile "
                       "-MP --generate-dependency-targets")) {
        list_add(&parsed->dependency_options, name);
        return true;
    }
    if (is_among(name, "-keep --keep -save-temps --save-temps")) {
        parsed->keeps_files = true;
        return true;
    }
    if (is_among(name, "-arch --gpu-architecture") && value && strcmp(value, "native") == 0) {
        parsed->wants_native = true;
        return true;
    }
    if (is_among(name, "-run --run"))
        fail_usage("%s would start a single process. Link the program, then start it with 'onehop run'.", name);
    parsed->has_architecture |= is_among(name, "-arch --gpu-architecture -gencode --generate-code -code --gpu-code");
    parsed->has_debug_info |= is_among(name, "-G --device-debug -lineinfo --generate-line-info");
    parsed->is_shared |= is_among(name, "-shared --shared");
    parsed->has_options_file |= is_among(name, "-optf --options-file");
    return false;
}

/* `name` is what follows -l, or a file's name after its "lib". */
static bool is_nvshmem_library(const char *name)
{
    return is_among(text_of("%.*s", (int)strcspn(name, "."), name), "nvshmem nvshmem_host nvshmem_device");
}

static bool links_nvshmem(const char *argument, const char *value)
{
    if (argument[0] != '-')
        return strncmp(basename(argument), "lib", 3) == 0 && is_nvshmem_library(basename(argument) + 3) &&
               (ends_with(argument, ".a") || strstr(basename(argument), ".so"));
    if (is_among(argument, "-l --library"))
        return value && is_nvshmem_library(value);
    return strncmp(argument, "-l", 2) == 0 &&
           is_nvshmem_library(argument + (strncmp(argument, "-l:lib", 6) == 0 ? 6 : 2));
}

nvcc_arguments_t parse_nvcc_arguments(const char *const *arguments)
{
    nvcc_arguments_t parsed = {.product = MAKES_PROGRAM};
    for (const char *const *argument = arguments; *argument; argument++)
        parsed.wants_nvshmem |= strcmp(*argument, "--nvshmem") == 0;
    while (*arguments) {
        const char *argument = *arguments++;
        if (parsed.wants_nvshmem && (strcmp(argument, "--nvshmem") == 0 || links_nvshmem(argument, *arguments))) {
            arguments += is_among(argument, "-l --library");
            continue;
        }
        if (argument[0] != '-' || argument[1] == '\0') {
            list_add(&parsed.inputs, argument);
            continue;
        }
        const char *equals = strchr(argument, '='), *separate_value = NULL;
        const char *name = equals ? text_of("%.*s", (int)(equals - argument), argument) : argument;
        if (!equals && is_among(name, options_with_value) && !(separate_value = *arguments++))
            fail_usage("%s needs a value.", name);
        if (!note_option(&parsed, name, equals ? equals + 1 : separate_value))
            LIST_ADD(&parsed.options, argument, separate_value);
    }
    return parsed;
}

static const char *suffix_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot ? dot : "";
}

bool is_source(const nvcc_arguments_t *arguments, const char *input)
{
    if (!arguments->language)
        return is_among(suffix_of(input), ".cu .c .cc .cpp .cxx");
    return !is_among(suffix_of(input), ".o .obj .a .lib .so") && !strstr(input, ".so.");
}

bool is_cuda_source(const nvcc_arguments_t *arguments, const char *input)
{
    return arguments->language ? strcmp(arguments->language, "cu") == 0 && is_source(arguments, input)
                               : ends_with(input, ".cu");
}
