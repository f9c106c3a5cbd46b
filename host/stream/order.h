/* Makes calls run in the order in which the host enqueued or launched them, on any streams, eager or captured. */
#ifndef ONEHOP_HOST_STREAM_ORDER_H
#define ONEHOP_HOST_STREAM_ORDER_H
#include "base/driver.h"

#define OH_NO_STREAM (~0ULL)

/* A stream as one call finds it. */
typedef struct {
    cudaStream_t stream;
    cudaGraph_t graph;     /* that it is being captured into, or NULL */
    unsigned long long id; /* of that capture, or else of the stream */
    bool orders_graphs;    /* the option */
} oh_stream_info_t;

/* A sequence of calls, each of which starts when the one before it has ended. */
typedef struct {
    cudaEvent_t after_call;  /* recorded after each eager call, and after the last call of each graph */
    cudaEvent_t after_graph; /* the second kind alone, since the library does not see a graph's launch */
    /* Of the last eager call, or OH_NO_STREAM. Other threads may follow the order meanwhile. */
    _Atomic unsigned long long stream_id;
    bool has_graphs;
    struct {
        unsigned long long id;
        cudaGraphNode_t last;   /* what the next call must follow */
        cudaGraphNode_t record; /* of `after_call`; it depends on `last` */
    } capture;                  /* the most recent one */
} oh_order_t;

/* Also gives an error for a capture that has been invalidated, and only then sets `is_invalidated`. */
onehop_status_t oh_inspect_stream(cudaStream_t stream, bool orders_graphs, oh_stream_info_t *found,
                                  bool *is_invalidated);

/* An order starts as zeros. Opening it again makes it empty, and keeps its events. */
onehop_status_t oh_order_open(oh_order_t *order);
void oh_order_close(oh_order_t *order);

/* Makes the stream's next work wait for the order's calls so far. */
onehop_status_t oh_order_follow(oh_order_t *order, const oh_stream_info_t *info);

/* Makes the stream's last work the order's last call. It comes after oh_order_follow and a launch. */
onehop_status_t oh_order_append(oh_order_t *order, const oh_stream_info_t *info);

/* Whether all its calls have ended, those of launched graphs included. */
bool oh_order_is_idle(const oh_order_t *order);

#endif
