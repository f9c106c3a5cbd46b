/* The kinds of link that lead away from PE 0. */
#ifndef ONEHOP_BENCH_CALLS_ROUTES_H
#define ONEHOP_BENCH_CALLS_ROUTES_H
#include "tools/bench/pe.h"

enum { MAX_ROUTES = 2 };

typedef struct {
    const char *transport; /* nvlink, same-gpu or network */
    int peer;              /* the first PE that is reached this way */
    onehop_team_t *team;   /* the largest of this PE's that needs no slower link */
} route_t;

/* Collective. Returns their number, the faster first. */
int find_routes(const pe_t *pe, route_t routes[MAX_ROUTES]);

#endif
