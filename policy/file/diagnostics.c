#include "policy/file/diagnostics.h"

#include "common/text.h"

void diagnostics_add(struct diagnostics *diagnostics, const char *file, struct position at,
                     const struct error *cause)
{
    if (diagnostics->kept_count == DIAGNOSTICS_KEPT_MAX) {
        diagnostics->total++;
        return;
    }
    AUTO_BUF struct buf line = {0};
    text_add_escaped(&line, span_of(file));
    if (at.line)
        buf_printf(&line, ":%u:%u", at.line, at.column);
    buf_add_text(&line, ": ");
    text_add_escaped(&line, span_of(cause->text));

    struct error located;
    error_format(&located, "%s", buf_text(&line));
    /* An alias brings the same error back at each use. */
    for (size_t i = 0; i < diagnostics->kept_count; i++) {
        if (strcmp(diagnostics->kept[i].text, located.text) == 0)
            return;
    }
    *APPEND(diagnostics->kept, diagnostics->kept_count) = located;
    diagnostics->total++;
}

bool diagnostics_check(const struct diagnostics *diagnostics, struct error *err)
{
    return diagnostics->total == 0 || FAIL(err, "%s", diagnostics->kept[0].text);
}

void diagnostics_free(struct diagnostics *diagnostics)
{
    mem_free(diagnostics->kept);
    *diagnostics = (struct diagnostics){0};
}
