/* The text of /etc/hosts (hosts(5)). c-ares reads it only by its path, which the proxy may not. */
#pragma once

#include "common/address.h"

/* Takes lines from `text` up to the next that lists `name`, and gives its address. */
MUST_USE bool hosts_next(struct span *text, struct span name, struct address *address);
