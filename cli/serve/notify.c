#include "cli/serve/notify.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "common/file.h"
#include "common/timer.h"

#define SEND_TIMEOUT_SECONDS 2
#define PINGS_PER_PERIOD 3

struct notifier {
    int fd; /* -1 with no manager */
    struct sockaddr_un address;
    socklen_t address_size;
    struct event *watchdog;
    bool is_stopping, has_warned;
};

static void send_state(struct notifier *notifier, const char *text)
{
    if (notifier->fd < 0 ||
        sendto(notifier->fd, text, strlen(text), MSG_NOSIGNAL,
               (struct sockaddr *)&notifier->address, notifier->address_size) >= 0)
        return;
    if (!notifier->has_warned)
        log_line("cannot reach the service manager at NOTIFY_SOCKET: %s", strerror(errno));
    notifier->has_warned = true;
}

static void on_watchdog(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    send_state(context, "WATCHDOG=1");
}

static bool find_manager(struct notifier *notifier, struct span name, struct error *err)
{
    const struct timeval timeout = {SEND_TIMEOUT_SECONDS};
    bool is_abstract = span_starts_with(name, SPAN("@"));

    if ((!is_abstract && !span_starts_with(name, SPAN("/"))) ||
        name.len >= sizeof notifier->address.sun_path)
        return FAIL(err, "NOTIFY_SOCKET does not name a Unix socket; unset it");
    notifier->address.sun_family = AF_UNIX;
    memcpy(notifier->address.sun_path + is_abstract, name.ptr + is_abstract,
           name.len - is_abstract);
    notifier->address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.len);

    notifier->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (notifier->fd >= 0 &&
            setsockopt(notifier->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0) ||
           FAIL_ERRNO(err, "cannot make a socket for NOTIFY_SOCKET");
}

/* Gives 0 for a variable that is not a number. */
static uint64_t take_number(const char *name)
{
    uint64_t number = 0;
    bool is_number = span_to_number(span_of(getenv(name)), INT64_MAX, &number);
    unsetenv(name);
    return is_number ? number : 0;
}

static void start_watchdog(struct notifier *notifier, struct event_base *loop)
{
    int64_t period = (int64_t)take_number("WATCHDOG_USEC") / 1000;
    uint64_t watched = take_number("WATCHDOG_PID");
    if (notifier->fd < 0 || !period || (watched && watched != (uint64_t)getpid()))
        return;
    notifier->watchdog = mem_check(event_new(loop, -1, EV_PERSIST, on_watchdog, notifier));
    timer_set(notifier->watchdog, MAX(period / PINGS_PER_PERIOD, 1));
}

struct notifier *notify_open(struct event_base *loop, struct error *err)
{
    struct notifier *notifier = NEW(struct notifier);
    struct span name = span_of(getenv("NOTIFY_SOCKET"));

    notifier->fd = -1;
    if (name.len && !find_manager(notifier, name, err)) {
        notify_close(notifier);
        return NULL;
    }
    unsetenv("NOTIFY_SOCKET");
    start_watchdog(notifier, loop);
    return notifier;
}

void notify_close(struct notifier *notifier)
{
    if (!notifier)
        return;
    timer_free(notifier->watchdog);
    file_close(&notifier->fd);
    mem_free(notifier);
}

void notify_ready(struct notifier *notifier, const char *status)
{
    AUTO_FREE char *text = mem_format("READY=1\nSTATUS=%s", status);
    if (!notifier->is_stopping)
        send_state(notifier, text);
}

void notify_reloading(struct notifier *notifier)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    AUTO_FREE char *text = mem_format("RELOADING=1\nMONOTONIC_USEC=%lld",
                                      (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    if (!notifier->is_stopping)
        send_state(notifier, text);
}

void notify_stopping(struct notifier *notifier)
{
    if (!notifier->is_stopping)
        send_state(notifier, "STOPPING=1\nSTATUS=Waiting for open requests");
    notifier->is_stopping = true;
}
