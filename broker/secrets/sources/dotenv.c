/* dotenv:PATH#KEY. */
#include "common/dotenv.h"

#include "broker/secrets/sources/source.h"

static bool is_not_key_char(char c)
{
    return !dotenv_is_key_char(c);
}

/* Whether a line that sets nothing was meant to set `key`, as `set KEY=VALUE` or `KEY VALUE` is. */
static bool is_attempt_at(struct span head, struct span key)
{
    for (int words = 0; words < 2 && !span_contains(head, '#'); words++) {
        span_take_while(&head, is_not_key_char);
        if (span_equal(span_take_while(&head, dotenv_is_key_char), key))
            return true;
    }
    return false;
}

static bool fetch(const struct source *source, struct errand *errand)
{
    AUTO_BUF struct buf bytes = {0};
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct span key = span_of(source->field);
    bool is_doubtful = false;
    unsigned line = 0;

    REQUIRE(source_read_file(source->where, DOTENV_SIZE_MAX, &bytes, errand));
    errand->is_mistyped = !dotenv_open(&dotenv, buf_span(&bytes), &errand->err);
    if (errand->is_mistyped)
        return FAIL_WITHIN(&errand->err, "%s", source->where);
    while (dotenv_next(&dotenv)) {
        const char *doubt = dotenv.doubt;
        /* A mistyped line must not leave an earlier value in force, but a remark may. */
        if (is_attempt_at(dotenv.head, key) && (!line || span_ends_with(dotenv.head, SPAN("="))))
            doubt = doubt ?: "this line is not KEY=VALUE; write it so";
        else if (!span_equal(dotenv.key, key))
            continue;
        buf_clear(&errand->bytes);
        buf_add(&errand->bytes, buf_span(&dotenv.value));
        is_doubtful = doubt != NULL;
        error_format(&errand->err, "%s", doubt ?: "");
        line = dotenv.line;
    }
    if (!line)
        return FAIL(&errand->err, "%s does not set %s; add a line like %s=VALUE", source->where,
                    source->field, source->field);

    mem_free(errand->refining);
    errand->refining = mem_format("%s:%u: %s", source->where, line, source->field);
    errand->is_mistyped = is_doubtful;
    return !is_doubtful || FAIL_WITHIN(&errand->err, "%s", errand->refining);
}

void source_dotenv(struct sources *sources, const struct source *source, struct errand *errand)
{
    (void)sources;
    errand_end(errand, fetch(source, errand) ? ERRAND_OK : ERRAND_FAILED);
}
