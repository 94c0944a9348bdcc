/*
 * Lines for the operator, on standard error. Tokens are masked, and bytes that a terminal would
 * obey are escaped, so agents' text may be logged. Secrets may not.
 */
#pragma once

#include "common/base.h"
#include "common/fatal.h" /* fatal_init names the program, and sets the status of log_fatal */

void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void log_fatal(const char *format, ...) PRINTF_LIKE(1, 2);
