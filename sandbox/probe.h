/* For `postern doctor`: each probe runs in a sandbox, and tries what a control should prevent. */
#pragma once

#include "common/base.h"

/* What the sandbox must have for the probes of these names. */
#define PROBE_MEMORY (64 * MIB)
#define PROBE_PIDS 8
#define PROBE_SOCKET "/tmp/host.sock"
#define PROBE_DIRECTORY "directory" /* in a copied workspace */

/* Whether the control held. False, too, if there is no such probe. */
bool probe_run(const char *name);
/* What it means if it did not. */
const char *probe_failure_text(const char *name);
