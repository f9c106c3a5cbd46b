/* Arranges for the programs that this process starts to load the simulator in place of CUDA. */
#ifndef ONEHOP_COMMAND_RUN_SIMULATOR_H
#define ONEHOP_COMMAND_RUN_SIMULATOR_H
#include <stdbool.h>
#include <stdint.h>

/* Tells the user, once a job. `why_no_gpu` is NULL where the user asked for the simulator. */
void simulator_announce(const char *why_no_gpu);
/* Sets the environment that all PEs share. */
void simulator_enable(void);
/* Says so if this build has no software NIC. It is no error, since nodes may share NVLink or need no network. */
void simulator_mention_missing_nic(void);
/* Gives the simulated node at least a GPU a PE, unless the user chose a number. */
void simulator_size_node(int n_local_pes);

/* A seed for --check: random, except that the PEs of another launcher's job all get the same. */
uint64_t simulator_fresh_seed(void);

/* Makes the file in which the processes of a checked job meet, which lasts as long as this process. With another
 * launcher it has a name, so that the PEs on this host find it; that is returned, for removal at the end. */
const char *simulator_open_check_file(bool has_outer_launcher);

/* Opens the pipe on which simulators report faults, and returns our end. */
int simulator_watch_faults(void);
bool simulator_found_fault(int fault_fd);

#endif
