/* Prints --help from the declarations of the commands in `known`, which ends with NULL. */
#pragma once

#include <stdio.h>

#include "cli/cmdline/command.h"

void help_print_command(FILE *out, const struct command *const *known,
                        const struct command *command);
/* Lists the commands of a group such as "session", or all of them for "". */
void help_print_group(FILE *out, const struct command *const *known, const char *group);
