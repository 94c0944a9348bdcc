#include "sandbox/workspace/watch/inotify_queue.h"

#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/sandbox_msg.h"

#define CHANGES \
    (INOTIFY_ARRIVALS | IN_MOVED_FROM | IN_DELETE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB)

struct fd_path {
    char text[sizeof "/proc/self/fd/2147483647"];
};

static struct fd_path path_of(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

bool inotify_queue_open(struct inotify_queue *events, struct error *err)
{
    *events = (struct inotify_queue){inotify_init1(IN_NONBLOCK | IN_CLOEXEC), .arrivals_fd = -1};
    if (events->fd < 0)
        return FAIL(err,
                    "cannot watch for new credential files (inotify: %s); end other programs that "
                    "watch files, or run `sudo sysctl fs.inotify.max_user_instances=1024`",
                    strerror(errno));
    events->arrivals_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    events->lacks_arrivals = events->arrivals_fd < 0;
    inotify_queue_read(events);
    return true;
}

/*
 * The last close of an inotify instance waits 8 ms or more for a grace period in the kernel, which
 * every run would pay. So this leaves the last reference in a socket that only its own queue refers
 * to. The kernel's garbage collector then closes it in the background.
 */
void inotify_queue_close(struct inotify_queue *events)
{
    int *fds[] = {&events->fd, &events->arrivals_fd}, pair[2] = {-1, -1};
    struct error ignored;

    bool has_socket = events->fd >= 0 &&
                      socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0 &&
                      SANDBOX_SEND(pair[0], &ignored, .fd = pair[1]);
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        has_socket = has_socket && SANDBOX_SEND(pair[0], &ignored, .fd = *fds[i]);
        file_close(fds[i]);
    }
    file_close(&pair[1]);
    file_close(&pair[0]);
    table_free(&events->wds, mem_free);
    buf_free(&events->queue);
    buf_free(&events->arrivals);
}

/* P7: without the second instance, the watcher assumes the worst after an overflow. */
static void drop_arrivals(struct inotify_queue *events)
{
    file_close(&events->arrivals_fd);
    events->lacks_arrivals = true;
}

int inotify_queue_watch(struct inotify_queue *events, const char *path)
{
    const uint32_t mask = CHANGES | IN_ONLYDIR | (events->wants_reads ? INOTIFY_READS : 0);
    int wd = inotify_add_watch(events->fd, path, mask);
    if (wd < 0 && errno == ENOSPC && events->wds.count && events->arrivals_fd >= 0) {
        drop_arrivals(events);
        wd = inotify_add_watch(events->fd, path, mask);
    }
    if (wd < 0 || !events->wants_reads || events->arrivals_fd < 0)
        return wd;

    int second = inotify_add_watch(events->arrivals_fd, path, INOTIFY_ARRIVALS | IN_ONLYDIR);
    if (second < 0) {
        drop_arrivals(events);
        return wd;
    }
    int *first = NEW(int);
    *first = wd;
    mem_free(table_put(&events->wds, TABLE_KEY(second), first));
    return wd;
}

int inotify_queue_watch_fd(struct inotify_queue *events, int fd)
{
    return inotify_queue_watch(events, path_of(fd).text);
}

int inotify_queue_find(const struct inotify_queue *events, int fd)
{
    return inotify_add_watch(events->fd, path_of(fd).text, IN_CREATE | IN_MASK_ADD | IN_ONLYDIR);
}

const struct inotify_event *inotify_queue_next(struct span *bytes)
{
    const struct inotify_event *event = (const void *)bytes->ptr;
    return bytes->len ? (span_take(bytes, sizeof *event + event->len), event) : NULL;
}

static int count_bytes(int fd)
{
    int size = 0;
    return ioctl(fd, FIONREAD, &size) < 0 ? 0 : size;
}

/* One read takes all the bytes that were counted, however many arrive. `*bytes` is for mem_free. */
static struct span read_bytes(int fd, int size, char **bytes)
{
    if (size <= 0)
        return SPAN("");
    *bytes = mem_alloc((size_t)size);
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, *bytes, (size_t)size));
    return span_make(*bytes, (size_t)MAX(got, 0));
}

static void read_arrivals(struct inotify_queue *events)
{
    AUTO_FREE char *bytes = NULL;
    struct span rest = read_bytes(events->arrivals_fd, count_bytes(events->arrivals_fd), &bytes);

    for (const struct inotify_event *event; (event = inotify_queue_next(&rest));) {
        const int *wd = table_get(&events->wds, TABLE_KEY(event->wd));
        events->lacks_arrivals |= (event->mask & IN_Q_OVERFLOW) != 0;
        if (event->mask & IN_IGNORED) {
            mem_free(table_remove(&events->wds, TABLE_KEY(event->wd)));
        } else if (wd && event->len) {
            const struct inotify_event head = {*wd, event->mask, .len = event->len};
            buf_add(&events->arrivals, span_make(&head, sizeof head));
            buf_add(&events->arrivals, span_make(event->name, event->len));
        }
    }
}

void inotify_queue_read_part(struct inotify_queue *events, int size, struct buf *out)
{
    AUTO_FREE char *bytes = NULL;
    struct span rest = read_bytes(events->fd, size, &bytes);

    for (const struct inotify_event *event; (event = inotify_queue_next(&rest));) {
        if ((event->mask & IN_Q_OVERFLOW) && !events->gap.tv_sec)
            events->gap = events->read_at;
        events->overflows += (event->mask & IN_Q_OVERFLOW) != 0;
        if (!(event->mask & INOTIFY_READS) || !(event->mask & IN_ISDIR))
            buf_add(out, span_make(event, sizeof *event + event->len));
    }
}

void inotify_queue_read(struct inotify_queue *events)
{
    const size_t earlier = buf_len(&events->arrivals);
    struct timespec now;

    /* The kernel stamps files with this clock. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    read_arrivals(events);
    inotify_queue_read_part(events, count_bytes(events->fd), &events->queue);
    events->read_at = now;
    if (events->gap.tv_sec) {
        read_arrivals(events);
        return;
    }
    /* Keep the latest arrivals, because an event reaches the two instances one after the other. */
    buf_consume(&events->arrivals, earlier);
    events->lacks_arrivals = events->arrivals_fd < 0;
}

void inotify_queue_forget_arrival(struct inotify_queue *events, int wd, const char *name)
{
    read_arrivals(events);
    struct span rest = buf_span(&events->arrivals);
    for (const struct inotify_event *event; (event = inotify_queue_next(&rest));) {
        if (event->wd == wd && strcmp(event->name, name) == 0) {
            ((struct inotify_event *)event)->wd = -1;
            return;
        }
    }
}

void inotify_queue_end_gap(struct inotify_queue *events)
{
    /* If another overflow has been read meanwhile, its gap must keep the earlier start. */
    if (events->overflows)
        return;
    events->gap = (struct timespec){0};
    buf_clear(&events->arrivals);
}
