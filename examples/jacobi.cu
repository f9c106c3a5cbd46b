/* Laplace's equation by Jacobi iteration, written with NVSHMEM's API only. Each PE has a band of rows, and its kernel
 * puts the band's first and last rows into the neighbours' halos. To check the result, each PE then solves the whole
 * grid by itself, and compares its band.
 *
 *     onehop cc --nvshmem jacobi.cu -o jacobi && onehop run -n 4 ./jacobi [ROWS COLUMNS STEPS]
 */
#include <nvshmem.h>
#include <nvshmemx.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int THREADS = 128, STEPS_PER_CHECK = 10, NOBODY = -1;
constexpr float TOLERANCE = 1e-4f;

/* Rows 1 to `rows` are the band's own. Rows 0 and rows + 1 are halos, or the grid's fixed edge. */
struct band_t {
    int first, rows, columns;
    int above, below;
    int rows_above; /* the number of rows in the band above */
};

/* One Jacobi step, with a block for each row. arrived[0] and arrived[1] count the halo rows that have come from the PE
 * above and from the PE below. */
__global__ void relax(band_t band, float *next, const float *now, uint64_t *arrived, int step, float *change)
{
    int row = 1 + blockIdx.x;
    bool sends_up = row == 1 && band.above != NOBODY, sends_down = row == band.rows && band.below != NOBODY;
    if (threadIdx.x == 0 && sends_up)
        nvshmem_signal_wait_until(&arrived[0], NVSHMEM_CMP_GE, step);
    if (threadIdx.x == 0 && sends_down)
        nvshmem_signal_wait_until(&arrived[1], NVSHMEM_CMP_GE, step);
    __syncthreads();

    float max_change = 0;
    for (int at = row * band.columns + 1 + threadIdx.x; at < (row + 1) * band.columns - 1; at += blockDim.x) {
        next[at] = 0.25f * (now[at - 1] + now[at + 1] + now[at - band.columns] + now[at + band.columns]);
        max_change = fmaxf(max_change, fabsf(next[at] - now[at]));
    }
    if (change)
        atomicMax((int *)change, __float_as_int(max_change));

    /* These puts overwrite a neighbour's halo. That is safe: the neighbour sent the row that this block waited for only
     * after it had finished reading that halo. */
    const float *edge = next + row * band.columns;
    if (sends_up)
        nvshmemx_float_put_signal_block(next + (band.rows_above + 1) * band.columns, edge, band.columns, &arrived[1], 1,
                                        NVSHMEM_SIGNAL_ADD, band.above);
    if (sends_down)
        nvshmemx_float_put_signal_block(next, edge, band.columns, &arrived[0], 1, NVSHMEM_SIGNAL_ADD, band.below);
}

__global__ void set_edges(band_t band, int all_rows, float *even, float *odd)
{
    int row = band.first + blockIdx.x;
    for (int column = threadIdx.x; column < band.columns; column += blockDim.x) {
        bool is_edge = row == 0 || row == all_rows + 1 || column == 0 || column == band.columns - 1;
        int at = blockIdx.x * band.columns + column;
        even[at] = odd[at] = is_edge ? (row * 7 + column * 3) % 16 / 16.0f : 0;
    }
}

static void check(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "jacobi: %s\n", cudaGetErrorString(error));
    nvshmem_global_exit(EXIT_FAILURE);
}

static void *allocate(size_t count, size_t size)
{
    void *block = nvshmem_calloc(count, size);
    if (!block)
        nvshmem_global_exit(EXIT_FAILURE);
    return block;
}

static int first_row_of(int pe, int n_pes, int all_rows)
{
    return (int)((long)all_rows * pe / n_pes);
}

/* Solves the band of PE `pe` out of `n_pes`, until the largest change is below TOLERANCE or `*steps` steps are done.
 * Returns the band's rows, and sets `*steps` to the number of steps taken. */
static float *solve(int pe, int n_pes, int all_rows, int columns, int *steps, cudaStream_t stream)
{
    int first = first_row_of(pe, n_pes, all_rows);
    band_t band = {first,
                   first_row_of(pe + 1, n_pes, all_rows) - first,
                   columns,
                   pe > 0 ? pe - 1 : NOBODY,
                   pe + 1 < n_pes ? pe + 1 : NOBODY,
                   first - first_row_of(pe - 1, n_pes, all_rows)};
    size_t cells = (size_t)(all_rows / n_pes + 3) * columns; /* every PE must allocate the same size */
    float *grids = (float *)allocate(2 * cells, sizeof(float)), *change = (float *)allocate(2, sizeof(float));
    uint64_t *arrived = (uint64_t *)allocate(2, sizeof(uint64_t));
    set_edges<<<band.rows + 2, THREADS, 0, stream>>>(band, all_rows, grids, grids + cells);
    nvshmemx_barrier_all_on_stream(stream);

    int step = 0;
    for (float max_change = 1; step < *steps && max_change > TOLERANCE; step++) {
        bool checks = (step + 1) % STEPS_PER_CHECK == 0;
        relax<<<band.rows, THREADS, 0, stream>>>(band, grids + (step + 1) % 2 * cells, grids + step % 2 * cells,
                                                 arrived, step, checks ? change : nullptr);
        if (!checks)
            continue;
        if (n_pes > 1)
            nvshmemx_float_max_reduce_on_stream(NVSHMEM_TEAM_WORLD, change + 1, change, 1, stream);
        check(cudaMemcpyAsync(&max_change, change + (n_pes > 1), sizeof max_change, cudaMemcpyDeviceToHost, stream));
        check(cudaMemsetAsync(change, 0, sizeof *change, stream));
        check(cudaStreamSynchronize(stream));
    }
    *steps = step;

    size_t bytes = (size_t)band.rows * columns * sizeof(float);
    float *rows = (float *)malloc(bytes);
    check(cudaGetLastError());
    check(cudaMemcpyAsync(rows, grids + step % 2 * cells + columns, bytes, cudaMemcpyDeviceToHost, stream));
    nvshmemx_barrier_all_on_stream(stream);
    check(cudaStreamSynchronize(stream));
    nvshmem_free(arrived);
    nvshmem_free(change);
    nvshmem_free(grids);
    return rows;
}

int main(int argc, char **argv)
{
    nvshmem_init();
    int pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes(), n_gpus;
    int rows = argc == 4 ? atoi(argv[1]) : 30, columns = argc == 4 ? atoi(argv[2]) : 200;
    int steps = argc == 4 ? atoi(argv[3]) : 50, steps_alone = steps;
    if ((argc != 1 && argc != 4) || rows < n_pes || columns < 3 || steps < 1 || (rows + 3.0) * columns > 1e9) {
        fprintf(stderr,
                "Usage: jacobi [ROWS COLUMNS STEPS], with a row for each PE, 3 columns, and at most 1e9 cells\n");
        nvshmem_global_exit(2);
    }
    check(cudaGetDeviceCount(&n_gpus));
    check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % n_gpus));
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    float *mine = solve(pe, n_pes, rows, columns, &steps, stream),
          *all = solve(0, 1, rows, columns, &steps_alone, stream);
    int first = first_row_of(pe, n_pes, rows), end = first_row_of(pe + 1, n_pes, rows);
    bool matches =
        steps == steps_alone && !memcmp(mine, all + first * columns, (end - first) * columns * sizeof(float));
    printf("PE %d: rows %d to %d %s one GPU's after %d steps\n", pe, first + 1, end, matches ? "match" : "DIFFER FROM",
           steps);
    free(mine);
    free(all);
    check(cudaStreamDestroy(stream));
    nvshmem_finalize();
    return matches ? EXIT_SUCCESS : EXIT_FAILURE;
}
