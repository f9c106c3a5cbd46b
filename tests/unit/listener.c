/* Many silent connections must not evict a PE that is a moment late with its handshake. */
#include "bootstrap/socket/listener.h"
#include "base/deadline.h"
#include "base/system.h"
#include "support.h"

#include <sys/socket.h>

enum { N_SILENT = OH_MAX_PENDING + 20 };

static const oh_token_t token = {"the job's token."};

static void silent_connections_do_not_evict_a_new_one(void)
{
    oh_listener_t listener = {0};
    oh_address_t address = {.family = AF_UNIX};
    CHECK_OK(oh_random(address.bytes, sizeof address.bytes));
    CHECK_OK(oh_listener_add_address(&listener, &address));
    const uint64_t deadline = oh_deadline_in(60 * OH_SECOND), start = oh_now();
    oh_handshake_t handshake = {.token = token, .pe = 5}, received;
    int pe, accepted, silent[N_SILENT];
    CHECK(oh_connect(&address, deadline, &pe));
    for (int i = 0; i < N_SILENT; i++) {
        CHECK(oh_connect(&address, deadline, &silent[i]));
        CHECK(oh_listener_accept(&listener, &token, 0, &received, &accepted) == ONEHOP_ERR_TIMEOUT);
    }
    if (oh_now() - start < OH_HANDSHAKE_GRACE) { /* or the host was too busy to tell */
        CHECK(listener.n_pending == OH_MAX_PENDING && oh_send_all(pe, &handshake, sizeof handshake, deadline));
        CHECK_OK(oh_listener_accept(&listener, &token, deadline, &received, &accepted));
        CHECK(received.pe == 5);
        oh_close(&accepted);
    }
    oh_close(&pe);

    /* A PE that connects behind the silent connections is accepted once their grace period is over. */
    CHECK(oh_connect_with_handshake(&address, &token, 6, 8, deadline, &pe));
    CHECK_OK(oh_listener_accept(&listener, &token, deadline, &received, &accepted));
    CHECK(received.pe == 6);
    oh_close(&accepted);
    oh_close(&pe);
    oh_listener_close(&listener);
    for (int i = 0; i < N_SILENT; i++)
        oh_close(&silent[i]);
}

int main(void)
{
    silent_connections_do_not_evict_a_new_one();
    return 0;
}
