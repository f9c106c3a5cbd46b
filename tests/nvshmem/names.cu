/* Calls every typed and sized name, each on a slice of its own, and compares all of every slice with the reference. */
#include "reference.h"

struct arguments_t {
    void *dest, *source;
    const void *operands; /* the source, where the caller can read it */
    result_t *result;
    uint64_t *signal, signal_value;
    const int *status;
    int signal_op, cmp, pe, root;
    nvshmem_team_t team;
    place_t place;
    int late_width; /* of a wait's or a test's words, else 0 */
    bool waits;
};

template <class T> __host__ __device__ T &result_as(const arguments_t &a)
{
    return *(T *)a.result;
}

#include "names.inc"

constexpr int N_ROWS = sizeof ROWS / sizeof *ROWS, THREADS = 64, CALLER = 37;

static __device__ void copy_word(void *to, const void *from, int width)
{
    if (width == 2)
        *(volatile uint16_t *)to = *(const volatile uint16_t *)from;
    else if (width == 4)
        *(volatile uint32_t *)to = *(const volatile uint32_t *)from;
    else
        *(volatile uint64_t *)to = *(const volatile uint64_t *)from;
}

/* The second warp calls, or one thread of it, so that a call with too wide a scope would hang. */
__global__ void __launch_bounds__(THREADS) call_rows(const arguments_t *all, slice_t *slices)
{
    for (int row = 0; row < N_ROWS; row++) {
        const arguments_t &a = all[row];
        char *late_word = slices[row].dest + LATE * a.late_width;
        if (a.place == BLOCK || (a.place == WARP && threadIdx.x >= 32) ||
            (a.place == THREAD && threadIdx.x == CALLER)) {
            call_in_group(row / ROWS_A_GROUP, row, a);
            if (a.late_width)
                copy_word(&a.result->late_word, late_word, a.late_width);
        } else if (a.place == THREAD && a.waits && threadIdx.x == 0) {
            for (long long start = clock64(); clock64() - start < 500000;)
                continue;
            copy_word(late_word, &slices[row].late_value, a.late_width);
        }
        __syncthreads();
    }
    if (threadIdx.x == 0)
        nvshmem_quiet();
}

static slice_t initial[N_ROWS], found[N_ROWS];
static arguments_t arguments[N_ROWS];

static arguments_t arguments_of(int index, slice_t *slice, nvshmem_team_t backwards)
{
    const row_t &row = ROWS[index];
    bool on_host = row.place == HOST || row.place == STREAM;
    slice_t *local = on_host ? &initial[index] : slice;
    return {slice->dest,
            slice->source,
            local->source,
            &local->result,
            &slice->signal,
            (uint64_t)index,
            slice->status,
            is_backwards(index) ? NVSHMEM_SIGNAL_ADD : NVSHMEM_SIGNAL_SET,
            cmp_of(row, index),
            (nvshmem_my_pe() + 1) % nvshmem_n_pes(),
            index % nvshmem_n_pes(),
            is_backwards(index) ? backwards : NVSHMEM_TEAM_WORLD,
            row.place,
            row.family >= WAIT ? row.type.width : 0,
            row.family == WAIT || row.family == WAIT_VECTOR};
}

/* A wait's word comes from the host, after the copy that would show a wait that did not. */
static void call_all_on_host(place_t place, slice_t *slices, cudaStream_t stream)
{
    for (int row = 0; row < N_ROWS; row++) {
        const arguments_t &a = arguments[row];
        if (a.place != place)
            continue;
        call_on_host(row, a, stream);
        if (!a.waits)
            continue;
        char *late_word = slices[row].dest + LATE * a.late_width;
        CHECK_CUDA(cudaMemcpyAsync(&slices[row].result.late_word, late_word, a.late_width, cudaMemcpyDefault, stream));
        nvshmem_putmem(late_word, &slices[row].late_value, a.late_width, nvshmem_my_pe());
    }
    nvshmemx_barrier_all_on_stream(stream);
    CHECK_CUDA(cudaStreamSynchronize(stream));
    nvshmem_barrier_all();
}

int main()
{
    nvshmem_init();
    choose_gpu();
    int pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes(), n_wrong = 0;
    CHECK(n_pes <= MAX_PES);
    nvshmem_team_t backwards;
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, n_pes - 1, -1, n_pes, NULL, 0, &backwards) == 0);
    slice_t *slices = (slice_t *)nvshmem_malloc(sizeof initial);
    arguments_t *on_gpu = (arguments_t *)nvshmem_malloc(sizeof arguments);
    for (int row = 0; row < N_ROWS; row++) {
        initial[row] = initial_slice(ROWS[row], row, pe);
        arguments[row] = arguments_of(row, slices + row, backwards);
    }
    CHECK_CUDA(cudaMemcpy(slices, initial, sizeof initial, cudaMemcpyHostToDevice));
    CHECK_CUDA(cudaMemcpy(on_gpu, arguments, sizeof arguments, cudaMemcpyHostToDevice));
    cudaStream_t stream;
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    nvshmem_barrier_all();

    call_rows<<<1, THREADS, 0, stream>>>(on_gpu, slices);
    CHECK_CUDA(cudaGetLastError());
    call_all_on_host(STREAM, slices, stream);
    call_all_on_host(HOST, slices, stream);

    CHECK_CUDA(cudaMemcpy(found, slices, sizeof found, cudaMemcpyDeviceToHost));
    for (int row = 0; row < N_ROWS; row++) {
        slice_t expected = expected_slice(ROWS[row], row, pe, n_pes, found[row].result.value);
        if (ROWS[row].place == HOST || ROWS[row].place == STREAM)
            found[row].result.value = initial[row].result.value;
        if (memcmp(&found[row], &expected, sizeof expected) != 0 && n_wrong++ < 20)
            printf("PE %d: %s is wrong%s\n", pe, ROWS[row].name, ROWS[row].place == HOST ? " on the host" : "");
    }
    printf("PE %d: %d calls, %d wrong\n", pe, N_ROWS, n_wrong);
    CHECK_CUDA(cudaStreamDestroy(stream));
    nvshmem_finalize();
    return n_wrong != 0;
}
