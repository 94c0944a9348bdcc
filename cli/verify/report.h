/* What `postern verify` finds: {"backend", "result", "layers": [{"name", "result", "checks"}]}. */
#pragma once

#include <jansson.h>

#include "common/base.h"

/* A new report, from checks as sandbox/verify/verify_check.h has them. A layer with none has
 * failed. */
json_t *report_new(const char *backend, const json_t *checks);
bool report_has_passed(const json_t *report);
void report_print_table(const json_t *report);
