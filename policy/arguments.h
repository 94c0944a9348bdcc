/*
 * The files that the arguments of a `command:` source may name. Only the program knows how it reads
 * them, so whatever looks like a path counts, inside a shell's command or an option too.
 */
#pragma once

#include "policy/source.h"

/* Adds their absolute paths, which need not exist. Other sources have none. */
void arguments_list_paths(const struct source *source, struct strlist *paths);
/* Whether a path in this argument lies in one of `roots`, or leads through a link that does. */
bool arguments_mention(const struct strlist *roots, const char *word);
