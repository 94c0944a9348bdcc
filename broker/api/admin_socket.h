/* The operator's door: HTTP on admin.sock, by libmicrohttpd, driven from the broker's loop. */
#pragma once

#include "common/error.h"

struct broker;
struct admin;

MUST_USE struct admin *admin_open(struct broker *broker, struct error *err);
/* Takes NULL. */
void admin_close(struct admin *admin);
