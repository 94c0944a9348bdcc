/* A libmicrohttpd server that the broker's loop drives. It leaves escapes in paths as they are. */
#pragma once

#include <event2/event.h>
#include <microhttpd.h>

#include "common/base.h"

struct httpd_terms {
    int fd; /* listens; a server that has started closes it */
    unsigned connections, idle_seconds;
    MHD_AccessHandlerCallback on_request;
    MHD_RequestCompletedCallback on_done;
    void *context;
};

struct httpd;

/* NULL if libmicrohttpd refuses. */
MUST_USE struct httpd *httpd_start(struct event_base *loop, const struct httpd_terms *terms);
/* Takes NULL. No connection may be suspended. */
void httpd_stop(struct httpd *httpd);

/* Has the server take a turn soon, as it must after MHD_resume_connection. */
void httpd_wake(struct httpd *httpd);
