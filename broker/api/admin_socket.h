/* The operator's endpoint: HTTP on admin.sock, by libmicrohttpd, driven from the broker's loop. */
#pragma once

#include "broker/api/router.h"

MUST_USE struct admin_socket *admin_socket_open(struct api *api, const char *path,
                                                struct error *err);
/* Takes NULL. */
void admin_socket_close(struct admin_socket *admin);
