/* MoE dispatch and combine inside a kernel of your own. The four calls are the SEND and RECV phases of <onehop/moe.h>,
 * and have its arguments and rules; `size` and `phase` are ignored. An object may run some phases here and others
 * through the stream-ordered calls. The library does not order your kernel against the object's other calls, so use a
 * stream or an event.
 *
 * Callers.   Every thread of the grid calls, with equal arguments. Blocks must have whole warps, and must all be
 *            resident, so launch the kernel with onehop_launch_on_stream. The PEs' grids may differ.
 * Order.     Each call first waits for the whole grid, so it sees what any block wrote before the call. A receive also
 *            waits for the grid at its end, so every block sees all its results.
 * Buffers.   Buffers must be global memory. The inputs of a send must not change until the matching receive has
 *            returned.
 * Failure.   Each call returns ONEHOP_OK, or the world's failure. A bad argument fails the world with
 *            ONEHOP_ERR_INVALID. */
#ifndef ONEHOP_MOE_CUH
#define ONEHOP_MOE_CUH
#include <onehop/device.cuh>
#include <onehop/moe.h>

/* Sends this PE's tokens to the PEs that have their experts. Waits for no peer. */
ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_send(const onehop_moe_dev_t &moe, const onehop_moe_dispatch_t &args);

/* Waits for the tokens of all PEs, and writes the `recv_` buffers. */
ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_receive(const onehop_moe_dev_t &moe,
                                                          const onehop_moe_dispatch_t &args);

/* Sends the rows of `expert_out` back towards their tokens' PEs. Waits for no peer. */
ONEHOP_DEVICE onehop_status_t onehop_moe_combine_send(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args);

/* Waits for the rows that return for this PE's tokens, and writes their sums to `out`. */
ONEHOP_DEVICE onehop_status_t onehop_moe_combine_receive(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args);

#include "device/moe/in_kernel.cuh"

#endif
