/*
 * Ends the process when it cannot go on. This lies below log.h, so that the modules which the log
 * is built from can use it. All other code calls log_fatal.
 */
#pragma once

/* Sets the name that starts each line on standard error, and the exit status of a fatal error. */
void fatal_init(const char *program, int status);
const char *fatal_program(void);

/* Prints `literal`, unless it is NULL, with no escaping and no use of the heap. Then exits. */
_Noreturn void fatal_exit(const char *literal);
