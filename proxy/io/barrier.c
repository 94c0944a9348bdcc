#include "proxy/io/barrier.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"
#include "ipc/message.h"

static int launcher = -1;
static uint64_t last_ticket;

void barrier_set_socket(int fd)
{
    file_close(&launcher);
    launcher = fd;
    /* A proxy that died may have left an answer unread on this socket. */
    last_ticket = (uint64_t)getpid() << 40;
}

bool barrier_pass(void)
{
    struct barrier_packet packet = {++last_ticket};
    if (launcher < 0)
        return true;
    REQUIRE(TEMP_FAILURE_RETRY(send(launcher, &packet, sizeof packet, MSG_NOSIGNAL)) ==
            sizeof packet);
    do {
        REQUIRE(TEMP_FAILURE_RETRY(recv(launcher, &packet, sizeof packet, 0)) == sizeof packet);
    } while (packet.ticket != last_ticket);
    return packet.may_pass;
}
