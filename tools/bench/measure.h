/* What one operation costs: its time on GPUs, or its traffic and modelled time on the simulator.
 * All of these are collective. */
#ifndef TOOLS_BENCH_MEASURE_H
#define TOOLS_BENCH_MEASURE_H
#include "pe.h"
#include "sim/include/gpusim.h"

typedef struct {
    void (*enqueue)(const pe_t *pe, const void *arguments);
    const void *arguments;
} operation_t;

typedef struct {
    double median_us, p99_us, p25_us, p75_us;
} timing_t;

/* A sample is one replay of a graph of back-to-back calls, on the slowest PE, divided by the number of calls. */
timing_t measure_time(const pe_t *pe, operation_t operation, int calls);

/* The same for up to MAX_IN_TURN operations whose graphs must take turns. A barrier comes before each. */
enum { MAX_IN_TURN = 2 };
void measure_in_turn(const pe_t *pe, const operation_t *operations, int count, int calls, timing_t *timings);

/* The same for two whose graphs start at once, the second on the stream `side`. */
void measure_together(const pe_t *pe, const operation_t operations[2], cudaStream_t side, int calls,
                      timing_t timings[2]);

/* As measure_time, with the settings' calls; 0 on the simulator. */
timing_t time_empty_kernel(const pe_t *pe);

typedef struct {
    uint64_t wire_bytes; /* the most that enters one GPU, by NVLink and by its NIC */
    uint64_t net_bytes;  /* the most that enters one NIC */
    uint64_t sys_fences; /* on the critical path; without the model, the most on one PE */
    bool is_modelled;    /* only on PE 0, and not while the simulator checks */
    unsigned hops;       /* of NVLink and of the network */
    double model_us;
    unsigned net_hops; /* of those */
} traffic_t;

/* Before the first CUDA call. It does nothing on a GPU. */
void ask_for_model(void);

/* Only on the simulator, and local. */
gpusim_model_floor_t read_model_floor(void);

/* One call, as the only node of a graph that all PEs launch at once. */
traffic_t count_traffic(const pe_t *pe, operation_t operation);

typedef struct {
    bool has_run;
    uint64_t wrong;    /* elements, on all PEs together */
    timing_t timing;   /* on GPUs */
    traffic_t traffic; /* on the simulator */
} cost_t;

#endif
