/* Asks the CUDA driver for GPUs, in a child process: an initialised driver does not survive fork. */
#ifndef ONEHOP_COMMAND_RUN_GPU_PROBE_H
#define ONEHOP_COMMAND_RUN_GPU_PROBE_H

enum { MAX_PROBED_GPUS = 64 };

typedef struct {
    int count;
    int architectures[MAX_PROBED_GPUS]; /* 90 for sm_90; 0 where unknown or beyond `count` */
    char why_none[128];
} gpus_t;

gpus_t probe_gpus(void);

#endif
