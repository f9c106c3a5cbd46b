/* For cases on two simulated nodes, which look at the software NIC and steer it. */
#ifndef TESTS_API_NETWORK_NETWORK_CUH
#define TESTS_API_NETWORK_NETWORK_CUH
#include "device/refusals.cuh"
#include "sim/include/gpusim.h"

#include <dlfcn.h>

#define SIMULATOR(function) ((decltype(&function))dlsym(RTLD_DEFAULT, #function))

/* This PE's opposite on the other node. */
inline int far_pe(const test_t *t)
{
    return (t->pe + t->n_pes / 2) % t->n_pes;
}

inline oh_qp_state_t queue_to(test_t *t, int pe)
{
    oh_qp_state_t queue;
    test_download(t, &queue, t->dev.internal.qps + pe * t->dev.internal.n_qps, sizeof queue);
    return queue;
}

/* A NULL value restores the default. */
inline void set_nic(const char *name, const char *value)
{
    CHECK(SIMULATOR(gpusim_set_nic)(name, value));
}

/* What this PE's NIC did for the kernels that `launch` starts, which must end with a quiet. Zeros on a GPU. */
template <class Launch> gpusim_nic_counters_t count_on_nic(test_t *t, Launch launch)
{
    gpusim_nic_counters_t before = {}, after = {};
    test_barrier(t);
    if (t->simulated)
        SIMULATOR(gpusim_read_nic_counters)(-1, &before);
    launch();
    test_finish(t);
    if (t->simulated)
        SIMULATOR(gpusim_read_nic_counters)(-1, &after);
    test_barrier(t);
    return {after.requests - before.requests, after.doorbells - before.doorbells, after.bytes_sent - before.bytes_sent,
            after.bytes_received - before.bytes_received};
}

#endif
