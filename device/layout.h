/* What the host lays out for the device API to read. */
#ifndef ONEHOP_DEVICE_LAYOUT_H
#define ONEHOP_DEVICE_LAYOUT_H
#include <onehop/types.h>

/* Host and kernel each fold their layout version in. If they differ, no PE is near and every access takes the slow
 * path, which reports it; so the fast path checks the version at no cost. That holds for versions up to 255, and for
 * every PE number, valid or not, within 2^23 of 0. */
#define OH_NEAR_ORIGIN(pe) ((uint32_t)(pe) + ((uint32_t)ONEHOP_LAYOUT_VERSION << 24))

/* Mapped heaps lie a multiple of this apart, so a peer's address differs from ours only in its upper half. */
#define OH_HEAP_SPACING ((uint64_t)1 << 32)

/* In `peer_offsets`: no distance between heaps is odd. */
enum { OH_NOT_MAPPED = 1 };

/* A team has one for each channel and PE, then one more row for stream-ordered barriers. */
typedef struct oh_barrier_slot {
    uint64_t peer_arrivals; /* written by that PE */
    uint64_t own_arrivals;  /* the count last sent to it; a copy for each peer lets threads send without meeting */
} oh_barrier_slot_t;

/* The bits of a handle's `diagnostics`. */
enum { OH_TIMES_WAITS = 1, OH_CHECKS_DATA = 2 };

#endif
