/* Runs a fuzz target with no engine: `PROGRAM SEEDS MUTATIONS`. Each line of the file SEEDS is an input, in which \xHH
 * is a byte; one that starts with # is a comment. It runs each, and so many seeded mutations of them. */
#include "target.h"

#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

enum { MAX_SEEDS = 4096, MAX_BYTES = 8192 };

static input_t seeds[MAX_SEEDS], current;
static size_t n_seeds;

static size_t draw(size_t bound)
{
    static uint64_t state;
    uint64_t x = state += 0x9e3779b97f4a7c15; /* splitmix64 */
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return (x ^ x >> 31) % bound;
}

static input_t unescape(char *line)
{
    size_t size = 0;
    for (const char *at = line; *at && *at != '\n'; size++) {
        bool is_escape = at[0] == '\\' && at[1] == 'x' && strspn(at + 2, "0123456789abcdef") >= 2;
        ((uint8_t *)line)[size] = is_escape ? strtoul((char[]){at[2], at[3], 0}, NULL, 16) : (uint8_t)*at;
        at += is_escape ? 4 : 1;
    }
    return (input_t){(uint8_t *)line, size};
}

static void read_seeds(const char *path)
{
    FILE *file = fopen(path, "re");
    PROMISE(file);
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        if (*line == '#')
            continue;
        PROMISE(n_seeds < MAX_SEEDS && strlen(line) < MAX_BYTES);
        seeds[n_seeds++] = unescape(line);
        line = NULL;
        room = 0;
    }
    free(line);
    fclose(file);
}

/* As a line for the file of seeds. */
static void show_input(int signal_number)
{
    static const char heading[] = "The input was:\n", digits[] = "0123456789abcdef";
    static char line[sizeof heading + 4 * (size_t)MAX_BYTES];
    char *end = (char *)memcpy(line, heading, sizeof heading) + sizeof heading - 1;
    for (size_t i = 0; i < current.size; i++) {
        uint8_t byte = current.data[i];
        if (byte < ' ' || byte > '~' || byte == '\\' || byte == '#')
            end = (char *)memcpy(end, (char[]){'\\', 'x', digits[byte / 16], digits[byte % 16]}, 4) + 4;
        else
            *end++ = (char)byte;
    }
    *end++ = '\n';
    _exit(write(STDERR_FILENO, line, (size_t)(end - line)) < 0 ? 1 : 128 + signal_number);
}

static void run(input_t input)
{
    uint8_t *exact = malloc(input.size ? input.size : 1);
    PROMISE(exact);
    current = input;
    LLVMFuzzerTestOneInput(memcpy(exact, input.data, input.size), input.size);
    free(exact);
}

/* Changes a byte, or replaces a stretch with one from any seed. */
static size_t mutate(uint8_t *bytes, size_t size)
{
    size_t at = draw(size + 1);
    if (at < size && draw(2)) {
        bytes[at] = draw(2) ? bytes[at] ^ 1U << draw(8) : draw(2) ? draw(256) : bytes[draw(size)];
        return size;
    }
    input_t donor = seeds[draw(n_seeds)];
    size_t from = draw(donor.size + 1), added = draw(draw(donor.size - from + 1) + 1);
    size_t removed = draw(draw(size - at + 1) + 1);
    if (size - removed + added > MAX_BYTES)
        return size;
    memmove(bytes + at + added, bytes + at + removed, size - at - removed);
    memcpy(bytes + at, donor.data + from, added);
    return size - removed + added;
}

int main(int argc, char **argv)
{
    PROMISE(argc == 3);
    signal(SIGABRT, show_input);
    read_seeds(argv[1]);
    PROMISE(n_seeds);
    for (size_t i = 0; i < n_seeds; i++)
        run(seeds[i]);
    const long n_mutations = strtol(argv[2], NULL, 10);
    for (long i = 0; i < n_mutations; i++) {
        static uint8_t bytes[MAX_BYTES];
        input_t seed = seeds[draw(n_seeds)];
        size_t size = seed.size;
        memcpy(bytes, seed.data, size);
        for (size_t steps = 1 + draw(3); steps; steps--)
            size = mutate(bytes, size);
        run((input_t){bytes, size});
    }
    printf("%zu seeds and %ld mutations\n", n_seeds, n_mutations);
    return 0;
}
