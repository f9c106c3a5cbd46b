/* A crowd of silent callers must not push out a PE that is a moment late with its greeting. */
#include "bootstrap/socket/listener.h"
#include "base/deadline.h"
#include "base/system.h"
#include "check.h"

#include <sys/socket.h>

enum { CROWD = OH_DOOR_CALLERS + 20 };

static const oh_token_t token = {"the job's token."};

static void a_crowd_does_not_push_out_who_has_just_come(void)
{
    oh_door_t door = {0};
    oh_address_t address = {.family = AF_UNIX};
    CHECK_OK(oh_random(address.bytes, sizeof address.bytes));
    CHECK_OK(oh_door_listen(&door, &address));
    const uint64_t deadline = oh_deadline_in(60 * OH_SECOND), start = oh_now();
    oh_greeting_t greeting = {.token = token, .pe = 5}, heard;
    int pe, admitted, crowd[CROWD];
    CHECK(oh_connect(&address, deadline, &pe));
    for (int i = 0; i < CROWD; i++) {
        CHECK(oh_connect(&address, deadline, &crowd[i]));
        CHECK(oh_door_admit(&door, &token, 0, &heard, &admitted) == ONEHOP_ERR_TIMEOUT);
    }
    if (oh_now() - start < OH_DOOR_GRACE) { /* or the host was too busy to tell */
        CHECK(door.n_callers == OH_DOOR_CALLERS && oh_send_all(pe, &greeting, sizeof greeting, deadline));
        CHECK_OK(oh_door_admit(&door, &token, deadline, &heard, &admitted));
        CHECK(heard.pe == 5);
        oh_close(&admitted);
    }
    oh_close(&pe);

    /* One that comes behind the crowd gets in once that has had its time. */
    CHECK(oh_knock(&address, &token, 6, 8, deadline, &pe));
    CHECK_OK(oh_door_admit(&door, &token, deadline, &heard, &admitted));
    CHECK(heard.pe == 6);
    oh_close(&admitted);
    oh_close(&pe);
    oh_door_close(&door);
    for (int i = 0; i < CROWD; i++)
        oh_close(&crowd[i]);
}

int main(void)
{
    a_crowd_does_not_push_out_who_has_just_come();
    return 0;
}
