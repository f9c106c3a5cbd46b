/* The recorder's signal beside a program's own handler. */
#include "host/failure/record_signal.h"

#include "support.h"

#include <signal.h>

enum { CHOICE_OF_SIGUSR1 = 1 };

static struct sigaction displaced;
static volatile sig_atomic_t n_calls;

static void pass_on(int number, siginfo_t *info, void *context)
{
    n_calls++;
    displaced.sa_sigaction(number, info, context);
}

/* The program sets its handler during one world, and the signal comes in the next. */
int main(void)
{
    oh_record_signal_hold(CHOICE_OF_SIGUSR1);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO}, &displaced) == 0);
    oh_record_signal_release(CHOICE_OF_SIGUSR1);
    oh_record_signal_hold(CHOICE_OF_SIGUSR1);
    for (int i = 1; i <= 2; i++) {
        unsigned before = oh_record_signal_count(CHOICE_OF_SIGUSR1);
        CHECK(raise(SIGUSR1) == 0 && n_calls == i && oh_record_signal_count(CHOICE_OF_SIGUSR1) > before);
    }
    oh_record_signal_release(CHOICE_OF_SIGUSR1);
    return 0;
}
