/* The steps of a survey. In a step every PE runs one benchmark in one network mode, or each node's first PE runs
 * `onehop info`. PE 0 orders the steps, and collects what came of them. */
#ifndef TOOLS_SURVEY_STEPS_H
#define TOOLS_SURVEY_STEPS_H
#include "crew.h"
#include "program.h"

enum { N_BENCHMARKS = 9, MAX_REMARKS = 8, MODE_NAME_BYTES = 32 };

typedef struct {
    crew_t crew;
    const char *bench_program, *info_program;
    uint64_t limit; /* of a step */
    bool is_simulated;
} survey_t;

/* From best to worst. */
typedef enum { RIGHT, NOT_STARTED, FAILED, HUNG, WRONG } outcome_t;

/* How a PE's program ended, if it failed or said anything. */
typedef struct {
    int pe;
    ending_t ending;
    char *errors;
} remark_t;

typedef struct {
    const char *benchmark;
    outcome_t outcome;
    bool has_started; /* whether the mode passed its self-test */
    char *json;       /* empty if there is none */
    int n_remarks;    /* of equal remarks, only the first is kept */
    remark_t remarks[MAX_REMARKS];
} step_t;

/* PE 0 calls these three. describe_nodes returns the output of `onehop info` by PE, set only for a node's first. */
output_t *describe_nodes(const survey_t *survey);
step_t run_benchmark(const survey_t *survey, const char *mode, int benchmark);
void dismiss_crew(const survey_t *survey, int exit_status);

/* The other PEs call this. It returns the status that dismiss_crew was given. */
int follow_orders(const survey_t *survey);

#endif
