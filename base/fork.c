/* The fork handlers, and the list of sockets that a child closes. */
#include "base/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

static unsigned depth;

static struct {
    pthread_mutex_t lock; /* also held during a fork */
    int *fds;
    size_t count;
} sockets = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_sockets(void)
{
    pthread_mutex_lock(&sockets.lock);
}

static void unlock_sockets(void)
{
    pthread_mutex_unlock(&sockets.lock);
}

static void enter_child(void)
{
    depth++;
    while (sockets.count)
        close(sockets.fds[--sockets.count]);
    unlock_sockets();
}

static void add_handlers(void)
{
    pthread_atfork(lock_sockets, unlock_sockets, enter_child);
}

unsigned oh_fork_depth(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_handlers);
    return depth;
}

void oh_block_forks(void)
{
    oh_fork_depth();
    lock_sockets();
}

int oh_unblock_forks_with(int fd)
{
    int error = errno;
    int *longer = fd < 0 ? NULL : realloc(sockets.fds, (sockets.count + 1) * sizeof *longer);
    if (longer) { /* if the list cannot grow, heartbeats still reveal this process's death */
        sockets.fds = longer;
        sockets.fds[sockets.count++] = fd;
    }
    unlock_sockets();
    errno = error;
    return fd;
}

void oh_close(int *fd)
{
    if (*fd < 0)
        return;
    int error = errno;
    oh_block_forks();
    size_t i = 0;
    while (i < sockets.count && sockets.fds[i] != *fd)
        i++;
    bool is_socket = i < sockets.count;
    if (is_socket) {
        sockets.fds[i] = sockets.fds[--sockets.count];
        close(*fd);
    }
    unlock_sockets();
    if (!is_socket) /* closing a file may stall, so do it outside the lock, which the control thread needs */
        close(*fd);
    *fd = -1;
    errno = error;
}
