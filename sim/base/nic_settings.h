/* The node's NICs, as the GPUSIM_NIC variables describe them. docs/simulator/software-nic.md has the table. */
#ifndef GPUSIM_NIC_SETTINGS_H
#define GPUSIM_NIC_SETTINGS_H
#include <stdbool.h>

enum { NIC_MLX5, NIC_OTHER, NIC_NONE, NIC_SYSTEM };
enum { ATOMICS_HOST_ORDER, ATOMICS_BIG_ENDIAN, ATOMICS_UNMASKED, ATOMICS_NONE };
enum { DOORBELL_MAPPED, DOORBELL_REFUSED, DOORBELL_LOST };
enum { DEVX_ON, DEVX_OLD, DEVX_OFF };
enum { PARTITION_DEFAULT, PARTITION_LIMITED, PARTITION_TENANT };
enum { NEVER = -1 };

typedef struct {
    int kind, is_roce, has_separate_rails, mtu_shift, is_port_down;
    int has_dmabuf, has_peermem, atomics, has_strong_ordering, write_ordering, doorbell, devx, partition;
    int drop_after, fail_at, syndrome, delay_ms, retry_ms, repeat_ms, landing_ms;
} nic_settings_t;

/* Reports each bad value, and returns whether there was none. */
bool gpusim_read_nic_settings(nic_settings_t *settings, int node);

/* Gives one variable a value, or its default if `text` is NULL. */
bool gpusim_change_nic_setting(nic_settings_t *settings, int node, const char *name, const char *text);

#endif
