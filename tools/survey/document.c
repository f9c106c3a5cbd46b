/* Writes the survey's file. It takes nothing from the environment but what `onehop info` shows: onehop's options. */
#include "document.h"

#include "base/deadline.h"
#include "base/json.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Raise the version when a field changes its meaning or is removed. */
enum { FORMAT_VERSION = 1 };

const char *outcome_name(outcome_t outcome)
{
    static const char *const names[] = {
        [RIGHT] = "right", [NOT_STARTED] = "refused", [FAILED] = "failed", [HUNG] = "hung", [WRONG] = "wrong"};
    return names[outcome];
}

outcome_t outcome_of_mode(const net_mode_t *mode)
{
    outcome_t worst = RIGHT;
    for (int i = 0; i < mode->n_steps; i++)
        worst = OH_MAX(worst, mode->steps[i].outcome);
    return worst == NOT_STARTED && mode->n_steps > 1 ? FAILED : worst;
}

static void write_ending(json_t *json, int pe, ending_t ending, const char *errors)
{
    json_integer(json, "pe", pe);
    json_integer(json, "exit_status", ending.status);
    json_bool(json, "hung", ending.has_hung);
    json_string(json, "errors", errors);
}

static void write_nodes(json_t *json, const oh_mesh_t *mesh, const output_t *outputs)
{
    json_open_array(json, "nodes");
    for (int first = 0; outputs && first < mesh->n_pes; first++) {
        if (!outputs[first].json)
            continue;
        json_open_object(json, NULL);
        json_open_array(json, "pes");
        for (int pe = first; pe < mesh->n_pes; pe++)
            if (mesh->locations[pe].node == first)
                json_integer(json, NULL, pe);
        json_close_array(json);
        write_ending(json, first, outputs[first].ending, outputs[first].errors);
        json_embed(json, "info", outputs[first].json);
        json_close_object(json);
    }
    json_close_array(json);
}

static void write_step(json_t *json, const step_t *step)
{
    json_open_object(json, NULL);
    json_string(json, "benchmark", step->benchmark);
    json_string(json, "outcome", outcome_name(step->outcome));
    json_open_array(json, "remarks");
    for (const remark_t *remark = step->remarks; remark < step->remarks + step->n_remarks; remark++) {
        json_open_object(json, NULL);
        write_ending(json, remark->pe, remark->ending, remark->errors);
        json_close_object(json);
    }
    json_close_array(json);
    json_embed(json, "result", step->json);
    json_close_object(json);
}

static void write_mode(json_t *json, const net_mode_t *mode)
{
    json_open_object(json, NULL);
    json_string(json, "mode", mode->name);
    json_bool(json, "starts", mode->steps[0].has_started);
    json_string(json, "outcome", outcome_name(outcome_of_mode(mode)));
    json_open_array(json, "steps");
    for (int i = 0; i < mode->n_steps; i++)
        write_step(json, &mode->steps[i]);
    json_close_array(json);
    json_close_object(json);
}

static void write_all(FILE *file, const survey_t *survey, const document_t *document)
{
    json_t json = {.file = file};
    json_open_object(&json, NULL);
    json_integer(&json, "format_version", FORMAT_VERSION);
    json_string(&json, "onehop_version", ONEHOP_BUILD_VERSION);
    json_string(&json, "times", survey->is_simulated ? "modelled" : "measured");
    json_bool(&json, "complete", document->is_complete);
    json_integer(&json, "pes", survey->crew.mesh.n_pes);
    json_significant(&json, "limit_s", 6, (double)survey->limit / OH_SECOND);
    json_open_array(&json, "modes");
    for (int i = 0; i < document->n_modes; i++)
        if (document->modes[i].n_steps)
            write_mode(&json, &document->modes[i]);
    json_close_array(&json);
    write_nodes(&json, &survey->crew.mesh, document->nodes);
    json_close_object(&json);
}

bool claim_file(document_t *document)
{
    const int fd = open(document->path, O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    return fd >= 0 && close(fd) == 0 && (document->real_path = realpath(document->path, NULL));
}

bool write_document(const survey_t *survey, const document_t *document)
{
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", document->real_path);
    const int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return false;
    struct stat old;
    if (stat(document->real_path, &old) == 0)
        fchmod(fd, old.st_mode & ACCESSPERMS);
    FILE *file = fdopen(fd, "w");
    if (file)
        write_all(file, survey, document);
    const bool is_written = file && fflush(file) == 0 && !ferror(file) && fsync(fd) == 0;
    if ((file ? fclose(file) : close(fd)) == 0 && is_written && rename(draft, document->real_path) == 0)
        return true;
    const int error = errno;
    unlink(draft);
    errno = error;
    return false;
}
