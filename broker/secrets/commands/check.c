#include "broker/secrets/commands/check.h"

#include "broker/secrets/feed.h"
#include "broker/secrets/preflight.h"
#include "common/file.h"
#include "policy/file/load.h"
#include "policy/policy_sources.h"

static void add_finding(struct buf *out, const struct credential *credential, bool is_error,
                        const struct error *cause)
{
    buf_printf(out, "%ccredential \"%s\": %s", is_error ? 'E' : 'W', credential->name, cause->text);
    buf_add_byte(out, '\0');
}

/* Not trial_run, which stops at the first input that fails, and may make the store's key. */
static void check_credential(struct once *once, const struct credential *credential,
                             struct buf *out)
{
    const struct kind_driver *kind = kind_of(credential);
    AUTO(trial_drop) struct trial trial = {0};
    const char *inputs[KIND_INPUTS_MAX] = {0};
    bool has_all = true;
    struct error err;

    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        const struct source *source = credential_source(credential, i);
        struct errand *errand = &trial.items[i];
        if (!source || !once_is_local(once, source)) {
            has_all &= !source;
            continue;
        }
        sources_fetch(once->sources, source, kind->inputs[i].use, errand);
        if (once_wait(once, errand, &err)) {
            inputs[i] = buf_text(&errand->bytes);
        } else if (!feed_accepts(&kind->inputs[i], source, errand)) {
            add_finding(out, credential, errand->is_mistyped, &err);
            has_all = false;
        }
    }
    if (has_all && kind->check && !kind->check(credential, inputs, &err))
        add_finding(out, credential, true, &err);
}

bool once_check(struct once *once, bool *is_misuse, struct error *err)
{
    (void)is_misuse;
    const struct policy *policy = once->sources->policy;
    AUTO_BUF struct buf out = {0};
    for (size_t i = 0; i < policy->credential_count; i++) {
        if (trial_wants(policy, policy->credentials[i]))
            check_credential(once, policy->credentials[i], &out);
    }
    return file_write_fd(FINDINGS_FD, buf_span(&out), err);
}
