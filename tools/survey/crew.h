/* The survey's own processes, one for each PE. They use no GPU and no NIC, and talk over the control plane, so no fault
 * of a network mode can harm them. Any failure here prints its cause and ends the process. */
#ifndef TOOLS_SURVEY_CREW_H
#define TOOLS_SURVEY_CREW_H
#include "bootstrap/control.h"

enum { EXIT_WRONG = 1, EXIT_USAGE = 2, EXIT_INCOMPLETE = 3 };

typedef struct {
    oh_options_t options;
    oh_mesh_t mesh;
    oh_control_t *control;
    uint64_t patience; /* how long to wait for another PE's message */
    bool spans_hosts;  /* only on PE 0 */
} crew_t;

/* Collective, through the launcher. */
void crew_meet(crew_t *crew, uint64_t step_limit);
void crew_part(crew_t *crew);

void crew_send(const crew_t *crew, int to, const void *data, size_t bytes);
void crew_receive(const crew_t *crew, int from, void *data, size_t bytes);
void crew_send_text(const crew_t *crew, int to, const char *text);
char *crew_receive_text(const crew_t *crew, int from); /* the caller frees it */

/* Makes the id by which the PEs of one benchmark meet. */
onehop_unique_id_t crew_new_id(const crew_t *crew);

bool crew_leads_node(const crew_t *crew, int pe);
int crew_count_nodes(const crew_t *crew);

/* The process ends with this status if the survey breaks off. */
extern int status_if_broken;
__attribute__((noreturn, format(printf, 1, 2))) void break_off(const char *format, ...);
void *allocate(size_t count, size_t size);

#endif
