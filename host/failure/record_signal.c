/* The signal handler of option record_signal. The control thread polls its count. */
#include "host/failure/record_signal.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

/* In the order of the option's choices. */
static struct {
    int number, n_holders;
    atomic_uint count;
    atomic_bool is_passing_on;
    struct sigaction before;
} signals[] = {{0}, {.number = SIGUSR1}, {.number = SIGUSR2}, {.number = SIGHUP}, {.number = SIGQUIT}};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void count(int number, siginfo_t *info, void *context)
{
    int choice = 1;
    while (signals[choice].number != number)
        choice++;
    signals[choice].count++;
    const struct sigaction *before = &signals[choice].before;
    /* A handler that the program installed during an earlier world may pass the signal back to this handler, so
     * `is_passing_on` stops the recursion. */
    if (before->sa_handler == SIG_DFL || before->sa_handler == SIG_IGN ||
        atomic_exchange(&signals[choice].is_passing_on, true))
        return;
    if (before->sa_flags & SA_SIGINFO)
        before->sa_sigaction(number, info, context);
    else
        before->sa_handler(number);
    signals[choice].is_passing_on = false;
}

void oh_record_signal_hold(uint64_t choice)
{
    pthread_mutex_lock(&lock);
    if (choice && signals[choice].n_holders++ == 0)
        sigaction(signals[choice].number,
                  &(struct sigaction){.sa_sigaction = count, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK},
                  &signals[choice].before);
    pthread_mutex_unlock(&lock);
}

void oh_record_signal_release(uint64_t choice)
{
    struct sigaction current;
    pthread_mutex_lock(&lock);
    if (choice && --signals[choice].n_holders == 0 && sigaction(signals[choice].number, NULL, &current) == 0 &&
        current.sa_sigaction == count)
        sigaction(signals[choice].number, &signals[choice].before, NULL);
    pthread_mutex_unlock(&lock);
}

unsigned oh_record_signal_count(uint64_t choice)
{
    return signals[choice].count;
}
