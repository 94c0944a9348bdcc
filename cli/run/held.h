/* What `run` does about the changes to guarded files that it has held back. */
#pragma once

/* On a terminal, shows the copy's changes and asks. Otherwise logs the command that applies them.
 */
void held_offer(const char *state, const char *name);
