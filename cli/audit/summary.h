/* The summary of refused and failed requests at the end of `postern run`. */
#pragma once

/*
 * Prints a few lines on standard error, with the flags that would allow the requests; or nothing,
 * if none was refused. The instance has stopped.
 */
void audit_summary_print(const char *state, const char *instance);
