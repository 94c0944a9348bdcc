#include "ipc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"

#define READ_SIZE (64 * KIB)
#define FDS_PER_WRITE 32
#define CONGESTION (4 * MIB)

struct channel {
    int fd;
    struct channel_owner owner;
    struct event *readable, *writable;
    struct buf in, out, scratch;
    /* Queues of ints. A descriptor travels no later than its message, and in the same order. */
    struct buf fds_in, fds_out;
    bool failed, is_paused;
    struct error why;
};

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(FDS_PER_WRITE * sizeof(int))];
};

static int pop_fd(struct buf *queue)
{
    int fd = -1;
    if (buf_len(queue) >= sizeof fd)
        memcpy(&fd, buf_bytes(queue), sizeof fd);
    buf_consume(queue, sizeof fd);
    return fd;
}

static void close_fds(struct buf *queue, size_t count)
{
    while (count-- && buf_len(queue))
        close(pop_fd(queue));
}

/* on_close runs from the loop, never from inside the owner's own call. */
static void fail_later(struct channel *channel, const char *why)
{
    error_format(&channel->why, "%s", why);
    channel->failed = true;
    event_active(channel->readable, EV_READ, 0);
}

/* False with no text means that the peer has left. */
static bool receive(struct channel *channel, struct error *err)
{
    union control control;
    struct iovec room = {buf_reserve(&channel->in, READ_SIZE), READ_SIZE};
    struct msghdr header = {.msg_iov = &room, .msg_iovlen = 1};
    /* P5: the proxy may pass no descriptor. */
    if (channel->owner.peer != PROCESS_PROXY) {
        header.msg_control = &control;
        header.msg_controllen = sizeof control;
    }

    ssize_t got = recvmsg(channel->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return true;
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        return false;
    if (got < 0)
        return FAIL_ERRNO(err, "cannot read");
    buf_commit(&channel->in, (size_t)got);

    const struct cmsghdr *fds = CMSG_FIRSTHDR(&header);
    if (fds && fds->cmsg_level == SOL_SOCKET && fds->cmsg_type == SCM_RIGHTS)
        buf_add(&channel->fds_in, span_make(CMSG_DATA(fds), fds->cmsg_len - CMSG_LEN(0)));
    if (header.msg_flags & MSG_CTRUNC)
        return FAIL(err, "a descriptor came that is not allowed, or that there is no room for");
    return true;
}

static bool deliver(struct channel *channel, struct span bytes, struct error *err)
{
    const struct channel_owner *owner = &channel->owner;
    struct message message;

    TRY(message_decode(&message, bytes, owner->peer, owner->self, &channel->scratch, err));
    if (message_carries_fd(message.type)) {
        message.fd = pop_fd(&channel->fds_in);
        if (message.fd < 0)
            return FAIL(err, "a message came without its descriptor");
    }
    bool is_handled = owner->on_message(owner->context, &message, err);
    message_release(&message);
    return is_handled;
}

bool channel_is_congested(const struct channel *channel)
{
    return buf_len(&channel->out) > CONGESTION;
}

static bool deliver_all(struct channel *channel, struct error *err)
{
    uint32_t length;
    while (buf_len(&channel->in) >= sizeof length) {
        if (channel->owner.peer == PROCESS_PROXY && channel_is_congested(channel)) {
            channel->is_paused = true;
            event_del(channel->readable);
            return true;
        }
        char *frame = buf_bytes(&channel->in);
        memcpy(&length, frame, sizeof length);
        if (length > MESSAGE_MAX)
            return FAIL(err, "a message of %u bytes is over the limit", length);
        if (buf_len(&channel->in) < sizeof length + length)
            return true;
        TRY(deliver(channel, span_make(frame + sizeof length, length), err));
        explicit_bzero(frame, sizeof length + length);
        buf_consume(&channel->in, sizeof length + length);
    }
    if (buf_len(&channel->in) == 0)
        buf_clear(&channel->in);
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct channel *channel = context;
    struct error why;

    why.text[0] = '\0';
    if (channel->failed)
        why = channel->why;
    else if (deliver_all(channel, &why) &&
             (channel->is_paused || (receive(channel, &why) && deliver_all(channel, &why))))
        return;
    channel->failed = true;
    event_del(channel->readable);
    event_del(channel->writable);
    channel->owner.on_close(channel->owner.context, why.text[0] ? why.text : NULL);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    channel_flush(context);
}

struct channel *channel_new(struct event_base *loop, int fd, const struct channel_owner *owner)
{
    struct channel *channel = NEW(struct channel);
    channel->fd = fd;
    channel->owner = *owner;
    channel->readable = mem_check(event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, channel));
    channel->writable = mem_check(event_new(loop, fd, EV_WRITE, on_writable, channel));
    if (event_add(channel->readable, NULL) < 0)
        fail_later(channel, "cannot watch the socket");
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    event_free(channel->readable);
    event_free(channel->writable);
    close_fds(&channel->fds_in, SIZE_MAX);
    close_fds(&channel->fds_out, SIZE_MAX);
    buf_free(&channel->fds_in);
    buf_free(&channel->fds_out);
    buf_free(&channel->in);
    buf_free(&channel->out);
    buf_free(&channel->scratch);
    file_close(&channel->fd);
    mem_free(channel);
}

void channel_send(struct channel *channel, const struct message *message)
{
    if (channel->failed)
        return;
    uint32_t length = 0;
    size_t frame = buf_len(&channel->out);
    buf_add(&channel->out, span_make(&length, sizeof length));
    message_encode(&channel->out, message);
    length = (uint32_t)(buf_len(&channel->out) - frame - sizeof length);
    memcpy(buf_bytes(&channel->out) + frame, &length, sizeof length);

    if (length > MESSAGE_MAX) {
        fail_later(channel, "a message is too long to send");
    } else if (buf_len(&channel->out) > CHANNEL_BACKLOG_MAX) {
        fail_later(channel, "the peer has stopped reading");
    } else if (message_carries_fd(message->type)) {
        int copy = fcntl(message->fd, F_DUPFD_CLOEXEC, 0);
        if (copy < 0)
            fail_later(channel, "no descriptor is free; raise `ulimit -n`");
        else
            buf_add(&channel->fds_out, span_make(&copy, sizeof copy));
    }
}

static ssize_t write_some(struct channel *channel)
{
    union control control = {0};
    struct span fds = span_head(buf_span(&channel->fds_out), FDS_PER_WRITE * sizeof(int));
    /* While descriptors must wait for a later write, so must their messages. */
    bool fds_remain = fds.len < buf_len(&channel->fds_out);
    struct iovec bytes = {buf_bytes(&channel->out), fds_remain ? 1 : buf_len(&channel->out)};
    struct msghdr header = {.msg_iov = &bytes, .msg_iovlen = 1};

    if (fds.len) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fds.len);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fds.len);
        memcpy(CMSG_DATA(&control.header), fds.ptr, fds.len);
    }
    ssize_t sent = sendmsg(channel->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        close_fds(&channel->fds_out, fds.len / sizeof(int));
    return sent;
}

void channel_flush(struct channel *channel)
{
    while (!channel->failed && buf_len(&channel->out)) {
        ssize_t sent = write_some(channel);
        if (sent >= 0) {
            explicit_bzero(buf_bytes(&channel->out), (size_t)sent);
            buf_consume(&channel->out, (size_t)sent);
        } else if (errno == EAGAIN || errno == EINTR) {
            event_add(channel->writable, NULL);
            return;
        } else if (errno == EPIPE || errno == ECONNRESET) {
            /* The peer's last messages are still to be read. */
            break;
        } else {
            fail_later(channel, strerror(errno));
        }
    }
    buf_clear(&channel->out);
    if (channel->is_paused) {
        channel->is_paused = false;
        event_add(channel->readable, NULL);
        event_active(channel->readable, EV_READ, 0);
    }
}
