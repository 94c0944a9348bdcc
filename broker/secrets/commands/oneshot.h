/*
 * postern-broker's second entry, beside the server's: it runs one command, such as `postern secret
 * set`, and exits. `postern` executes it in its own place, so it has the user's terminal, and no
 * other program ever holds the store's key.
 */
#pragma once

/* The program's status for a mistake of the user's, as in the policy. */
#define EXIT_USAGE 2

/* The program's main, for the JSON request in its argument. Gives the exit status. */
int oneshot_main(const char *text);
