/*
 * Finds and runs one of the user's programs. It runs on the host, so nothing that an agent can
 * write has a say: it starts in the root directory, with no shell, and neither it nor its PATH lies
 * in the working directory or in one that is writable, or was so in any run. It gets no variable
 * that leads into a writable one.
 */
#pragma once

#include <sys/types.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/strlist.h"

#define PROGRAM_ANSWER_MAX (64 * KIB)

/* Adds `writable`, as spelt and as real paths, and all that runs have let an agent write. */
void program_list_writable(struct strlist *unsafe, const struct strlist *writable);
/* The same, and the working directory unless it holds the home directory. */
void program_list_unsafe(struct strlist *unsafe, const struct strlist *writable);
/* Fails if a program's file or directory of settings meets `roots`, from program_list_writable. */
MUST_USE bool program_check_setting(const struct strlist *roots, const char *path,
                                    struct error *err);
/* For mem_free: the end of an error, which names the variables that programs do not get; or "". */
char *program_describe_withheld(const struct strlist *writable);
/* For mem_free. A program that the user names by its path may lie in the working directory. */
MUST_USE char *program_find(const char *name, const struct strlist *writable, struct error *err);
/*
 * Starts `command`, whose first word is a path that has been found, in a session of its own. Of
 * our descriptors it has only `output`, as its standard output. The process id, or -1.
 */
MUST_USE pid_t program_start(const struct strlist *command, const struct strlist *writable,
                             int output, struct error *err);
/* The same with `variables` in place of our environment, and `input` as its standard input. */
MUST_USE pid_t program_start_with(const struct strlist *command, const struct strlist *writable,
                                  char *const *variables, int input, int output, struct error *err);

/* Whether it succeeds by `deadline`, on the steady clock. After that it is killed. */
bool program_wait(pid_t pid, int64_t deadline);

/*
 * Adds the program's output to `answer`. Its input is the paths that an agent can or could write,
 * each ended by a NUL. It blocks, for at most `limit` milliseconds.
 */
MUST_USE bool program_ask(const struct strlist *command, const struct strlist *writable,
                          char *const *variables, int64_t limit, struct buf *answer,
                          struct error *err);
