#include "common/httpd.h"

#include <string.h>

#include "common/timer.h"

#define WAIT_MAX (60 * CLOCK_SECOND)

struct httpd {
    struct MHD_Daemon *daemon;
    struct event *ready, *timer;
};

/* No route needs an escape, and a decoded %2F or %00 would turn one call into another. */
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text)
{
    (void)context, (void)connection;
    return strlen(text);
}

static unsigned count_connections(struct httpd *httpd)
{
    return MHD_get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections;
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct httpd *httpd = context;
    unsigned before = count_connections(httpd);
    MHD_UNSIGNED_LONG_LONG wait;

    MHD_run(httpd->daemon);
    /* A full server stops listening, and starts again only in the turn after it has made room. */
    if (count_connections(httpd) < before)
        httpd_wake(httpd);
    else if (MHD_get_timeout(httpd->daemon, &wait) == MHD_YES)
        timer_set(httpd->timer, (int64_t)MIN(wait, WAIT_MAX));
}

struct httpd *httpd_start(struct event_base *loop, const struct httpd_terms *terms)
{
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, terms->on_request, terms->context,
        MHD_OPTION_LISTEN_SOCKET, terms->fd, MHD_OPTION_NOTIFY_COMPLETED, terms->on_done,
        terms->context, MHD_OPTION_CONNECTION_LIMIT, terms->connections,
        MHD_OPTION_CONNECTION_TIMEOUT, terms->idle_seconds, MHD_OPTION_UNESCAPE_CALLBACK,
        keep_escapes, NULL, MHD_OPTION_END);
    if (!daemon)
        return NULL;

    struct httpd *httpd = NEW(struct httpd);
    int epoll = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    httpd->daemon = daemon;
    httpd->timer = mem_check(evtimer_new(loop, on_ready, httpd));
    httpd->ready = mem_check(event_new(loop, epoll, EV_READ | EV_PERSIST, on_ready, httpd));
    if (event_add(httpd->ready, NULL) < 0)
        log_fatal("cannot watch an HTTP server");
    httpd_wake(httpd);
    return httpd;
}

void httpd_stop(struct httpd *httpd)
{
    if (!httpd)
        return;
    event_free(httpd->ready);
    event_free(httpd->timer);
    MHD_stop_daemon(httpd->daemon);
    mem_free(httpd);
}

void httpd_wake(struct httpd *httpd)
{
    timer_set(httpd->timer, 0);
}
