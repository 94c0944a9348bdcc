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
    int source, target; /* no more can come once `source` is -1 */
    bool is_socket;
    struct relay_gate gate;
    struct event *output, *room, *hangup;
    struct buf held; /* one chunk at most, so that a slow reader slows the command */
};

static bool is_stream_socket(int fd)
{
    int type = 0;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
           type == SOCK_STREAM;
}

bool relay_is_needed(int fd)
{
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY);
    return S_ISFIFO(status.st_mode) || is_stream_socket(fd);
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

/* The target is shared, so it stays blocking. A writable pipe takes PIPE_BUF bytes at once. */
static ssize_t write_some(const struct relay *relay)
{
    struct span held = buf_span(&relay->held), piece = span_head(held, PIPE_BUF);
    if (relay->is_socket)
        return send(relay->target, held.ptr, held.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (poll(&(struct pollfd){relay->target, POLLOUT}, 1, 0) <= 0)
        return 0;
    /* Lines stay whole in a pipe that has other writers too. */
    const char *last = memrchr(piece.ptr, '\n', piece.len);
    if (last && piece.len < held.len)
        piece.len = (size_t)(last + 1 - piece.ptr);
    return write(relay->target, piece.ptr, piece.len);
}

/* Writes what the target takes at once, and waits for what is needed next. */
static void write_held(struct relay *relay)
{
    ssize_t count = 0;
    while (buf_len(&relay->held) && (count = write_some(relay)) > 0)
        buf_consume(&relay->held, (size_t)count);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        end(relay);
    else if (buf_len(&relay->held))
        event_add(relay->room, NULL);
    else if (relay->source >= 0)
        event_add(relay->output, NULL);
}

void relay_resume(struct relay *relay)
{
    /* Output that relay_close has kept has already passed the gate. */
    if (relay && (relay->source < 0 || relay->gate.is_open(relay->gate.context)))
        write_held(relay);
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

static struct relay *relay_new(struct event_base *loop, int target, struct relay_gate gate,
                               int *input, struct error *err)
{
    int pair[2];
    if (pipe2(pair, O_CLOEXEC) < 0) {
        error_format_errno(err, "cannot make a pipe for the command's output");
        return NULL;
    }
    fcntl(pair[0], F_SETFL, O_NONBLOCK);
    *input = pair[1];

    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){pair[0], target, is_stream_socket(target), gate};
    relay->output = mem_check(event_new(loop, pair[0], EV_READ, on_output, relay));
    relay->room = mem_check(event_new(loop, target, EV_WRITE, on_room, relay));
    /* The writing end of a pipe wakes a reader's poll only when it has broken. */
    relay->hangup = mem_check(event_new(loop, target, EV_READ, on_hangup, relay));
    event_add(relay->output, NULL);
    if (relay_is_needed(target))
        event_add(relay->hangup, NULL);
    return relay;
}

static bool is_same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* After 2>&1 both streams share a relay, which keeps their order. */
bool relay_open_outputs(struct event_base *loop, struct relay_gate gate,
                        const bool wanted[RELAY_COUNT], struct relay *relays[RELAY_COUNT],
                        int inputs[RELAY_COUNT], struct error *err)
{
    inputs[0] = inputs[1] = -1;
    for (int i = 0; i < RELAY_COUNT; i++) {
        const int stream = STDOUT_FILENO + i;
        if (!wanted[i])
            continue;
        if (inputs[0] < 0 || !is_same_file(STDOUT_FILENO, stream))
            TRY(relays[i] = relay_new(loop, stream, gate, &inputs[i], err));
        else if ((inputs[i] = fcntl(inputs[0], F_DUPFD_CLOEXEC, 0)) < 0)
            return FAIL_ERRNO(err, "cannot make a pipe for the command's output");
    }
    return true;
}

void relay_close(struct relay *relay)
{
    int left = 0;
    if (!relay)
        return;
    if (ioctl(relay->source, FIONREAD, &left) == 0 && left > 0)
        read_some(relay, (size_t)left);
    if (!buf_len(&relay->held) || !relay->gate.is_open(relay->gate.context)) {
        end(relay);
        return;
    }
    event_del(relay->output);
    file_close(&relay->source);
    write_held(relay);
    /* A caller may wait for our end before it reads, as it could for the command's. */
    if (buf_len(&relay->held)) {
        int size = fcntl(relay->target, F_GETPIPE_SZ);
        fcntl(relay->target, F_SETPIPE_SZ, size + 2 * (int)buf_len(&relay->held));
        write_held(relay);
    }
}

bool relay_is_writing(const struct relay *relay)
{
    return relay && buf_len(&relay->held);
}

void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    end(relay);
    event_free(relay->output);
    event_free(relay->room);
    event_free(relay->hangup);
    buf_free(&relay->held);
    mem_free(relay);
}
