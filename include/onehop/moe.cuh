/* MoE dispatch and combine in a kernel of your own. These are the phases of <onehop/moe.h>, with its arguments and
 * rules (`size` and `phase` are ignored), and may take turns with its stream-ordered calls.
 *
 * Every thread of the grid calls, with equal arguments. Blocks have whole warps, and must all be resident: launch with
 * onehop_launch_on_stream. PEs need not have equal grids. Buffers are global memory.
 *
 * Each call first waits for the whole grid, so it sees what any block wrote before it. A receive also does so at its
 * end, so every block sees all its results. The inputs of a send must not change until the receive has returned.
 * All return the world's failure, if any. */
#ifndef ONEHOP_MOE_CUH
#define ONEHOP_MOE_CUH
#include <onehop/device.cuh>
#include <onehop/moe.h>

ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_send(const onehop_moe_dev_t &moe, const onehop_moe_dispatch_t &args);
ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_receive(const onehop_moe_dev_t &moe,
                                                          const onehop_moe_dispatch_t &args);
ONEHOP_DEVICE onehop_status_t onehop_moe_combine_send(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args);
ONEHOP_DEVICE onehop_status_t onehop_moe_combine_receive(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args);

#include "device/moe/in_kernel.cuh"

#endif
