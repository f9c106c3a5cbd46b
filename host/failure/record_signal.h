/* The signal of option record_signal, which the worlds of a process share. Its handler only counts. `choice` is the
 * option's value, of which 0 is none. */
#ifndef ONEHOP_HOST_FAILURE_RECORD_SIGNAL_H
#define ONEHOP_HOST_FAILURE_RECORD_SIGNAL_H
#include <stdint.h>

/* A handler that the program had installed is still called, and is restored at the last release. */
void oh_record_signal_hold(uint64_t choice);
void oh_record_signal_release(uint64_t choice);

unsigned oh_record_signal_count(uint64_t choice);

#endif
