/* Fills. */
#include "driver/driver.h"

CUresult gpusim_check_store_task(const task_t *task)
{
    if (!task->width || !task->height)
        return CUDA_SUCCESS;
    REQUIRE(task->destination % task->value_size == 0);
    REQUIRE(task->height == 1 ||
            (task->destination_pitch >= task->width && task->destination_pitch % task->value_size == 0));
    return gpusim_check_range(task->destination, destination_offset(task, task->height - 1) + task->width, true);
}

CUresult gpusim_plan_fill(const CUDA_MEMSET_NODE_PARAMS *fill, task_t *task)
{
    REQUIRE(fill->elementSize == 1 || fill->elementSize == 2 || fill->elementSize == 4);
    *task = (task_t){.kind = TASK_FILL,
                     .destination = fill->dst,
                     .destination_pitch = fill->pitch,
                     .width = fill->width * fill->elementSize,
                     .height = fill->height,
                     .value = fill->value,
                     .value_size = fill->elementSize};
    return gpusim_check_store_task(task);
}

static CUresult submit_fill(stream_t *stream, CUDA_MEMSET_NODE_PARAMS fill, bool is_async)
{
    task_t task;
    TRY(gpusim_plan_fill(&fill, &task));
    if (!task.width || !task.height)
        return CUDA_SUCCESS;
    if (!is_async)
        TRY(gpusim_check_not_capturing(stream));
    TRY(gpusim_submit(stream, task, NULL));
    return is_async || gpusim_may_return_early(stream, task.destination) ? CUDA_SUCCESS
                                                                         : gpusim_await_work(stream->last);
}

#define FILL_CALLS(bits, type)                                                                                         \
    CUresult cuMemsetD##bits(CUdeviceptr address, type value, size_t count)                                            \
    {                                                                                                                  \
        ENTER_STREAM(NULL);                                                                                            \
        return submit_fill(stream, (CUDA_MEMSET_NODE_PARAMS){address, 0, value, sizeof value, count, 1}, false);       \
    }                                                                                                                  \
    CUresult cuMemsetD##bits##Async(CUdeviceptr address, type value, size_t count, CUstream handle)                    \
    {                                                                                                                  \
        ENTER_STREAM(handle);                                                                                          \
        return submit_fill(stream, (CUDA_MEMSET_NODE_PARAMS){address, 0, value, sizeof value, count, 1}, true);        \
    }                                                                                                                  \
    CUresult cuMemsetD2D##bits(CUdeviceptr address, size_t pitch, type value, size_t width, size_t height)             \
    {                                                                                                                  \
        ENTER_STREAM(NULL);                                                                                            \
        return submit_fill(stream, (CUDA_MEMSET_NODE_PARAMS){address, pitch, value, sizeof value, width, height},      \
                           false);                                                                                     \
    }                                                                                                                  \
    CUresult cuMemsetD2D##bits##Async(CUdeviceptr address, size_t pitch, type value, size_t width, size_t height,      \
                                      CUstream handle)                                                                 \
    {                                                                                                                  \
        ENTER_STREAM(handle);                                                                                          \
        return submit_fill(stream, (CUDA_MEMSET_NODE_PARAMS){address, pitch, value, sizeof value, width, height},      \
                           true);                                                                                      \
    }

FILL_CALLS(8, unsigned char)
FILL_CALLS(16, unsigned short)
FILL_CALLS(32, unsigned)
