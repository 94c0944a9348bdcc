#include "sandbox/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/file.h"

#define CHUNK (64 * KIB)

struct relay {
    int source, target;
    struct relay_gate gate;
    struct event *output, *room, *hangup;
    struct buf held; /* one chunk at most, so that the command feels a slow reader */
};

bool relay_is_needed(int fd)
{
    struct stat status;
    int type = 0;
    TRY(fstat(fd, &status) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY);
    return S_ISFIFO(status.st_mode) ||
           (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
            type == SOCK_STREAM);
}

/* If the reader has gone, the command's next write raises SIGPIPE, as it would outside. */
static void end(struct relay *relay)
{
    event_del(relay->output);
    event_del(relay->room);
    event_del(relay->hangup);
    file_close(&relay->source);
    buf_clear(&relay->held);
}

/* The target is shared, so it stays blocking; one that polls as writable takes PIPE_BUF bytes. */
static void write_held(struct relay *relay, int timeout)
{
    while (buf_len(&relay->held) &&
           poll(&(struct pollfd){relay->target, POLLOUT}, 1, timeout) > 0) {
        struct span piece = span_head(buf_span(&relay->held), PIPE_BUF);
        /* Lines stay whole in a pipe that has other writers too. */
        const char *last = memrchr(piece.ptr, '\n', piece.len);
        if (last && piece.len < buf_len(&relay->held))
            piece.len = (size_t)(last + 1 - piece.ptr);
        ssize_t count = write(relay->target, piece.ptr, piece.len);
        if (count >= 0)
            buf_consume(&relay->held, (size_t)count);
        else if (errno != EAGAIN && errno != EINTR)
            end(relay);
    }
}

void relay_resume(struct relay *relay)
{
    if (!relay || relay->source < 0 || !relay->gate.is_open(relay->gate.context))
        return;
    write_held(relay, 0);
    if (relay->source >= 0)
        event_add(buf_len(&relay->held) ? relay->room : relay->output, NULL);
}

/* False at the end of the output. */
static bool read_some(struct relay *relay, size_t most)
{
    ssize_t count = read(relay->source, buf_reserve(&relay->held, most), most);
    buf_commit(&relay->held, (size_t)MAX(count, 0));
    return count != 0;
}

static void on_output(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct relay *relay = context;
    if (read_some(relay, CHUNK))
        relay_resume(relay);
    else if (buf_len(&relay->held) == 0)
        end(relay);
}

static void on_room(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    relay_resume(context);
}

static void on_hangup(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct relay *relay = context;
    struct pollfd target = {fd};
    if (poll(&target, 1, 0) == 1)
        end(relay);
}

struct relay *relay_new(struct event_base *loop, int target, struct relay_gate gate, int *input,
                        struct error *err)
{
    int pair[2];
    if (pipe2(pair, O_CLOEXEC) < 0) {
        error_format_errno(err, "cannot make a pipe for the command's output");
        return NULL;
    }
    fcntl(pair[0], F_SETFL, O_NONBLOCK);
    *input = pair[1];

    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){pair[0], target, gate};
    relay->output = mem_check(event_new(loop, pair[0], EV_READ, on_output, relay));
    relay->room = mem_check(event_new(loop, target, EV_WRITE, on_room, relay));
    /* The writing end of a pipe wakes a reader's poll only when it has broken. */
    relay->hangup = mem_check(event_new(loop, target, EV_READ, on_hangup, relay));
    event_add(relay->output, NULL);
    event_add(relay->hangup, NULL);
    return relay;
}

void relay_free(struct relay *relay)
{
    int left = 0;
    if (!relay)
        return;
    if (ioctl(relay->source, FIONREAD, &left) == 0 && left > 0)
        read_some(relay, (size_t)left);
    if (buf_len(&relay->held) && relay->gate.is_open(relay->gate.context))
        write_held(relay, 0);
    /* A caller may wait for our end before it reads, as it could for the command's. */
    if (buf_len(&relay->held) && relay->gate.is_open(relay->gate.context)) {
        int size = fcntl(relay->target, F_GETPIPE_SZ);
        fcntl(relay->target, F_SETPIPE_SZ, size + 2 * (int)buf_len(&relay->held));
        write_held(relay, -1);
    }
    end(relay);
    event_free(relay->output);
    event_free(relay->room);
    event_free(relay->hangup);
    buf_free(&relay->held);
    mem_free(relay);
}
