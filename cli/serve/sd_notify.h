/* Reports the state of `serve` to a service manager by sd_notify(3), and feeds its watchdog. */
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct service_manager;

/*
 * Takes the manager's variables out of the environment, so that no child speaks for us. With no
 * manager, the other functions do nothing. NULL on failure.
 */
MUST_USE struct service_manager *notify_open(struct event_base *loop, struct error *err);
/* Takes NULL. */
void notify_close(struct service_manager *manager);

/* `status` is one line, for `systemctl status`. */
void notify_ready(struct service_manager *manager, const char *status);
void notify_reloading(struct service_manager *manager);
/* After this, only the watchdog's messages are sent. */
void notify_stopping(struct service_manager *manager);
