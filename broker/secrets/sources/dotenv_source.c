#include "broker/secrets/sources/dotenv_source.h"

static bool is_not_key_char(char c)
{
    return !ascii_is_name_char(c);
}

/* Whether a line that sets nothing was meant to set `key`, as `set KEY=VALUE` or `KEY VALUE` is. */
static bool is_attempt_at(struct span head, struct span key)
{
    for (int words = 0; words < 2 && !span_contains(head, '#'); words++) {
        span_take_while(&head, is_not_key_char);
        if (span_equal(span_take_while(&head, ascii_is_name_char), key))
            return true;
    }
    return false;
}

struct secret *dotenv_source_find(const struct source *source, const struct secret *file,
                                  unsigned *line, bool *is_mistyped, struct error *err)
{
    AUTO_DOTENV struct dotenv dotenv = {0};
    AUTO_SECRET struct secret *value = NULL;
    struct span key = span_of(source->field);

    *line = 0;
    *is_mistyped = !dotenv_open(&dotenv, secret_reveal(file), err);
    if (*is_mistyped) {
        error_format_prefix(err, "%s", source->where);
        return NULL;
    }
    while (dotenv_next(&dotenv)) {
        const char *mistake = dotenv.problem;
        /* A mistyped line must not leave an earlier value in force, but a comment may. */
        if (is_attempt_at(dotenv.head, key) && (!*line || span_ends_with(dotenv.head, SPAN("="))))
            mistake = mistake ?: "this line is not KEY=VALUE; write it so";
        else if (!span_equal(dotenv.key, key))
            continue;
        secret_unref(value);
        value = secret_new_unlocked(buf_span(&dotenv.value));
        *line = dotenv.line;
        *is_mistyped = mistake != NULL;
        if (mistake)
            error_format(err, "%s:%u: %s: %s", source->where, *line, source->field, mistake);
    }
    if (!*line)
        error_format(err, "%s does not set %s; add a line like %s=VALUE", source->where,
                     source->field, source->field);
    return *is_mistyped ? NULL : TAKE(value);
}
