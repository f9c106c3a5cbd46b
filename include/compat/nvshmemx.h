/* NVSHMEM's nvshmemx extensions, which nvshmem.h already declares. */
#include "nvshmem.h"
