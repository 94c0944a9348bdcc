/*
 * For `postern check`: finds the mistakes that would stop a start, in the secrets that can be read
 * with no program and no network. It changes nothing. Each finding goes to FINDINGS_FD as E (an
 * error) or W (a warning), a text that holds no secret, and a NUL.
 */
#include <stdio.h>

#include "broker/secrets/commands/oneshot.h"
#include "broker/secrets/sources/json_source.h"
#include "broker/secrets/types/type.h"
#include "common/file.h"
#include "ipc/message.h"

#define FINDINGS_FD (CHANNEL_FD + 1)

static void add_finding(struct buf *out, const char *name, bool is_error, const struct error *cause)
{
    buf_printf(out, "%ccredential \"%s\": %s", is_error ? 'E' : 'W', name, cause->text);
    buf_add_byte(out, '\0');
}

/* A preflight would report only the first input that fails, and might create the store's key. */
static void check_secret(struct oneshot *oneshot, const struct secret_spec *spec, struct buf *out)
{
    struct secret *values[CREDENTIAL_INPUTS_MAX] = {0};
    bool has_all = true;
    struct error err;

    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct source *source = spec->inputs[i];
        const struct input_rules *rules = &spec->type->inputs[i];
        AUTO_ASYNC struct async_op fetch = {0};

        if (!source || !oneshot_is_offline(oneshot, source)) {
            has_all &= !source;
        } else if (source_fetch_now(oneshot->sources, source, rules->use, &fetch, &err)) {
            values[i] = TAKE(fetch.value);
        } else if (!input_is_acceptable(rules, source, fetch.status)) {
            add_finding(out, spec->name, fetch.is_mistyped, &err);
            has_all = false;
        }
    }
    if (has_all && spec->type->check && !spec->type->check(values, &err))
        add_finding(out, spec->name, true, &err);
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
        secret_unref(values[i]);
}

bool oneshot_check(struct oneshot *oneshot, struct error *err)
{
    AUTO_BUF struct buf out = {0};
    struct secret_spec spec;
    for (size_t cursor = 0; secret_spec_next_used(oneshot->sources->policy, &cursor, &spec);)
        check_secret(oneshot, &spec, &out);
    return file_write_fd(FINDINGS_FD, buf_span(&out), err);
}

/* For the loader. The arguments are a question about a login's file; the answer is printed. */
bool oneshot_describe_login(struct oneshot *oneshot, struct error *err)
{
    AUTO(source_free) struct source source = {SOURCE_FILE};
    AUTO_ASYNC struct async_op fetch = {0};

    source.where = span_dup(span_of(json_text(oneshot->arguments, "file")));
    source_refetch(oneshot->sources, &source, SOURCE_FOR_KEY, oneshot_begin(oneshot, &fetch));
    json_auto_t *answer = async_wait(&fetch, err)
                              ? json_source_describe(oneshot->arguments, fetch.value)
                              : json_any_text(err->text);
    return json_dumpf(answer, stdout, JSON_ENCODE_ANY) == 0 ||
           FAIL_ERRNO(err, "cannot write to standard output");
}
