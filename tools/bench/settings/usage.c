/* The text of --help, and the report of a wrong command line. */
#include "usage.h"

#include "presets.h"
#include "tools/bench/collectives/collective.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: onehop bench [NAME] [OPTIONS]\n"
    "\n"
    "Checks every result. On GPUs it then times the call; on the simulator it counts the bytes, and models the time.\n"
    "\n"
    "These are collectives, enqueued by the host. Without a name all of them run, at 1, 8 and 64 tokens:\n";

static const char benchmarks[] =
    "nccl-tests' names work too, such as all_reduce and all_gather_perf.\n"
    "  moe              dispatch and combine, enqueued by the host\n"
    "These are calls in a kernel. Each runs over NVLink and over the network, with a fitted latency and bandwidth:\n"
    "  put, get         a block's transfer, until it is complete\n"
    "  signal           a put with signal, as one way of a ping-pong; the signal sets, and then adds\n"
    "  atomic           a fetch-add, by one thread for each 8 bytes\n"
    "  order            a ping-pong of new data, which is checked as soon as its signal or flag arrives\n"
    "  barrier          a put to the next PE, and a barrier\n"
    "  rate             messages a second from many warps\n"
    "\n";

static const char options[] =
    "  --pes N          start N PEs; without it, this is one PE of a launched job\n"
    "  --nodes K        spread them over K pretend nodes\n"
    "  --threads N      run N PEs as threads of one process\n"
    "  --sim            use the simulator even where there is a GPU\n"
    "  --check          on the simulator, reorder memory and report races, as 'onehop run' does; no time is modelled\n"
    "  --seed S         the choices of --check\n"
    "  --calls N        calls in the timed CUDA graph or kernel (default 100)\n"
    "  --replays N      timed replays of it (default 200)\n"
    "  --json           print one JSON object in place of the table\n"
    "  --progress TIME  how often a long run says where it is, on standard error (default 5s; or none)\n"
    "For collectives and moe:\n"
    "  --preset MODEL   the shape of a model below; other options win over it\n"
    "  --sms N          the most SMs to use\n"
    "  --overlap        also run it beside a compute kernel, and show how each slows the other\n"
    "For collectives:\n"
    "  --tokens N,...   the sizes of the whole buffer (default 1,2,4,8,16,32,64,128)\n"
    "  --hidden N       elements a token (default 7168)\n"
    "  --bytes N,...    the same in bytes, such as 8,4K,1M; this also runs in place, and prints nccl-tests' columns\n"
    "  --dtype TYPE     bf16 (default), fp16, fp32, fp64, fp8, int8 to int64, uint8 to uint64, or all\n"
    "  --op OP          sum (default), prod, min, max, avg or all; for integers also and, or, xor\n"
    "  --root PE        of a broadcast: 0 (default), another PE, or all\n"
    "  --split RULE     run on teams of the PEs for which AND, OR, MOD or DIV with a number is equal, such as DIV4\n"
    "  --no-nccl        do not time NCCL, which is otherwise done where each PE has a GPU of its own\n"
    "For allreduce:\n"
    "  --baseline       also run the usual ring, with flags in its data\n"
    "  --norm           also run it fused with a residual and RMSNorm\n"
    "  --norm-forms F,...  the same for all, or for plain, bias, no-weight, fp8, fp8-token, fp8-128, fp8-32 or both\n"
    "  --fp8-wire       also run it with the option allreduce_wire=fp8\n"
    "For allreduce and moe:\n"
    "  --drivers FILE,...  also run other libraries' kernels; scripts/peers builds these files and passes them\n"
    "  --only NAME,...  of those, run only these libraries or algorithms; * stands for any text\n"
    "For moe, beside --tokens (default 1,8,32,128) and --hidden:\n"
    "  --experts N      on all PEs together (default 256)\n"
    "  --top-k N        experts a token (default 8)\n"
    "  --dtype TYPE     of the dispatch: fp8 (default) or bf16\n"
    "  --routing KIND   uniform (default), or skewed: expert e is as likely as 1 / (e + 1)\n"
    "  --weights PHASE  which has the weights: dispatch (default), or combine, which returns each expert's row\n"
    "  --direct         over the network, send to each PE rather than once to each node\n"
    "  --baseline       also run the usual protocol, which sends once to each expert\n"
    "For the others:\n"
    "  --bytes N,...    the message sizes, such as 8,4K,1M\n"
    "  --warps N        for rate: the warps that send (default 128)\n";

static const char nccl_flags[] =
    "As in nccl-tests, whose long names work too:\n"
    "  -g N, -t N       their product is --pes; under a launcher, only 1\n"
    "  -b SIZE -e SIZE  the first and the last of the sizes that --bytes would list (default 8 and 32M)\n"
    "  -f N, -i SIZE    a factor (default 2) or a step between sizes\n"
    "  -d, -o, -r       --dtype, --op and --root; half, float, double, bfloat16 and f8e4m3 are understood\n"
    "  -n N, -G N       --calls and --replays; for moe, both are --replays. With -G 0 the calls are in no graph\n"
    "  -z 1, -z 2       like -G 0, and the host waits for each call; with 1, also for the other PEs\n"
    "  -w N             untimed calls first, rounded up to whole replays (default: 8 replays)\n"
    "  -c N             check N calls (default 1), or with 0 none\n"
    "  -N N             run all sizes N times; with 0, without end\n"
    "  -a N             whose time counts: 0 PE 0, 1 the mean, 2 the fastest, 3 the slowest (default)\n"
    "  -R N             the buffers are 0 plain (default), 1 registered, or 2 in the symmetric heap\n"
    "  -u N             start the buffers N elements into their memory\n"
    "  -T SECONDS       how long a call waits for a peer\n"
    "  -S 1, -J FILE    end each row with the time of day; also write the JSON to FILE\n"
    "  -p, -K, -V, -U   change nothing; nor do -m 1, and -C, -D, -H, -I and -M with 0\n";

void print_usage(void)
{
    fputs(introduction, stdout);
    for (const collective_t *collective = collectives; collective->name; collective++)
        printf("  %-16s %s\n", collective->name, collective->title);
    printf("%s%s%sModels:\n", benchmarks, options, nccl_flags);
    for (const preset_t *preset = presets; preset->name; preset++) {
        printf("  %-16s hidden %d", preset->name, preset->hidden);
        if (preset->experts)
            printf(", top-%d of %d experts", preset->top_k, preset->experts);
        printf("\n");
    }
}

void refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("onehop bench: ", stderr);
    vfprintf(stderr, format, args);
    fputs(" See 'onehop bench --help'.\n", stderr);
    va_end(args);
    exit(2);
}

void refuse_name(const char *name)
{
    char names[256] = "";
    for (const collective_t *collective = collectives; collective->name; collective++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", collective->name);
    refuse("there is no benchmark '%s'. There are %smoe, put, get, signal, atomic, order, barrier and rate.", name,
           names);
}
