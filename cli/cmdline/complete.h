/*
 * `postern --complete WORD... LAST` tells a shell how to finish LAST, from the commands'
 * declarations. The scripts in deploy/package/completions/ call it. Its first line is one of:
 *
 *     words        the next lines are the choices, each alone or with a tab and a description
 *     files        any path
 *     directories  a directory's path
 *     command N    after N of the words another command starts, with completions of its own
 *
 * If LAST is --flag=VALUE, the answer is about VALUE alone.
 */
#pragma once

#include <stdio.h>

#include "cli/cmdline/command.h"

/* `known` and `words` end with NULL. */
void complete_print(FILE *out, const struct command *const *known, const char *const *words);
