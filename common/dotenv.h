/* .env files, read as the dotenv libraries of Node.js and Python agree to read them. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define DOTENV_SIZE_MAX (4 * MIB)

struct dotenv {
    struct buf text; /* decoded, with plain line ends */
    struct span rest;

    /* The line that dotenv_next has just read. */
    unsigned line;
    struct span spelling; /* all of it as it is written, with its line end */
    struct span key;      /* empty if the line sets nothing and is no comment */
    struct span head;     /* if it has no key: the line, up to and with its first = */
    struct buf value;
    bool is_exported, is_quoted;
    bool is_literal;     /* the value is in single quotes or backticks */
    const char *problem; /* NULL, or why the line must not be used, and the fix */

    unsigned lines_read;
    struct error problem_text;
};

/* Fills a zeroed struct. */
MUST_USE bool dotenv_open(struct dotenv *dotenv, struct span bytes, struct error *err);
/* False at the end. Of two lines with one key, the later holds. */
bool dotenv_next(struct dotenv *dotenv);
void dotenv_free(struct dotenv *dotenv);
#define AUTO_DOTENV AUTO(dotenv_free)
