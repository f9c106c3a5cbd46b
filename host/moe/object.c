/* Creates and destroys MoE objects, and answers the queries about them. */
#include "host/moe/object.h"

#include "base/system.h"
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/heap/blocks.h"
#include "host/heap/heap.h"
#include "host/stream/collective.h"
#include "host/world.h"

#include <stdlib.h>
#include <string.h>

#define REFUSE(...) OH_ERROR(ONEHOP_ERR_INVALID, "onehop_moe_create: " __VA_ARGS__)

static onehop_status_t check_sizes(const onehop_moe_config_t *config, int n_pes)
{
    const int multiple = config->dispatch_dtype == ONEHOP_FP8_E4M3 ? 128 : 8;
    if (config->n_experts < 1 || config->n_experts > OH_MOE_MAX_EXPERTS || config->n_experts % n_pes)
        return REFUSE("n_experts is %d; it must be a multiple of the team's %d PEs, from 1 to %d", config->n_experts,
                      n_pes, OH_MOE_MAX_EXPERTS);
    if (config->top_k < 1 || config->top_k > OH_MOE_MAX_TOP_K)
        return REFUSE("top_k is %d; it must be from 1 to %d", config->top_k, OH_MOE_MAX_TOP_K);
    if (config->hidden < 1 || config->hidden > OH_MOE_MAX_HIDDEN || config->hidden % multiple)
        return REFUSE("hidden is %d; for this dispatch_dtype it must be a multiple of %d, up to %d", config->hidden,
                      multiple, OH_MOE_MAX_HIDDEN);
    if (config->max_tokens < 1 || config->max_tokens > OH_MOE_MAX_TOKENS)
        return REFUSE("max_tokens is %d; it must be from 1 to %d, so split a longer batch", config->max_tokens,
                      OH_MOE_MAX_TOKENS);
    if (config->max_sms < 0)
        return REFUSE("max_sms is %d; pass a number of SMs, or 0 for all", config->max_sms);
    if (config->no_expert > 0 && config->no_expert < config->n_experts / n_pes)
        return REFUSE("no_expert is %d, which is a local expert; pass a negative number, or at least %d",
                      config->no_expert, config->n_experts / n_pes);
    return ONEHOP_OK;
}

static onehop_status_t check_choices(const onehop_moe_config_t *config)
{
    if (config->dispatch_dtype != ONEHOP_BF16 && config->dispatch_dtype != ONEHOP_FP8_E4M3)
        return REFUSE("dispatch_dtype is %d; pass ONEHOP_BF16 or ONEHOP_FP8_E4M3", config->dispatch_dtype);
    if (config->ids_dtype != ONEHOP_I64 && config->ids_dtype != ONEHOP_I32)
        return REFUSE("ids_dtype is %d; pass ONEHOP_I64 or ONEHOP_I32", config->ids_dtype);
    if ((unsigned)config->scale_format > (config->dispatch_dtype == ONEHOP_BF16 ? 0U : ONEHOP_MOE_SCALE_UE8M0))
        return REFUSE("scale_format is %d; pass an onehop_moe_scale_t for FP8, and 0 for BF16", config->scale_format);
    if ((unsigned)config->layout > ONEHOP_MOE_RANK_MAJOR)
        return REFUSE("layout is %d; pass ONEHOP_MOE_EXPERT_MAJOR or ONEHOP_MOE_RANK_MAJOR", config->layout);
    return ONEHOP_OK;
}

static onehop_status_t read_config(const onehop_team_t *team, const onehop_moe_config_t *given,
                                   onehop_moe_config_t *config)
{
    if (!given)
        return REFUSE("`config` is NULL");
    OH_TRY(oh_read_sized("onehop_moe_config_t", given, config, sizeof *config));
    config->dispatch_dtype = config->dispatch_dtype ? config->dispatch_dtype : ONEHOP_BF16;
    config->ids_dtype = config->ids_dtype ? config->ids_dtype : ONEHOP_I64;
    config->no_expert = config->no_expert ? config->no_expert : -1;
    config->direct = config->direct != 0;
    config->expert_buffer = config->expert_buffer != 0;
    if (team->host_group.n_pes > OH_MOE_MAX_PES)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "onehop_moe_create: the team has %d PEs; split it into teams of up to %d",
                        team->host_group.n_pes, OH_MOE_MAX_PES);
    OH_TRY(oh_check_reach(team, "onehop_moe_create", OH_BY_DETOURS));
    OH_TRY(check_choices(config));
    return check_sizes(config, team->host_group.n_pes);
}

/* Collective. Shares each PE's `status`, and fails on all PEs if a field that must be equal is not. */
static onehop_status_t compare_configs(const oh_host_group_t *host_group, onehop_status_t status,
                                       const onehop_moe_config_t *config)
{
    static const char *const names[] = {"n_experts",    "top_k",  "hidden", "max_tokens",   "dispatch_dtype",
                                        "scale_format", "layout", "direct", "expert_buffer"};
    const int mine[OH_COUNT_OF(names)] = {config->n_experts,
                                          config->top_k,
                                          config->hidden,
                                          config->max_tokens,
                                          (int)config->dispatch_dtype,
                                          (int)config->scale_format,
                                          (int)config->layout,
                                          config->direct,
                                          config->expert_buffer};
    int(*all)[OH_COUNT_OF(names)];
    status = oh_host_allgather_alloc(host_group, OH_CALL_MOE_CREATE, status, (void **)&all, mine, sizeof mine);
    for (int pe = 1; pe < host_group->n_pes; pe++)
        for (size_t i = 0; i < OH_COUNT_OF(names) && status == ONEHOP_OK; i++)
            if (all[pe][i] != all[0][i])
                status =
                    OH_ERROR(ONEHOP_ERR_MISMATCH,
                             "onehop_moe_create: PE %d has %s %d, but PE %d has %d; all members must pass the same",
                             host_group->world_pes[pe], names[i], all[pe][i], host_group->world_pes[0], all[0][i]);
    free(all);
    return status;
}

/* Finds what limits a call's grid, apart from the SMs of its stream. */
static onehop_status_t limit_grid(onehop_moe_t *moe)
{
    const struct onehop_moe_internal *shape = &moe->handle.internal;
    oh_moe_occupancy_t occupancy;
    OH_TRY(oh_runtime_status(oh_preload_moe(shape->routes != NULL, &occupancy), "load the MoE kernels"));
    int64_t chunks = (int64_t)moe->team->host_group.n_pes * shape->max_tokens * (shape->combine_chunks + 1);
    int64_t useful = (chunks + 3) / 4; /* a block is worth it for 4 chunks, one for each warp scheduler */
    moe->max_blocks = (int)OH_MIN(useful, (int64_t)(moe->config.max_sms ? moe->config.max_sms : INT32_MAX));
    moe->blocks_per_sm = occupancy.blocks_per_sm;
    return ONEHOP_OK;
}

/* Loads the kernels and fills the scratch. Loading may wait for running kernels. Every member has been through a
 * collective of this call by now, so none of those kernels is still waiting for a member. */
static onehop_status_t prepare(onehop_moe_t *moe)
{
    const oh_gpu_t *gpu = &moe->team->world->gpu;
    OH_ON_GPU(gpu);
    OH_RELAX_CAPTURE_MODE();
    OH_TRY(limit_grid(moe));
    OH_TRY(oh_admission_add(&moe->team->world->admission, gpu, &moe->admission_client));
    OH_TRY(oh_runtime_status(oh_moe_init_scratch(moe), "fill the MoE scratch"));
    return oh_finish_filling(moe->team, "fill the MoE scratch");
}

static onehop_status_t build(onehop_moe_t *moe, onehop_status_t status)
{
    onehop_team_t *team = moe->team;
    OH_TRY(compare_configs(&team->host_group, status, &moe->config));
    oh_moe_lay_out(moe);
    oh_block_request_t request = {OH_CALL_MOE_CREATE, moe->bytes, OH_BLOCK_ALIGNMENT, OH_BLOCK_SCRATCH, NULL};
    OH_TRY(oh_block_allocate(team, ONEHOP_OK, request, &moe->memory));
    oh_moe_lay_out(moe);
    /* Agreeing is also a barrier. Without it, this PE's sentinels could overwrite a faster member's first rows. */
    status = oh_host_agree(&team->host_group, OH_CALL_MOE_CREATE, prepare(moe));
    if (status != ONEHOP_OK)
        oh_block_release(team->world, moe->memory, OH_BLOCK_SCRATCH);
    return status;
}

onehop_status_t onehop_moe_create(onehop_team_t *team, const onehop_moe_config_t *config, onehop_moe_t **made)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    oh_monitor_collect(team->world);
    OH_RECORD_CALL(team, __func__, 0);
    onehop_moe_t draft = {.team = team, .object_number = ++team->n_moes_made}, *moe = malloc(sizeof *moe);
    /* A PE with a bad argument still takes part and shares its error, or the other members would wait for it. */
    onehop_status_t status = !made  ? REFUSE("`moe` is NULL")
                             : !moe ? OH_NO_HOST_MEMORY()
                                    : read_config(team, config, &draft.config);
    status = oh_monitor_final_status(team->world, build(&draft, status));
    if (status != ONEHOP_OK || !made || !moe) {
        oh_admission_remove(draft.admission_client);
        free(moe);
        return status;
    }
    pthread_mutex_lock(&team->world->lock);
    draft.next = team->moes;
    *moe = draft;
    *made = team->moes = moe;
    pthread_mutex_unlock(&team->world->lock);
    return ONEHOP_OK;
}

static void free_object(onehop_moe_t *moe)
{
    oh_world_t *world = moe->team->world;
    pthread_mutex_lock(&world->lock);
    onehop_moe_t **next_field = &moe->team->moes;
    while (*next_field != moe)
        next_field = &(*next_field)->next;
    *next_field = moe->next;
    pthread_mutex_unlock(&world->lock);
    oh_admission_remove(moe->admission_client);
    free(moe);
}

onehop_status_t onehop_moe_destroy(onehop_moe_t *moe)
{
    OH_TRACE_CALL();
    if (moe && !oh_is_inherited(moe->team->world)) {
        oh_block_release(moe->team->world, moe->memory, OH_BLOCK_SCRATCH);
        free_object(moe);
    }
    return ONEHOP_OK;
}

void oh_moe_free_all(oh_world_t *world)
{
    for (onehop_team_t *team = &world->team; team; team = team->next)
        for (onehop_moe_t *moe = team->moes, *next; moe; moe = next) {
            next = moe->next;
            free_object(moe);
        }
}

onehop_status_t onehop_moe_expert_buffer(const onehop_moe_t *moe, void **buffer)
{
    OH_REQUIRE(moe);
    OH_REQUIRE(buffer);
    if (!moe->expert_buffer)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the object has none; create it with `expert_buffer` set to 1",
                        __func__);
    *buffer = moe->expert_buffer;
    return ONEHOP_OK;
}

size_t onehop_moe_heap_bytes(const onehop_moe_t *moe)
{
    return moe ? moe->bytes : 0;
}

onehop_moe_dev_t onehop_moe_dev(const onehop_moe_t *moe)
{
    return moe ? moe->handle : (onehop_moe_dev_t){.dev = onehop_dev(NULL)};
}
