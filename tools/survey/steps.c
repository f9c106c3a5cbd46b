/* Which benchmarks a survey runs, and how the PEs run one together. */
#include "steps.h"

#include "base/deadline.h"
#include "base/options/units.h"
#include "base/system.h"
#include "tools/bench/ticket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The simulator would take minutes over the sizes for GPUs. */
static const struct {
    const char *name, *on_gpus, *on_simulator;
} benchmarks[N_BENCHMARKS] = {
    {"put", "--bytes 8,512,4K,14K,256K,1M", "--bytes 8,14K"},
    {"get", "--bytes 8,512,4K,14K,256K,1M", "--bytes 8,14K"},
    {"signal", "--bytes 0,8,512,4K,14K,256K,1M", "--bytes 0,14K"},
    {"atomic", "--bytes 8,256,2K --calls 20", "--bytes 8"},
    {"order", "--bytes 8,4K,256K", "--bytes 1K"},
    {"barrier", "--bytes 0,14K", "--bytes 0,1K"},
    {"rate", "--bytes 8,512,16K --replays 50", "--bytes 8 --warps 4"},
    {"allreduce", "--tokens 1,8,32,128 --norm --no-nccl", "--tokens 1 --hidden 1024 --no-nccl"},
    {"moe", "--tokens 1,8,32,128", "--tokens 2 --hidden 256 --top-k 2 --sms 2"},
};

typedef struct {
    enum { DESCRIBE, BENCHMARK, LEAVE } kind;
    int number; /* the benchmark, or the exit status */
    char mode[MODE_NAME_BYTES];
    onehop_unique_id_t id;
} order_t;

/* A PE's part in a step. */
typedef struct {
    output_t output;
    ticket_t ticket;
} part_t;

typedef struct {
    char text[64];
} word_t;

/* Makes sure that the job has a network to test: between nodes, or else between the NICs of its one node. */
static const char *setting_for_network(const crew_t *crew)
{
    return crew_count_nodes(crew) == 1 ? "ONEHOP_NVLINK=off" : "ONEHOP_FABRIC=off";
}

static output_t start_benchmark(const survey_t *survey, const order_t *order, int ticket_fd)
{
    const oh_mesh_t *mesh = &survey->crew.mesh;
    const int least_experts = survey->is_simulated ? 8 : 256;
    word_t mode, node, timeout, ticket, experts;
    snprintf(mode.text, sizeof mode, "ONEHOP_NET=%s", order->mode);
    snprintf(node.text, sizeof node, "ONEHOP_RUN_NODE=%d", mesh->locations[mesh->pe].node);
    /* A wait that gives up by itself says what it waited for, which a killed process cannot. */
    snprintf(timeout.text, sizeof timeout, "ONEHOP_TIMEOUT=%s", oh_format_time(survey->limit / 2).text);
    snprintf(ticket.text, sizeof ticket, "--ticket=%d", ticket_fd);
    snprintf(experts.text, sizeof experts, "--experts=%d", (int)oh_round_up(least_experts, (uint64_t)mesh->n_pes));
    const char *settings[] = {mode.text, node.text, timeout.text, setting_for_network(&survey->crew), NULL};

    const char *name = benchmarks[order->number].name;
    const char *argv[32] = {survey->bench_program, name, ticket.text, "--json", "--progress=none"};
    int count = 5;
    if (strcmp(name, "moe") == 0)
        argv[count++] = experts.text;
    word_t sizes;
    snprintf(sizes.text, sizeof sizes, "%s",
             survey->is_simulated ? benchmarks[order->number].on_simulator : benchmarks[order->number].on_gpus);
    for (char *rest = sizes.text; (argv[count] = strsep(&rest, " "));)
        count++;
    return run_program(argv, settings, ticket_fd, survey->limit);
}

/* If a loopback test crashes or hangs, a run without those tests describes the node. The first run's ending is kept. */
static output_t describe_node(const survey_t *survey)
{
    const char *const argv[] = {survey->info_program, "--json", NULL};
    const char *const no_settings[] = {NULL}, *const no_network[] = {"ONEHOP_NET=none", NULL};
    output_t output = run_program(argv, no_settings, -1, survey->limit);
    if (!*output.json) {
        const output_t second = run_program(argv, no_network, -1, survey->limit);
        free(output.json);
        free(second.errors);
        output.json = second.json;
    }
    return output;
}

static part_t take_part(const survey_t *survey, const order_t *order)
{
    part_t part = {.ticket = {.id = order->id, .pe = survey->crew.mesh.pe, .n_pes = survey->crew.mesh.n_pes}};
    if (order->kind == DESCRIBE) {
        part.output = describe_node(survey);
        return part;
    }
    const int fd = open_memory_file();
    if (write(fd, &part.ticket, sizeof part.ticket) != sizeof part.ticket)
        break_off("cannot write a memory file: %m");
    part.output = start_benchmark(survey, order, fd);
    if (pread(fd, &part.ticket, sizeof part.ticket, 0) != sizeof part.ticket)
        break_off("cannot read a memory file: %m");
    close(fd);
    return part;
}

static bool is_concerned(const survey_t *survey, const order_t *order, int pe)
{
    return order->kind != DESCRIBE || crew_leads_node(&survey->crew, pe);
}

int follow_orders(const survey_t *survey)
{
    for (const crew_t *crew = &survey->crew;;) {
        order_t order;
        crew_receive(crew, 0, &order, sizeof order);
        if (order.kind == LEAVE)
            return order.number;
        const part_t part = take_part(survey, &order);
        crew_send(crew, 0, &part.output.ending, sizeof part.output.ending);
        crew_send(crew, 0, &part.ticket, sizeof part.ticket);
        crew_send_text(crew, 0, part.output.json);
        crew_send_text(crew, 0, part.output.errors);
        free(part.output.json);
        free(part.output.errors);
    }
}

static void give_order(const survey_t *survey, const order_t *order)
{
    for (int pe = 1; pe < survey->crew.mesh.n_pes; pe++)
        if (is_concerned(survey, order, pe))
            crew_send(&survey->crew, pe, order, sizeof *order);
}

/* Takes PE 0's own part, or waits for another PE's. */
static part_t part_of(const survey_t *survey, const order_t *order, int pe)
{
    if (pe == 0)
        return take_part(survey, order);
    part_t part;
    crew_receive(&survey->crew, pe, &part.output.ending, sizeof part.output.ending);
    crew_receive(&survey->crew, pe, &part.ticket, sizeof part.ticket);
    part.output.json = crew_receive_text(&survey->crew, pe);
    part.output.errors = crew_receive_text(&survey->crew, pe);
    return part;
}

output_t *describe_nodes(const survey_t *survey)
{
    const order_t order = {.kind = DESCRIBE};
    output_t *outputs = allocate((size_t)survey->crew.mesh.n_pes, sizeof *outputs);
    give_order(survey, &order);
    for (int pe = 0; pe < survey->crew.mesh.n_pes; pe++)
        if (is_concerned(survey, &order, pe))
            outputs[pe] = part_of(survey, &order, pe).output;
    return outputs;
}

/* A mode is refused with an error. A crash or a hang is a fault, even before the mode has started. */
static outcome_t outcome_of(const part_t *part)
{
    const ending_t ending = part->output.ending;
    if (part->ticket.has_wrong_result)
        return WRONG;
    if (ending.has_hung)
        return HUNG;
    if (!part->ticket.has_started && ending.status == EXIT_FAILURE)
        return NOT_STARTED;
    return part->ticket.has_finished && ending.status == 0 ? RIGHT : FAILED;
}

/* Takes over `remark.errors`. */
static void add_remark(step_t *step, remark_t remark)
{
    bool is_kept = (remark.ending.status != 0 || *remark.errors) && step->n_remarks < MAX_REMARKS;
    for (const remark_t *known = step->remarks; known < step->remarks + step->n_remarks; known++)
        is_kept &= known->ending.status != remark.ending.status || known->ending.has_hung != remark.ending.has_hung ||
                   strcmp(known->errors, remark.errors) != 0;
    if (is_kept)
        step->remarks[step->n_remarks++] = remark;
    else
        free(remark.errors);
}

step_t run_benchmark(const survey_t *survey, const char *mode, int benchmark)
{
    order_t order = {.kind = BENCHMARK, .number = benchmark, .id = crew_new_id(&survey->crew)};
    snprintf(order.mode, sizeof order.mode, "%s", mode);
    give_order(survey, &order);
    step_t step = {.benchmark = benchmarks[benchmark].name};
    for (int pe = 0; pe < survey->crew.mesh.n_pes; pe++) {
        const part_t part = part_of(survey, &order, pe);
        step.outcome = OH_MAX(step.outcome, outcome_of(&part));
        step.has_started |= part.ticket.has_started;
        add_remark(&step, (remark_t){pe, part.output.ending, part.output.errors});
        if (pe == 0)
            step.json = part.output.json;
        else
            free(part.output.json);
    }
    if (step.outcome == NOT_STARTED && step.has_started)
        step.outcome = FAILED;
    return step;
}

void dismiss_crew(const survey_t *survey, int exit_status)
{
    give_order(survey, &(order_t){.kind = LEAVE, .number = exit_status});
}
