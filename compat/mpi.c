/* Lets the PEs meet through the program's own MPI. MPI's functions are looked up at run time, so that one build serves
 * both Open MPI and the MPICH family. An MPI handle is a pointer in Open MPI, and an int in MPICH. */
#include "compat/layer.h"

#include <dlfcn.h>

enum { MPICH_BYTE = 0x4c00010d };

static void *find_in_mpi(const char *name)
{
    static const char *const libraries[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
    void *found = dlsym(RTLD_DEFAULT, name);
    /* An interpreter loads MPI with RTLD_LOCAL, so that only the library's own handle finds its symbols. */
    for (size_t i = 0; !found && i < sizeof libraries / sizeof *libraries; i++) {
        void *library = dlopen(libraries[i], RTLD_NOW | RTLD_NOLOAD);
        if (library) {
            found = dlsym(library, name);
            dlclose(library);
        }
    }
    return found;
}

static int gather(void *comm, void *all, const void *mine, size_t bytes)
{
    void *allgather = find_in_mpi("MPI_Allgather"), *byte = find_in_mpi("ompi_mpi_byte");
    if (byte)
        return ((int (*)(const void *, int, void *, void *, int, void *, void *))allgather)(
            mine, (int)bytes, byte, all, (int)bytes, byte, *(void **)comm);
    return ((int (*)(const void *, int, int, void *, int, int, int))allgather)(mine, (int)bytes, MPICH_BYTE, all,
                                                                               (int)bytes, MPICH_BYTE, *(int *)comm);
}

static int query_comm(void *comm, const char *function, int *answer)
{
    void *query = find_in_mpi(function);
    return find_in_mpi("ompi_mpi_byte") ? ((int (*)(void *, int *))query)(*(void **)comm, answer)
                                        : ((int (*)(int, int *))query)(*(int *)comm, answer);
}

static bool has_standard_abi(void)
{
    int major = -1, minor = -1, (*get_version)(int *, int *) = find_in_mpi("MPI_Abi_get_version");
    return get_version && get_version(&major, &minor) == 0 && major > 0;
}

bool oh_configure_for_mpi(const char *call, void *comm, onehop_config_t *config)
{
    int is_initialized = 0, (*mpi_initialized)(int *) = find_in_mpi("MPI_Initialized");
    if (!comm)
        return oh_report_error(false, call, "the attributes' mpi_comm is NULL; set it to the address of an MPI_Comm");
    if (!mpi_initialized || mpi_initialized(&is_initialized) != 0 || !is_initialized)
        return oh_report_error(false, call, "MPI is not running; link its shared library, and call MPI_Init first");
    if (has_standard_abi())
        return oh_report_error(false, call,
                               "this MPI has the ABI of neither Open MPI nor MPICH; use NVSHMEMX_INIT_WITH_UNIQUEID");
    if (query_comm(comm, "MPI_Comm_rank", &config->pe) != 0 || query_comm(comm, "MPI_Comm_size", &config->n_pes) != 0)
        return oh_report_error(false, call,
                               "MPI refused the communicator; mpi_comm must be the address of an MPI_Comm");
    config->allgather = gather;
    config->context = comm;
    return true;
}
