/* Forks. A child inherits a PE's memory, but neither its threads nor its connections. */
#ifndef ONEHOP_BASE_FORK_H
#define ONEHOP_BASE_FORK_H

/* The depth is one more in a child than in its parent, once this function or oh_block_forks has been called. It makes
 * no system call. */
unsigned oh_fork_depth(void);

/* A child, such as a data loader's worker, would keep a socket open and so hide this process's death. So each socket is
 * created between these two calls, and every child then closes it. `fd` may be -1. oh_unblock_forks_with returns `fd`,
 * and keeps errno. */
void oh_block_forks(void);
int oh_unblock_forks_with(int fd);

/* Closes `*fd` unless it is -1, and leaves -1 there. */
void oh_close(int *fd);

#endif
