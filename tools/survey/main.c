/* The program behind `onehop survey`, which has checked its arguments: BENCH-PROGRAM INFO-PROGRAM FILE LIMIT MODES. */
#include "base/options/units.h"
#include "base/system.h"
#include "document.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *choices_of_net(void)
{
    const oh_option_t *option = oh_option_table;
    while (option->offset != offsetof(oh_options_t, net))
        option++;
    return option->choices;
}

static bool is_listed(const char *name, const char *list)
{
    for (size_t length; *(list += strspn(list, ", ")); list += length)
        if ((length = strcspn(list, ", ")) == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    return false;
}

static bool is_mode(const char *name)
{
    return is_listed(name, choices_of_net()) && !is_listed(name, "auto, none");
}

/* Takes the modes that `wanted` lists, or all if it is empty, in the order in which onehop_init tries them. */
static bool choose_modes(const char *wanted, document_t *document)
{
    char names[256], known[256] = "", *rest = names;
    snprintf(names, sizeof names, "%s", choices_of_net());
    for (const char *name; (name = strtok_r(rest, ", ", &rest)) && document->n_modes < MAX_MODES;) {
        if (!is_mode(name))
            continue;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "", name);
        if (!*wanted || is_listed(name, wanted))
            snprintf(document->modes[document->n_modes++].name, MODE_NAME_BYTES, "%s", name);
    }
    bool is_valid = document->n_modes > 0 && snprintf(rest = names, sizeof names, "%s", wanted) < (int)sizeof names;
    for (const char *name; is_valid && (name = strtok_r(rest, ", ", &rest));)
        is_valid = is_mode(name);
    if (!is_valid)
        fprintf(stderr, "onehop survey: --modes takes some of %s; not '%s'.\n", known, wanted);
    return is_valid;
}

static bool is_ready(const survey_t *survey, const char *wanted_modes, document_t *document)
{
    struct stat file;
    if (!choose_modes(wanted_modes, document))
        return false;
    if (survey->crew.mesh.n_pes < 2)
        fputs("onehop survey: a network needs two PEs or more. Start one for each GPU.\n", stderr);
    else if (stat(document->path, &file) == 0 && !S_ISREG(file.st_mode))
        fprintf(stderr, "onehop survey: %s is no plain file. Give --output another.\n", document->path);
    else if (!claim_file(document) || !write_document(survey, document))
        fprintf(stderr,
                "onehop survey: cannot write %s: %m. Give --output another file, in a folder that you may write.\n",
                document->path);
    else
        return true;
    return false;
}

/* After each step, so that a job that is killed loses only that step. */
static void save(const survey_t *survey, const document_t *document)
{
    if (!write_document(survey, document))
        break_off("cannot write %s: %m. See whether the disk has room.", document->path);
}

static void print_step(const char *mode, const step_t *step)
{
    printf("%-10s %-10s %s\n", mode, step->benchmark, outcome_name(step->outcome));
    for (int i = 0; step->outcome != RIGHT && i < step->n_remarks; i++) {
        const char *errors = step->remarks[i].errors;
        int end = (int)strlen(errors), start;
        while (end > 0 && errors[end - 1] == '\n')
            end--;
        for (start = end; start > 0 && errors[start - 1] != '\n';)
            start--;
        if (start < end) { /* a program's last line has the cause */
            printf("    PE %d: %.*s\n", step->remarks[i].pe, end - start, errors + start);
            break;
        }
    }
    fflush(stdout);
}

static void try_mode(const survey_t *survey, document_t *document, net_mode_t *mode)
{
    do {
        const step_t step = run_benchmark(survey, mode->name, mode->n_steps);
        mode->steps[mode->n_steps++] = step;
        if (step.outcome == WRONG)
            status_if_broken = EXIT_WRONG;
        save(survey, document);
        print_step(mode->name, &step);
    } while (mode->n_steps < N_BENCHMARKS && mode->steps[0].has_started);
}

static int conclude(const survey_t *survey, const document_t *document)
{
    outcome_t worst = RIGHT;
    int n_right = 0;
    printf("\n");
    for (const net_mode_t *mode = document->modes; mode < document->modes + document->n_modes; mode++) {
        printf("%-10s %s\n", mode->name, outcome_name(outcome_of_mode(mode)));
        worst = OH_MAX(worst, outcome_of_mode(mode));
        n_right += outcome_of_mode(mode) == RIGHT;
    }
    printf("\n%s. The report is in %s, and 'onehop report' plots its %s times.\n",
           worst == WRONG        ? "Some results were WRONG"
           : worst > NOT_STARTED ? "No result was seen to be wrong, but some steps did not finish"
           : n_right == 0        ? "No mode starts"
                                 : "All results were right",
           document->path, survey->is_simulated ? "modelled" : "measured");
    fflush(stdout);
    return worst == WRONG ? EXIT_WRONG : worst > NOT_STARTED || n_right == 0 ? EXIT_INCOMPLETE : 0;
}

static int lead(const survey_t *survey, const char *path, const char *wanted_modes)
{
    static document_t document;
    document.path = path;
    if (!is_ready(survey, wanted_modes, &document))
        return EXIT_USAGE;
    const int n_nodes = crew_count_nodes(&survey->crew);
    printf("Surveying the network of %d PEs on %d node%s\n\n", survey->crew.mesh.n_pes, n_nodes,
           n_nodes == 1 ? ", with NVLink off" : "s");
    fflush(stdout);
    document.nodes = describe_nodes(survey);
    save(survey, &document);
    for (int i = 0; i < document.n_modes; i++)
        try_mode(survey, &document, &document.modes[i]);
    document.is_complete = true;
    save(survey, &document);
    return conclude(survey, &document);
}

int main(int argc, char **argv)
{
    static survey_t survey;
    if (argc != 6 || !oh_parse_time(argv[4], &survey.limit)) {
        fputs("onehop-survey: start this program with 'onehop survey'\n", stderr);
        return EXIT_USAGE;
    }
    survey.bench_program = argv[1];
    survey.info_program = argv[2];
    survey.is_simulated = dlsym(RTLD_DEFAULT, "gpusim_read_counters") != NULL;
    crew_meet(&survey.crew, survey.limit);
    const int status = survey.crew.mesh.pe == 0 ? lead(&survey, argv[3], argv[5]) : follow_orders(&survey);
    if (survey.crew.mesh.pe == 0)
        dismiss_crew(&survey, status);
    crew_part(&survey.crew);
    return status;
}
