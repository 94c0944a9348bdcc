#include "sandbox/control/sandbox_msg.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool sandbox_msg_set_path(struct sandbox_msg *msg, const char *path, struct error *err)
{
    if (strlen(path) >= sizeof msg->path)
        return FAIL(err, "the path %.200s... is longer than %zu bytes; use a shorter one", path,
                    sizeof msg->path - 1);
    memcpy(msg->path, path, strlen(path) + 1);
    return true;
}

bool sandbox_msg_send(int channel, const struct sandbox_msg *msg, struct error *err)
{
    union rights rights = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec body = {(void *)msg, sizeof *msg};
    struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};

    if (msg->fd > 0) {
        memcpy(CMSG_DATA(&rights.header), &msg->fd, sizeof msg->fd);
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof rights;
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL)) >= 0 ||
           FAIL_ERRNO(err, "cannot reach the sandbox");
}

bool sandbox_msg_send_list(int channel, struct sandbox_msg msg, const struct strlist *words,
                           struct error *err)
{
    AUTO_FD int packed = strlist_pack(words, err);
    msg.fd = packed;
    return packed >= 0 && sandbox_msg_send(channel, &msg, err);
}

bool sandbox_msg_receive(int channel, struct sandbox_msg *msg)
{
    union rights rights = {0};
    struct iovec body = {msg, sizeof *msg};
    struct msghdr packet = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t size;

    /* A peer that exits with messages unread causes one ECONNRESET, before its last message. */
    do {
        size = recvmsg(channel, &packet, MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    REQUIRE(size == sizeof *msg && !(packet.msg_flags & MSG_CTRUNC));

    msg->error.text[sizeof msg->error.text - 1] = '\0';
    msg->fd = -1;
    if (packet.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(&msg->fd, CMSG_DATA(&rights.header), sizeof msg->fd);
    return true;
}

bool sandbox_msg_expect(int channel, enum sandbox_msg_kind kind, struct sandbox_msg *msg,
                        struct error *err)
{
    if (!sandbox_msg_receive(channel, msg))
        return FAIL(err, "the sandbox's first stage does not answer; run `postern doctor`");
    return msg->kind == kind || FAIL(err, "%s", msg->error.text);
}

void sandbox_msg_fail(const struct error *why)
{
    struct error ignored;
    _exit(SANDBOX_SEND(CHANNEL_FD, &ignored, SANDBOX_MSG_FAILED, .error = *why) ? 1 : 2);
}
