/* Reads a command line against the commands' declarations. */
#pragma once

#include "cli/cmdline/command.h"

/* Lists of commands end with NULL. This is every command, in the order that --help shows them. */
extern const struct command *const commands[];

/* The flags of a command, its own first, and then NULL. */
const struct flag *options_flag_at(const struct command *command, size_t index);

/* Whether the word that follows a flag which takes a value is that value. */
bool options_is_value(const struct flag *flag, const char *next);

/* Whether the command's name is `group` and further words. All are in the group "". */
bool options_in_group(const struct command *command, const char *group);

/*
 * Fills zeroed `arguments` from `words`, which follow the program's name and end with NULL. If they
 * name only a group, such as "session", or nothing at all, `command` is NULL and the group is the
 * operand. After a failure `command` is set if it is known.
 */
MUST_USE bool options_parse(struct arguments *arguments, const struct command *const *known,
                            const char *const *words, struct error *err);
void options_free(struct arguments *arguments);
