/* Each command takes the arguments after its name, closed by NULL, and returns the exit status. */
#ifndef ONEHOP_COMMAND_COMMANDS_H
#define ONEHOP_COMMAND_COMMANDS_H

int run_command(const char *const *arguments);
int cc_command(const char *const *arguments);
int info_command(const char *const *arguments);
int bench_command(const char *const *arguments);
int survey_command(const char *const *arguments);
int report_command(const char *const *arguments);

#endif
