/* NVSHMEM's teams. An nvshmem_team_t is an index into two tables: the native teams on the host, and their device
 * handles on the GPU. */
#include "compat/layer.h"

#include <inttypes.h>
#include <sys/random.h>

typedef struct {
    onehop_team_t *native; /* NULL for a free handle */
    nvshmem_team_config_t config;
    bool is_large; /* its scratch has `large_team_bytes` */
} entry_t;

static entry_t *entries;

static void set_entry(const char *call, nvshmem_team_t team, onehop_team_t *native)
{
    onehop_dev_t dev = onehop_dev(native);
    entries[team] = (entry_t){native, NVSHMEM_TEAM_CONFIG_INITIALIZER, false};
    oh_upload(call, (void *)(oh_layer.state.teams + team), &dev, sizeof dev);
}

/* Whether every member says yes. A member says no by passing an alignment of 0 to an empty allocation, which then fails
 * on every member. */
static bool all_agree(const char *call, onehop_team_t *native, bool yes)
{
    void *nothing;
    if (onehop_malloc_aligned(native, yes, 0, &nothing) == ONEHOP_OK)
        return true;
    oh_require(call, onehop_check(native));
    return false;
}

static void set_scratch_of_children(const char *call, onehop_team_t *native, uint64_t bytes)
{
    char option[64];
    snprintf(option, sizeof option, "team_scratch_size=%" PRIu64, bytes);
    oh_require(call, onehop_team_set_options(native, option));
}

/* Returns a copy of the team that has a large scratch, or NULL on every member if some member has no room for one. */
static onehop_team_t *make_large_copy(const char *call, onehop_team_t *native)
{
    const oh_settings_t *settings = &oh_layer.settings;
    int n_large = 0;
    for (nvshmem_team_t team = 0; team < oh_layer.state.n_teams; team++)
        n_large += entries[team].is_large;
    if (onehop_n_pes(native) == 1 || settings->large_team_bytes == settings->team_bytes ||
        !all_agree(call, native, n_large < OH_LARGE_TEAMS))
        return NULL;
    onehop_team_t *copy = NULL;
    set_scratch_of_children(call, native, settings->large_team_bytes);
    const onehop_status_t status = onehop_team_split(native, 0, 0, &copy);
    oh_require(call, status == ONEHOP_ERR_NOMEM ? ONEHOP_OK : status);
    set_scratch_of_children(call, copy ? copy : native, settings->team_bytes);
    return copy;
}

/* Every team is made with a small scratch, because only then can its members agree on a large one. */
static void add_team(const char *call, nvshmem_team_t team, onehop_team_t *native)
{
    onehop_team_t *large = make_large_copy(call, native);
    if (large)
        oh_require(call, onehop_team_destroy(native));
    set_entry(call, team, large ? large : native);
    entries[team].is_large = large != NULL;
}

void oh_open_teams(const char *call)
{
    onehop_team_t *world = oh_layer.world, *team;
    int n_teams = OH_PREDEFINED_TEAMS + oh_layer.settings.max_teams, first_mapped = 0;
    void *table;
    const size_t map_bytes = sizeof(oh_nvshmem_spread_t) + ((size_t)onehop_n_pes(world) + 31) / 32 * sizeof(uint32_t);
    oh_require(call, onehop_malloc(world, (size_t)n_teams * sizeof(onehop_dev_t) + sizeof(void *) + map_bytes, &table));
    if (!(entries = calloc((size_t)n_teams, sizeof *entries))) {
        oh_report_error(0, call, "the host is out of memory");
        oh_end_job();
    }
    oh_layer.state.teams = table;
    oh_layer.state.n_teams = n_teams;
    const uint32_t n_qps = onehop_dev(world).internal.n_qps, wanted = oh_layer.settings.n_spread;
    oh_layer.state.n_spread = (unsigned short)(wanted < n_qps ? wanted : n_qps);
    oh_layer.spreads = oh_layer.state.n_spread > 1;
    set_entry(call, NVSHMEM_TEAM_WORLD, world);
    while (!onehop_peer_ptr(world, table, first_mapped))
        first_mapped++;
    oh_require(call, onehop_team_split(world, first_mapped, 0, &team));
    add_team(call, NVSHMEM_TEAM_SHARED, team);
    oh_require(call, onehop_team_split_node(world, &team));
    add_team(call, NVSHMEMX_TEAM_NODE, team);
    oh_require(call, onehop_team_split_rail(world, &team));
    add_team(call, NVSHMEMX_TEAM_SAME_MYPE_NODE, team);
}

void oh_close_teams(void)
{
    free(entries);
    entries = NULL;
}

onehop_team_t *oh_native_team(nvshmem_team_t team)
{
    if (!oh_layer.world || team < 0)
        return NULL;
    oh_ready_world("onehop_nvshmem_team");
    return team < oh_layer.state.n_teams ? entries[team].native : NULL;
}

/* Native calls on channel 0 must cover the layer's puts, so from now on all blocks use its QPs. */
onehop_team_t *onehop_nvshmem_team(nvshmem_team_t team)
{
    onehop_team_t *native = oh_native_team(team);
    if (native && oh_layer.spreads) {
        oh_upload(__func__, OH_NVSHMEM_SPREAD(oh_layer.state), &(oh_nvshmem_spread_t){1}, sizeof(oh_nvshmem_spread_t));
        enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed; /* the caller may be capturing a stream */
        cudaThreadExchangeStreamCaptureMode(&mode);
        oh_nvshmem_host_quiet((oh_nvshmem_call_t){.name = __func__});
        cudaThreadExchangeStreamCaptureMode(&mode);
        oh_layer.spreads = false;
    }
    return native;
}

/* ---- Queries ----
 * A program chooses its GPU by its position in the world or on its node, so those queries must not start the second
 * stage of init. */

int oh_nvshmem_host_my_pe(nvshmem_team_t team)
{
    return team == NVSHMEM_TEAM_WORLD   ? oh_layer.launch.pe
           : team == NVSHMEMX_TEAM_NODE ? oh_layer.launch.local_pe
                                        : onehop_my_pe(oh_native_team(team));
}

int oh_nvshmem_host_n_pes(nvshmem_team_t team)
{
    return team == NVSHMEM_TEAM_WORLD   ? oh_layer.launch.n_pes
           : team == NVSHMEMX_TEAM_NODE ? oh_layer.launch.n_local_pes
                                        : onehop_n_pes(oh_native_team(team));
}

int oh_nvshmem_host_translate_pe(nvshmem_team_t from, int pe, nvshmem_team_t to)
{
    return onehop_team_translate_pe(oh_native_team(from), pe, oh_native_team(to));
}

void nvshmem_team_get_config(nvshmem_team_t team, nvshmem_team_config_t *config)
{
    if (config && oh_native_team(team))
        *config = entries[team].config;
}

/* ---- Making and destroying ---- */

static nvshmem_team_t find_free_handle(void)
{
    for (nvshmem_team_t team = OH_PREDEFINED_TEAMS; team < oh_layer.state.n_teams; team++)
        if (!entries[team].native)
            return team;
    return NVSHMEM_TEAM_INVALID;
}

/* Gives the new team `native` an NVSHMEM handle, or does nothing if `native` is NULL. It fails on every member unless
 * all members have a free handle and passed the team's real size as `size`. */
static int assign_handle(const char *call, onehop_team_t *native, int size, const nvshmem_team_config_t *config,
                         long mask, nvshmem_team_t *team)
{
    if (!native)
        return NVSHMEMX_SUCCESS;
    nvshmem_team_t handle = find_free_handle();
    int n_pes = onehop_n_pes(native);
    /* Members may hold different numbers of teams, so they must vote. */
    if (!all_agree(call, native, handle != NVSHMEM_TEAM_INVALID && n_pes == size)) {
        onehop_team_destroy(native);
        if (n_pes != size)
            return oh_report_error(NVSHMEMX_ERROR_INVALID_VALUE, call,
                                   "%d PEs came for a team of %d; its members must pass the same arguments", n_pes,
                                   size);
        return oh_report_error(
            NVSHMEMX_ERROR_OUT_OF_MEMORY, call,
            "a member has %d teams already, or expected another size; destroy some, or raise NVSHMEM_MAX_TEAMS",
            oh_layer.settings.max_teams);
    }
    add_team(call, handle, native);
    if (config && mask & NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS)
        entries[handle].config.num_contexts = config->num_contexts;
    if (config && mask & NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID)
        entries[handle].config.uniqueid = config->uniqueid;
    *team = handle;
    return NVSHMEMX_SUCCESS;
}

/* Clears `*team`, and returns the parent's native team. If an argument is bad, prints why and returns NULL. */
static onehop_team_t *begin_new_team(const char *call, nvshmem_team_t parent, nvshmem_team_t *team)
{
    oh_ready_world(call);
    onehop_team_t *native = oh_native_team(parent);
    if (team)
        *team = NVSHMEM_TEAM_INVALID;
    if (team && native)
        return native;
    oh_report_error(0, call, team ? "the parent team is not valid on this PE" : "the place for the new team is NULL");
    return NULL;
}

int nvshmem_team_split_strided(nvshmem_team_t parent, int start, int stride, int size,
                               const nvshmem_team_config_t *config, long config_mask, nvshmem_team_t *new_team)
{
    onehop_team_t *from = begin_new_team(__func__, parent, new_team), *made;
    if (!from)
        return NVSHMEMX_ERROR_INVALID_VALUE;
    int n_pes = onehop_n_pes(from);
    int64_t last = start + (int64_t)stride * ((int64_t)size - 1);
    bool is_valid = size >= 1 && start >= 0 && start < n_pes && last >= 0 && last < n_pes && (stride != 0 || size == 1);
    int index = 0;
    while (is_valid && index < size && start + index * stride != onehop_my_pe(from))
        index++;
    /* Programs create several teams in one call, with each PE passing its own team's arguments. No two such teams start
     * at the same PE, so `start` serves as the colour. */
    int code = oh_error_code_of(
        __func__, onehop_team_split(from, is_valid && index < size ? start : ONEHOP_NO_TEAM, index, &made));
    if (code == NVSHMEMX_SUCCESS && !is_valid)
        return oh_report_error(NVSHMEMX_ERROR_INVALID_VALUE, __func__,
                               "start %d, stride %d and size %d do not name distinct PEs among the parent's %d", start,
                               stride, size, n_pes);
    return code ? code : assign_handle(__func__, made, size, config, config_mask, new_team);
}

int nvshmem_team_split_2d(nvshmem_team_t parent, int xrange, const nvshmem_team_config_t *xaxis_config, long xaxis_mask,
                          nvshmem_team_t *xaxis_team, const nvshmem_team_config_t *yaxis_config, long yaxis_mask,
                          nvshmem_team_t *yaxis_team)
{
    onehop_team_t *from = begin_new_team(__func__, parent, xaxis_team);
    if (!begin_new_team(__func__, parent, yaxis_team) || !from)
        return NVSHMEMX_ERROR_INVALID_VALUE;
    if (xrange < 1)
        return oh_report_error(NVSHMEMX_ERROR_INVALID_VALUE, __func__, "xrange is %d; it must be at least 1", xrange);
    int pe = onehop_my_pe(from), n_pes = onehop_n_pes(from), width = xrange < n_pes ? xrange : n_pes;
    int x = pe % width, row = pe - x, row_size = n_pes - row < width ? n_pes - row : width;
    /* Both splits are collective, so the second is made even if the first has failed. */
    int row_code = nvshmem_team_split_strided(parent, row, 1, row_size, xaxis_config, xaxis_mask, xaxis_team);
    int column_code =
        nvshmem_team_split_strided(parent, x, width, (n_pes - 1 - x) / width + 1, yaxis_config, yaxis_mask, yaxis_team);
    if (row_code == NVSHMEMX_SUCCESS && column_code == NVSHMEMX_SUCCESS)
        return NVSHMEMX_SUCCESS;
    nvshmem_team_destroy(*xaxis_team);
    nvshmem_team_destroy(*yaxis_team);
    *xaxis_team = *yaxis_team = NVSHMEM_TEAM_INVALID;
    return row_code ? row_code : column_code;
}

int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *id)
{
    if (!id || getrandom(id, sizeof *id, 0) != sizeof *id)
        return oh_report_error(NVSHMEMX_ERROR_INVALID_VALUE, __func__,
                               id ? "the system gave no random bytes" : "the id is NULL");
    return NVSHMEMX_SUCCESS;
}

int nvshmemx_team_init(nvshmem_team_t *team, nvshmem_team_config_t *config, long config_mask, int npes, int pe_in_team)
{
    onehop_team_t *world = begin_new_team(__func__, NVSHMEM_TEAM_WORLD, team), *made;
    if (!world)
        return NVSHMEMX_ERROR_INVALID_VALUE;
    if (!config || !(config_mask & NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID))
        return oh_report_error(
            NVSHMEMX_ERROR_INVALID_VALUE, __func__,
            "it needs a config with an id from nvshmemx_team_get_uniqueid, and NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID");
    int code = oh_error_code_of(__func__, onehop_team_join(world, config->uniqueid, pe_in_team, npes, &made));
    return code ? code : assign_handle(__func__, made, npes, config, config_mask, team);
}

void nvshmem_team_destroy(nvshmem_team_t team)
{
    if (team == NVSHMEM_TEAM_INVALID || oh_layer.is_forked)
        return;
    oh_ready_world(__func__);
    onehop_team_t *native = oh_native_team(team);
    if (!native || team < OH_PREDEFINED_TEAMS) {
        oh_report_error(0, __func__, "team %d is predefined, or is destroyed already; pass one that a split has made",
                        team);
        oh_end_job();
    }
    set_entry(__func__, team, NULL);
    oh_require(__func__, onehop_team_destroy(native));
}
