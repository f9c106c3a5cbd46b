/* A route is a kind of link that leads away from PE 0. The benchmarks of single calls measure each route. */
#ifndef ONEHOP_BENCH_CALLS_ROUTES_H
#define ONEHOP_BENCH_CALLS_ROUTES_H
#include "tools/bench/pe.h"

enum { MAX_ROUTES = 2 };

typedef struct {
    const char *transport; /* nvlink, same-gpu or network */
    int peer;              /* the first PE that is reached this way */
    onehop_team_t *team;   /* this PE's largest team that needs no slower link */
} route_t;

/* Collective. Fills in `routes`, the faster route first, and returns their number. */
int find_routes(const pe_t *pe, route_t routes[MAX_ROUTES]);

#endif
