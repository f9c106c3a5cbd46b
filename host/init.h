/* Making a world from inside the library and its tools. */
#ifndef ONEHOP_HOST_INIT_H
#define ONEHOP_HOST_INIT_H
#include <onehop.h>

/* The body of onehop_init. */
onehop_status_t oh_world_open(const onehop_config_t *given, onehop_team_t **made);

/* As oh_world_open, but PEs share a node only if they pass the same `node`. With -1, the launcher decides. */
onehop_status_t oh_world_open_on(int node, const onehop_config_t *config, onehop_team_t **world);

#endif
