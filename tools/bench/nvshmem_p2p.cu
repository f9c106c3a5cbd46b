/* Point-to-point latency from a kernel, between the first PE and the last. It uses only NVSHMEM's API, so that one
 * source measures both libraries. docs/reference/benchmarks.md has the commands and the method. */
#include <nvshmem.h>
#include <nvshmemx.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum operation_t { PUT, GET, PING_PONG, N_OPERATIONS };
constexpr int WARP = 32, BLOCK = 256;

struct settings_t {
    size_t min_bytes, max_bytes, factor, iterations, warm_ups, threads;
};

struct trial_t {
    unsigned char *inbox, *source;
    uint64_t *signal, *nanoseconds;
    size_t bytes;
    int peer, warm_ups, iterations;
    operation_t operation;
};

static __device__ uint64_t now()
{
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
    return nanoseconds;
}

#define IN_SCOPE(stem, ...)                                                                                            \
    (THREADS == 1      ? nvshmem_##stem(__VA_ARGS__)                                                                   \
     : THREADS == WARP ? nvshmemx_##stem##_warp(__VA_ARGS__)                                                           \
                       : nvshmemx_##stem##_block(__VA_ARGS__))

/* The peer sends back what it got, so the first PE's check covers both ways. */
template <int THREADS> static __device__ void bounce(const trial_t &t, uint64_t round)
{
    bool starts = t.peer != 0;
    for (int turn = 0; turn < 2; turn++) {
        if (starts == (turn == 0))
            IN_SCOPE(putmem_signal_nbi, t.inbox, starts ? t.source : t.inbox, t.bytes, t.signal, round,
                     NVSHMEM_SIGNAL_SET, t.peer);
        else if (threadIdx.x == 0)
            nvshmem_signal_wait_until(t.signal, NVSHMEM_CMP_GE, round);
        __syncthreads();
    }
}

template <int THREADS> __global__ void __launch_bounds__(THREADS) repeat(trial_t t)
{
    uint64_t start = 0;
    for (int i = 0; i < t.warm_ups + t.iterations; i++) {
        if (i == t.warm_ups)
            start = now();
        if (t.operation == PING_PONG) {
            bounce<THREADS>(t, i + 1);
        } else if (t.operation == GET) {
            IN_SCOPE(getmem, t.inbox, t.source, t.bytes, t.peer);
        } else {
            IN_SCOPE(putmem_nbi, t.inbox, t.source, t.bytes, t.peer);
            __syncthreads();
            if (threadIdx.x == 0)
                nvshmem_quiet();
            __syncthreads();
        }
    }
    if (threadIdx.x == 0) {
        *t.nanoseconds = now() - start;
        nvshmem_quiet();
    }
}

static void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "nvshmem_p2p: %s\n", otherwise);
    nvshmem_global_exit(EXIT_FAILURE);
}

static void check(cudaError_t error)
{
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static void copy(void *to, const void *from, size_t bytes)
{
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
}

/* Never 0, which is what an inbox starts with. */
static unsigned char byte_of(int pe, const trial_t &t, size_t index)
{
    return (unsigned char)(1 + (index * 7 + index / 251 + pe * 31 + t.operation * 57 + t.bytes) % 255);
}

/* Collective. Gives the first PE the microseconds of one transfer, and adds to this PE's count of wrong bytes. */
static double measure(trial_t t, size_t threads, unsigned char *on_host, long *n_wrong)
{
    int pe = nvshmem_my_pe(), last = nvshmem_n_pes() - 1;
    for (size_t i = 0; i < t.bytes; i++)
        on_host[i] = byte_of(pe, t, i);
    check(cudaMemset(t.inbox, 0, t.bytes));
    check(cudaMemset(t.signal, 0, sizeof *t.signal));
    copy(t.source, on_host, t.bytes);
    nvshmem_barrier_all();
    if (pe == 0 || (pe == last && t.operation == PING_PONG)) {
        void (*kernel)(trial_t) = threads == 1 ? repeat<1> : threads == WARP ? repeat<WARP> : repeat<BLOCK>;
        kernel<<<1, (unsigned)threads>>>(t); /* one block is always resident, so it needs no collective launch */
        check(cudaGetLastError());
        check(cudaDeviceSynchronize());
    }
    nvshmem_barrier_all();
    copy(on_host, t.inbox, t.bytes);
    for (size_t i = 0; pe == (t.operation == PUT ? last : 0) && i < t.bytes; i++)
        *n_wrong += on_host[i] != byte_of(t.operation == GET ? last : 0, t, i);
    uint64_t nanoseconds;
    copy(&nanoseconds, t.nanoseconds, sizeof nanoseconds);
    return nanoseconds / 1e3 / t.iterations / (t.operation == PING_PONG ? 2 : 1);
}

/* Collective. `shared` is symmetric. */
static void fetch_from_last(void *shared, void *value, size_t bytes)
{
    copy(shared, value, bytes);
    nvshmem_barrier_all();
    if (nvshmem_my_pe() == 0) {
        nvshmem_getmem(shared, shared, bytes, nvshmem_n_pes() - 1);
        copy(value, shared, bytes);
    }
    nvshmem_barrier_all();
}

static void print_heading(const settings_t &settings, bool is_simulated, void *shared)
{
    int gpu;
    cudaDeviceProp properties;
    check(cudaGetDevice(&gpu));
    check(cudaGetDeviceProperties(&properties, gpu));
    cudaUUID_t theirs = properties.uuid;
    fetch_from_last(shared, &theirs, sizeof theirs);
    if (nvshmem_my_pe() != 0)
        return;
    char library[NVSHMEM_MAX_NAME_LEN];
    nvshmem_info_get_name(library);
    printf("# %s; %s; PE 0 to PE %d %s; %zu threads; the mean of %zu calls\n", library, properties.name,
           nvshmem_n_pes() - 1, nvshmem_ptr(shared, nvshmem_n_pes() - 1) ? "by loads and stores" : "over the network",
           settings.threads, settings.iterations);
    if (is_simulated)
        printf("# The simulator checks the data, and gives no times.\n");
    else if (memcmp(&theirs, &properties.uuid, sizeof theirs) == 0)
        printf("# The PEs share one GPU: this is software cost, not NVLink. Without MPS, ping-pong is time slices.\n");
    printf("# %10s %12s %12s %12s %8s\n", "bytes", "put_us", "get_us", "pingpong_us", "wrong");
}

/* Parses a number with an optional suffix K, M or G. Returns 0 for any other text. */
static size_t parse_count(const char *text)
{
    char *end;
    unsigned long long count = strtoull(text, &end, 10);
    const char *units = "KMG", *unit = *end ? strchr(units, *end & ~0x20) : NULL;
    if (count >> 31 || (*end && (!unit || !*unit || end[1])))
        return 0;
    count <<= unit ? 10 * (unit - units + 1) : 0;
    return count > 1 << 30 ? 0 : count;
}

static bool parse(int argc, char **argv, settings_t *s)
{
    const char *letters = "befnwt";
    size_t *values[] = {&s->min_bytes, &s->max_bytes, &s->factor, &s->iterations, &s->warm_ups, &s->threads};
    for (int letter; (letter = getopt(argc, argv, "b:e:f:n:w:t:")) != -1;) {
        const char *known = strchr(letters, letter);
        if (!known || (!(*values[known - letters] = parse_count(optarg)) && (letter != 'w' || strcmp(optarg, "0"))))
            return false;
    }
    return optind == argc && s->min_bytes <= s->max_bytes && s->factor > 1 && s->iterations + s->warm_ups < 1 << 30 &&
           (s->threads == 1 || s->threads == WARP || s->threads == BLOCK);
}

int main(int argc, char **argv)
{
    bool is_simulated = dlsym(RTLD_DEFAULT, "gpusim_read_counters") != NULL;
    settings_t settings =
        is_simulated ? settings_t{8, 32 << 10, 8, 2, 1, BLOCK} : settings_t{8, 2 << 20, 4, 200, 20, BLOCK};
    if (!parse(argc, argv, &settings)) {
        fprintf(stderr, "Usage: nvshmem_p2p [-b MIN_BYTES] [-e MAX_BYTES] [-f FACTOR] [-n ITERATIONS] [-w WARM_UPS] "
                        "[-t 1|32|256]\nSizes may end in K, M or G, and go up to 1G. The factor is at least 2.\n");
        return 2;
    }
    nvshmem_init();
    require(nvshmem_n_pes() > 1, "it needs 2 PEs or more; start it with a launcher");
    int n_gpus;
    check(cudaGetDeviceCount(&n_gpus));
    check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % n_gpus));
    unsigned char *inbox = (unsigned char *)nvshmem_malloc(settings.max_bytes),
                  *on_host = (unsigned char *)malloc(settings.max_bytes);
    unsigned char *source = (unsigned char *)nvshmem_malloc(settings.max_bytes);
    uint64_t *words = (uint64_t *)nvshmem_calloc(4, sizeof *words), *shared = words + 2;
    require(inbox && source && words && on_host, "out of memory; lower -e, or raise NVSHMEM_SYMMETRIC_SIZE");
    print_heading(settings, is_simulated, shared);

    bool is_first = nvshmem_my_pe() == 0, is_right = true;
    for (size_t bytes = settings.min_bytes; bytes <= settings.max_bytes; bytes *= settings.factor) {
        char times[N_OPERATIONS][32];
        long n_wrong = 0;
        for (int operation = 0; operation < N_OPERATIONS; operation++) {
            trial_t trial = {inbox,
                             source,
                             words,
                             words + 1,
                             bytes,
                             is_first ? nvshmem_n_pes() - 1 : 0,
                             (int)settings.warm_ups,
                             (int)settings.iterations,
                             (operation_t)operation};
            snprintf(times[operation], sizeof *times, "%.3f", measure(trial, settings.threads, on_host, &n_wrong));
            if (is_simulated)
                strcpy(times[operation], "-");
        }
        long n_wrong_there = n_wrong;
        fetch_from_last(shared, &n_wrong_there, sizeof n_wrong_there);
        is_right &= n_wrong == 0;
        if (is_first)
            printf("  %10zu %12s %12s %12s %8ld\n", bytes, times[PUT], times[GET], times[PING_PONG],
                   n_wrong + n_wrong_there);
    }
    free(on_host);
    nvshmem_free(words);
    nvshmem_free(source);
    nvshmem_free(inbox);
    nvshmem_finalize();
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
