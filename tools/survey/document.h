/* What a survey has found so far, and its file. docs/reference/commands.md describes the format. */
#ifndef TOOLS_SURVEY_DOCUMENT_H
#define TOOLS_SURVEY_DOCUMENT_H
#include "steps.h"

enum { MAX_MODES = 16 };

typedef struct {
    char name[MODE_NAME_BYTES];
    int n_steps;
    step_t steps[N_BENCHMARKS];
} net_mode_t;

typedef struct {
    const char *path; /* as the user gave it */
    char *real_path;  /* from claim_file */
    output_t *nodes;  /* as from describe_nodes, or NULL */
    int n_modes;
    net_mode_t modes[MAX_MODES];
    bool is_complete;
} document_t;

const char *outcome_name(outcome_t outcome);

/* The worst of the steps that have run. A mode that started once must start every time. */
outcome_t outcome_of_mode(const net_mode_t *mode);

/* Creates the file if it is missing, and follows its links. Returns false, with errno set, if it cannot be written. */
bool claim_file(document_t *document);

/* Replaces the whole file. If that fails, it returns false with errno set, and the file is as it was. */
bool write_document(const survey_t *survey, const document_t *document);

#endif
