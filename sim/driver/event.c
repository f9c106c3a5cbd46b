/* Events. As on an H100, a dependent launch still overlaps its predecessor across the record of an event without
 * timing, and across a wait for that predecessor or for work that has ended. Any other record or wait is a marker. */
#include "driver/driver.h"

#include <stdlib.h>

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags)
{
    ENTER_STREAM(handle);
    TRY(gpusim_check_handle(event_handle, HANDLE_EVENT));
    const event_t *event = (const event_t *)event_handle;
    REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL);
    if (flags)
        return gpusim_capture_external(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event_handle);
    if (stream->capture || event->capture_id)
        return gpusim_capture_wait(stream, event);
    if (gpusim_follows_last_alone(stream) && (!event->record || event->record == stream->last))
        return CUDA_SUCCESS;
    if (gpusim_follows_last_alone(stream) && event->record->is_done) {
        gpusim_assign_work(&stream->awaited, event->record);
        return CUDA_SUCCESS;
    }
    return gpusim_submit(stream, (task_t){.kind = TASK_MARKER}, event->record);
}

CUresult cuEventCreate(CUevent *handle, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(handle && flags < 2 * CU_EVENT_INTERPROCESS);
    device_t *device = gpusim_current_device();
    event_t *event = gpusim_zalloc(sizeof *event);
    *event = (event_t){.device = device, .flags = flags, .next = device->events, .link = &device->events};
    if (event->next)
        event->next->link = &event->next;
    device->events = event;
    *handle = (CUevent)event;
    gpusim_set_handle(*handle, HANDLE_EVENT);
    return CUDA_SUCCESS;
}

#define ENTER_EVENT(handle)                                                                                            \
    ENTER(NEEDS_NO_FAULT);                                                                                             \
    TRY(gpusim_check_handle(handle, HANDLE_EVENT));                                                                    \
    event_t *event = (event_t *)(handle)

static void destroy_event(event_t *event)
{
    *event->link = event->next;
    if (event->next)
        event->next->link = event->link;
    gpusim_set_handle(event, HANDLE_NONE);
    gpusim_assign_work(&event->record, NULL);
    free(event->frontier.items);
    free(event);
}

CUresult cuEventDestroy(CUevent handle)
{
    ENTER_EVENT(handle);
    destroy_event(event);
    return CUDA_SUCCESS;
}

void gpusim_destroy_events(device_t *device)
{
    for (event_t *event = device->events, *next; event; event = next) {
        next = event->next;
        destroy_event(event);
    }
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream_handle, unsigned flags)
{
    ENTER_EVENT(handle);
    stream_t *stream;
    TRY(gpusim_find_stream(stream_handle, &stream));
    REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL);
    if (stream->device != event->device)
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags)
        return gpusim_capture_external(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle);
    if (stream->capture)
        return gpusim_capture_record(stream, event);
    if (!(event->flags & CU_EVENT_DISABLE_TIMING) || !gpusim_follows_last_alone(stream))
        TRY(gpusim_submit(stream, (task_t){.kind = TASK_MARKER}, NULL));
    gpusim_assign_work(&event->record, stream->last);
    event->capture_id = 0;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return cuEventRecordWithFlags(event, stream, 0);
}

CUresult cuEventQuery(CUevent handle)
{
    ENTER_EVENT(handle);
    TRY(gpusim_check_event_not_captured(event));
    TRY(gpusim_check_unsafe_call());
    return !event->record || event->record->is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle)
{
    ENTER_EVENT(handle);
    TRY(gpusim_check_event_not_captured(event));
    TRY(gpusim_check_unsafe_call());
    return gpusim_await_work(event->record);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle)
{
    ENTER_EVENT(end_handle);
    REQUIRE(milliseconds);
    TRY(gpusim_check_handle(start_handle, HANDLE_EVENT));
    const event_t *start = (const event_t *)start_handle;
    TRY(gpusim_check_event_not_captured(start));
    TRY(gpusim_check_event_not_captured(event));
    if (!start->record || !event->record || (start->flags | event->flags) & CU_EVENT_DISABLE_TIMING ||
        start->device != event->device)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!start->record->is_done || !event->record->is_done)
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)((double)(event->record->done_at - start->record->done_at) / MILLISECOND);
    return CUDA_SUCCESS;
}
