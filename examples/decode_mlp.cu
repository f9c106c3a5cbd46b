/* A tensor-parallel decode step: y = down * relu(up * x), with the inner dimension sharded over the PEs. The second
 * matrix-vector product all-reduces its tiles inside its own kernel. So the step is a graph of two kernels, with no
 * separate kernel for the collective.
 *
 *     onehop cc decode_mlp.cu -o decode_mlp && onehop run -n 4 ./decode_mlp
 */
#include <onehop/device.cuh>

#include <initializer_list>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int HIDDEN = 256, SHARD = 64; /* SHARD is each PE's part of the inner dimension */
constexpr int WARPS = 8, TILE = 16, BLOCKS = 8, STEPS = 3;

__device__ float warp_dot(const float *a, const float *b, int length)
{
    float sum = 0;
    for (int i = threadIdx.x % 32; i < length; i += 32)
        sum += a[i] * b[i];
    for (int distance = 16; distance; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    return sum;
}

/* Computes inner = relu(up * x). Each warp takes one row of this PE's shard of `up`. */
__global__ void project_up(float *inner, const float *up, const float *x)
{
    int row = blockIdx.x * WARPS + threadIdx.x / 32;
    float sum = warp_dot(up + row * HIDDEN, x, HIDDEN);
    if (threadIdx.x % 32 == 0)
        inner[row] = fmaxf(sum, 0);
}

/* Computes y = down * inner, summed over all PEs. Each block uses its own channel. A tile's partial sums travel while
 * the block computes its next tile. */
__global__ void project_down(onehop_dev_t dev, float *y, const float *down, const float *inner)
{
    __shared__ float partial[TILE];
    dev = onehop_channel(dev, blockIdx.x);
    float *awaited = nullptr;
    for (int first = blockIdx.x * TILE; first < HIDDEN; first += BLOCKS * TILE) {
        for (int row = threadIdx.x / 32; row < TILE; row += WARPS) {
            float sum = warp_dot(down + (first + row) * SHARD, inner, SHARD);
            if (threadIdx.x % 32 == 0)
                partial[row] = sum;
        }
        if (awaited)
            onehop_allreduce_receive(dev, ONEHOP_BLOCK, awaited, TILE, ONEHOP_SUM);
        onehop_allreduce_send(dev, ONEHOP_BLOCK, partial, TILE, ONEHOP_SUM);
        awaited = y + first;
    }
    onehop_allreduce_receive(dev, ONEHOP_BLOCK, awaited, TILE, ONEHOP_SUM);
}

static void check(onehop_status_t status)
{
    if (status != ONEHOP_OK) {
        fprintf(stderr, "decode_mlp: %s\n", onehop_last_error());
        exit(1);
    }
}

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "decode_mlp: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

/* The weights and inputs come from a formula, so every PE can compute the whole model and check its result. */
enum matrix_t { UP, DOWN, INPUT };

static float entry(matrix_t matrix, int row, int column)
{
    return sinf(1.0f + matrix * 7.1f + row * 0.37f + column * 0.91f + row * column * 0.013f) / 8;
}

/* Copies the part of a matrix that starts at `first_row` and `first_column` to the GPU. */
static void upload(float *device, matrix_t matrix, int first_row, int rows, int first_column, int columns)
{
    static float host[HIDDEN * SHARD];
    for (int i = 0; i < rows * columns; i++)
        host[i] = entry(matrix, first_row + i / columns, first_column + i % columns);
    check(cudaMemcpy(device, host, rows * columns * sizeof(float), cudaMemcpyHostToDevice));
}

static int count_wrong(const float *y, int step, int inner_size)
{
    double expected[HIDDEN] = {};
    for (int j = 0; j < inner_size; j++) {
        double inner = 0;
        for (int k = 0; k < HIDDEN; k++)
            inner += (double)entry(UP, j, k) * entry(INPUT, step, k);
        for (int i = 0; i < HIDDEN; i++)
            expected[i] += entry(DOWN, i, j) * fmax(inner, 0);
    }
    int wrong = 0;
    for (int i = 0; i < HIDDEN; i++)
        wrong += !(fabs(y[i] - expected[i]) < 1e-5);
    return wrong;
}

int main()
{
    onehop_team_t *world;
    check(onehop_init(NULL, &world));
    int me = onehop_my_pe(world), wrong = 0;
    float *up, *down, *x, *inner, *y;
    for (float **buffer : {&up, &down, &x, &inner, &y})
        check(cudaMalloc(buffer, HIDDEN * SHARD * sizeof(float)));
    upload(up, UP, me * SHARD, SHARD, 0, HIDDEN);
    upload(down, DOWN, 0, HIDDEN, me * SHARD, SHARD);

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t decode_step;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    project_up<<<SHARD / WARPS, WARPS * 32, 0, stream>>>(inner, up, x);
    project_down<<<BLOCKS, WARPS * 32, 0, stream>>>(onehop_dev(world), y, down, inner);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&decode_step, graph, 0));

    for (int step = 0; step < STEPS; step++) {
        float result[HIDDEN];
        upload(x, INPUT, step, 1, 0, HIDDEN);
        check(cudaGraphLaunch(decode_step, stream));
        check(cudaMemcpy(result, y, sizeof result, cudaMemcpyDeviceToHost));
        check(onehop_check(world));
        wrong += count_wrong(result, step, onehop_n_pes(world) * SHARD);
    }
    printf("PE %d decoded %d tokens, with %d values unlike the unsharded model's\n", me, STEPS, wrong);
    check(onehop_finalize(world));
    return wrong != 0;
}
