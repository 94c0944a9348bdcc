/*
 * The console (docs/audit-and-monitoring.md). Its web server is a child of the supervisor, so
 * a fault in HTTP or TLS parsing reaches neither the broker's secrets nor the supervisor.
 *
 * The two exchange one JSON packet each way, at the server's start:
 *
 *     {"state", "instance"?, "environment", "address", "cert"?, "key"?, "token"?}   to the server
 *     {"address", "url", "token"} or {"error"}                                      from the server
 *
 * The server tells its pages and exits when the supervisor shuts down its end of the channel.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "cli/supervisor/instance.h"

/* `postern` is the web server if this is its first argument. */
#define CONSOLE_ARGUMENT "--console-server"
#define CONSOLE_PACKET_MAX (64 * KIB)
#define CONSOLE_END_TIMEOUT_MS 1000

struct console;

/*
 * Returns once the server listens, or NULL. `settings` has "address", and for TLS the paths "cert"
 * and "key". A server that dies is replaced by one with the same address and token.
 */
MUST_USE struct console *console_start(struct event_base *loop, const struct instance *instance,
                                       const json_t *settings, struct error *err);
/* Takes NULL. */
void console_stop(struct console *console);

/* The link that logs in, or NULL for NULL. It holds the token, so it must never be logged. */
const char *console_link(const struct console *console);

/* The server's main function, in server.c. */
_Noreturn void console_serve(void);
