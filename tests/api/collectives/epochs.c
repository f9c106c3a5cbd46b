#include "harness.h"
#include "host/world.h"

void test_wind_epochs(test_t *t, uint32_t wrap, uint32_t steps);
void test_count_rail_steps(test_t *t, uint32_t *steps, uint32_t *bare_messages);

static void wind(test_t *t, char *ll_buffers, uint32_t count, uint32_t slot_bytes, uint32_t epoch)
{
    for (uint32_t i = 0; i < count; i++) {
        char *state = ll_buffers + i * OH_LL_BUFFER_BYTES(t->n_pes, t->dev.internal.n_domains, slot_bytes);
        test_upload(t, state + offsetof(oh_ll_state_t, epoch), &epoch, sizeof epoch);
    }
}

void test_wind_epochs(test_t *t, uint32_t wrap, uint32_t steps)
{
    const uint32_t channels_in_use = 8;
    const oh_stream_team_t *stream = &t->world->stream;
    test_barrier(t);
    wind(t, t->dev.internal.ll_buffers, channels_in_use, t->dev.internal.slot_bytes, wrap - steps);
    wind(t, stream->dev.internal.ll_buffers, stream->ll.n_buffers, stream->dev.internal.slot_bytes, wrap - steps);
    /* A track may not reach the wrap, and must then not get the same tags again. So each wrap has its own clearing. */
    const uint32_t epoch = (wrap ? wrap : 3U << 30) - steps;
    for (uint32_t i = 0; i < stream->rail.n_tracks; i++)
        test_upload(t, &stream->rail.tracks[i].epoch, &epoch, sizeof epoch);
    test_barrier(t);
}

void test_count_rail_steps(test_t *t, uint32_t *steps, uint32_t *bare_messages)
{
    oh_rail_track_t first;
    CHECK(t->world->stream.rail.n_tracks > 1);
    test_download(t, &first, t->world->stream.rail.tracks, sizeof first);
    *steps = first.epoch, *bare_messages = first.n_bare;
}
