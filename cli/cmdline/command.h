/*
 * How a command is declared. Its file defines a `struct command`, and a row in commands.c lists it.
 * Parsing, usage errors, --help, postern(1) and completion all come from that declaration:
 *
 *     const struct command command_audit = {
 *         .name = "audit",
 *         .summary = "Print the audit log",
 *         .flags = (const struct flag[]){{"follow", NULL, "Wait for new records"}, {0}},
 *         .takes_json = true,
 *         .run = run,
 *     };
 *
 * Every command also takes --config, --state and --help. Flags may stand anywhere before a "--".
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

enum status {
    STATUS_GOOD = 0,
    STATUS_FAILED = 1, /* a "no", or a failure */
    STATUS_USAGE = 2,  /* bad usage or a bad policy */
};

/* As FAIL, for a function that returns a status. */
#define FAIL_STATUS(status, ...) (error_format(__VA_ARGS__), (status))

struct flag {
    const char *name; /* without the dashes */
    /* The name of its value in --help, or NULL if it takes none. "[ADDR:PORT]" may be left out. */
    const char *value;
    const char *help;
    bool repeats;
    const char *choices; /* the values that a shell offers, separated by spaces; may be NULL */
};

struct given_flag {
    const struct flag *flag;
    const char *value; /* "" for a flag that takes none */
};

/* A parsed command line. The strings belong to argv. */
struct arguments {
    const struct command *command;
    const char **operands;
    size_t operand_count;
    struct given_flag *flags;
    size_t flag_count;
};

struct command {
    const char *name; /* one or more words, such as "session new" */
    /* Such as "NAME [PATH]...", which also says how many it takes; may be NULL. */
    const char *operands;
    const char *summary;      /* one line, with no full stop */
    const char *details;      /* lines for --help, with no last newline; may be NULL */
    const struct flag *flags; /* its own, ended by {0}; may be NULL */
    bool takes_json, takes_instance;
    bool takes_extra_operands; /* more than `operands` names, so that `run` can refuse them */
    /* Its operands are another command, with its own flags and statuses. A failure here is 125. */
    bool wraps;
    /* After a failure main prints `err`, which starts empty, if it has text. main checks stdout. */
    enum status (*run)(const struct arguments *arguments, struct error *err);
};

/* The value of the flag `name`, such as "config", or NULL if it was not given. */
const char *arguments_value(const struct arguments *arguments, const char *name);
/* The same for each use of a flag that repeats, counting from 0. */
const char *arguments_value_at(const struct arguments *arguments, const char *name, size_t index);
bool arguments_has(const struct arguments *arguments, const char *name);

/* postern-enter is a program with only this command. */
extern const struct command command_enter;
