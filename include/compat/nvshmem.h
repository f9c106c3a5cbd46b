/* NVSHMEM's API and its nvshmemx extensions on top of onehop, for C, C++, CUDA and NVRTC. docs/guide/nvshmem.md lists
 * what differs from NVSHMEM. */
#ifndef ONEHOP_NVSHMEM_H
#define ONEHOP_NVSHMEM_H
#include "onehop_nvshmem/atomics.h"
#include "onehop_nvshmem/collectives.h"
#include "onehop_nvshmem/queries.h"
#include "onehop_nvshmem/transfers.h"
#include "onehop_nvshmem/waits.h"
#endif
