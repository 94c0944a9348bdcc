#include "policy/rules/glob.h"

/* admin.* passes, since names may hold dots. is_optional_dot deals with it. */
static bool looks_like_regex(struct span typed, enum rule_use use)
{
    for (size_t i = 0; i + 1 < typed.len; i++) {
        if (typed.ptr[i] != '.' || (typed.ptr[i + 1] != '*' && typed.ptr[i + 1] != '+'))
            continue;
        if (i == 0 || typed.ptr[i + 1] == '+' || strchr("_-/", typed.ptr[i - 1]))
            return true;
    }
    return use == RULE_RESTRICTS && (span_ends_with(typed, SPAN("$")) || typed.ptr[0] == '(');
}

bool glob_add(struct strlist *globs, struct span typed, enum rule_use use, struct error *err)
{
    if (typed.len == 0 || typed.len > GLOB_LENGTH_MAX)
        return FAIL(err, "a pattern has 1 to %d characters; write \"*\" for any name",
                    GLOB_LENGTH_MAX);
    for (size_t i = 0; i < typed.len; i++) {
        if (ascii_is_control(typed.ptr[i]) || strchr("[]{}|^\\", typed.ptr[i]))
            return FAIL(err, "a pattern's only wildcards are * and ?, and it holds no control "
                             "character or any of []{}|^\\; list each choice by itself");
    }
    if (looks_like_regex(typed, use))
        return FAIL(err,
                    "\"%.*s\" is not read as a regular expression; write * for any text, and ? "
                    "for any one character, such as a dot before a *",
                    SPAN_ARGS(span_head(typed, 128)));
    strlist_add_once(globs, typed);
    return true;
}

static bool is_same(char wanted, char found, enum strictness strictness)
{
    return wanted == found || wanted == '?' ||
           (strictness == MATCH_LOOSE && ascii_lower(wanted) == ascii_lower(found));
}

/* delete.* may be a glob or a regular expression, and a loose match holds under either. */
static bool is_optional_dot(const char *glob, enum strictness strictness)
{
    return strictness == MATCH_LOOSE && glob[0] == '.' && glob[1] == '*';
}

/* After a mismatch only the last star takes more: it can take any text that an earlier one could.
 */
static bool matches(const char *glob, struct span name, enum strictness strictness)
{
    const char *after_star = NULL;
    size_t retry = 0;
    for (size_t at = 0; at < name.len;) {
        if (is_optional_dot(glob, strictness)) {
            glob++;
        } else if (*glob == '*') {
            after_star = ++glob;
            retry = at;
        } else if (*glob && is_same(*glob, name.ptr[at], strictness)) {
            glob++;
            at++;
        } else if (after_star) {
            glob = after_star;
            at = ++retry;
        } else {
            return false;
        }
    }
    glob += is_optional_dot(glob, strictness);
    return glob[strspn(glob, "*")] == '\0';
}

const char *glob_find(const struct strlist *globs, struct span name, enum strictness strictness)
{
    for (size_t i = 0; i < globs->count; i++) {
        if (matches(globs->items[i], name, strictness))
            return globs->items[i];
    }
    return NULL;
}

void glob_format(struct buf *out, const struct strlist *globs)
{
    if (globs->count == 0)
        buf_add_text(out, "nothing");
    for (size_t i = 0; i < globs->count; i++)
        buf_printf(out, "%s%s", i ? ", " : "", globs->items[i]);
}
