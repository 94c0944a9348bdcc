#include "cli/serve/sd_notify.h"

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

struct service_manager {
    int fd; /* -1 with no manager */
    struct sockaddr_un address;
    socklen_t address_size;
    struct event *watchdog;
    bool is_stopping, has_warned;
};

static void send_state(struct service_manager *manager, const char *text)
{
    if (manager->fd < 0 || sendto(manager->fd, text, strlen(text), MSG_NOSIGNAL,
                                  (struct sockaddr *)&manager->address, manager->address_size) >= 0)
        return;
    if (!manager->has_warned)
        log_line("cannot reach the service manager at NOTIFY_SOCKET: %s", strerror(errno));
    manager->has_warned = true;
}

static void on_watchdog(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    send_state(context, "WATCHDOG=1");
}

static bool find_manager(struct service_manager *manager, struct span name, struct error *err)
{
    const struct timeval timeout = {SEND_TIMEOUT_SECONDS};
    bool is_abstract = span_starts_with(name, SPAN("@"));

    if ((!is_abstract && !span_starts_with(name, SPAN("/"))) ||
        name.len >= sizeof manager->address.sun_path)
        return FAIL(err, "NOTIFY_SOCKET does not name a Unix socket; unset it");
    manager->address.sun_family = AF_UNIX;
    memcpy(manager->address.sun_path + is_abstract, name.ptr + is_abstract, name.len - is_abstract);
    manager->address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.len);

    manager->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (manager->fd >= 0 &&
            setsockopt(manager->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0) ||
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

static void start_watchdog(struct service_manager *manager, struct event_base *loop)
{
    int64_t period = (int64_t)take_number("WATCHDOG_USEC") / 1000;
    uint64_t watched = take_number("WATCHDOG_PID");
    if (manager->fd < 0 || !period || (watched && watched != (uint64_t)getpid()))
        return;
    manager->watchdog = mem_check(event_new(loop, -1, EV_PERSIST, on_watchdog, manager));
    timer_set(manager->watchdog, MAX(period / PINGS_PER_PERIOD, 1));
}

struct service_manager *notify_open(struct event_base *loop, struct error *err)
{
    struct service_manager *manager = NEW(struct service_manager);
    struct span name = span_of(getenv("NOTIFY_SOCKET"));

    manager->fd = -1;
    if (name.len && !find_manager(manager, name, err)) {
        notify_close(manager);
        return NULL;
    }
    unsetenv("NOTIFY_SOCKET");
    start_watchdog(manager, loop);
    return manager;
}

void notify_close(struct service_manager *manager)
{
    if (!manager)
        return;
    timer_free(manager->watchdog);
    file_close(&manager->fd);
    mem_free(manager);
}

void notify_ready(struct service_manager *manager, const char *status)
{
    AUTO_FREE char *text = mem_format("READY=1\nSTATUS=%s", status);
    if (!manager->is_stopping)
        send_state(manager, text);
}

void notify_reloading(struct service_manager *manager)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    AUTO_FREE char *text = mem_format("RELOADING=1\nMONOTONIC_USEC=%lld",
                                      (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    if (!manager->is_stopping)
        send_state(manager, text);
}

void notify_stopping(struct service_manager *manager)
{
    if (!manager->is_stopping)
        send_state(manager, "STOPPING=1\nSTATUS=Waiting for open requests");
    manager->is_stopping = true;
}
