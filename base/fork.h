/* What a forked child inherits of a PE: its memory, but neither its threads nor its connections. */
#ifndef ONEHOP_BASE_FORK_H
#define ONEHOP_BASE_FORK_H

/* One more in a child than in its parent, once either function here has been called. It makes no system call. */
unsigned oh_fork_depth(void);

/* A child, such as a data loader's worker, would keep a socket open and so hide this process's death. So each is made
 * between these two calls, and is then closed in every child. `fd` may be -1. The second returns it, and keeps errno.
 */
void oh_block_forks(void);
int oh_unblock_forks_with(int fd);

/* Closes `*fd` unless it is -1, and leaves -1 there. */
void oh_close(int *fd);

#endif
