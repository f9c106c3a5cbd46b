/* A temporary folder for the tools that we run. It is removed at exit, also when a signal ends us. */
#ifndef ONEHOP_COMMAND_CC_WORKSPACE_H
#define ONEHOP_COMMAND_CC_WORKSPACE_H

/* Returns the folder, which is also the tools' TMPDIR. */
const char *workspace_open(void);
/* Runs a tool and returns its exit status. With a `capture` path, its output and errors go to that file. */
int workspace_run(const char *const *argv, const char *capture);

#endif
