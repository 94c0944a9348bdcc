#include "broker/secrets/types/type.h"

#include "broker/secrets/sources/normalize.h"

bool input_is_acceptable(const struct input_rules *rules, const struct source *source,
                         enum async_status status)
{
    return status == ASYNC_OK ||
           (status == ASYNC_ABSENT && rules->is_stored && source->kind == SOURCE_STORE);
}

/* The provider is not trusted: its token must suit a header, and be long enough to scrub (P1). */
void refresh_succeed(struct refresh *refresh, const struct secret *token, int64_t lifetime)
{
    struct async_op *op = &refresh->op;
    AUTO_BUF struct buf text = {0};

    if (normalize_text(&text, secret_reveal(token), SOURCE_FOR_HEADER, &op->err))
        op->value = secret_new(buf_span(&text), &op->err);
    op->lifetime.valid = lifetime;
    refresh->retry_after = 0;
    refresh->must_finish = false;
    async_finish(op, op->value ? ASYNC_OK : ASYNC_FAILED);
}

void refresh_fail(struct refresh *refresh, const struct error *err, int64_t retry_after)
{
    refresh->op.err = *err;
    refresh->retry_after = retry_after;
    refresh->must_finish = false;
    async_finish(&refresh->op, ASYNC_FAILED);
}

static struct secret *format_added_header(const struct added_header *add,
                                          const struct secret *secret)
{
    AUTO_BUF struct buf value = {0};
    buf_add_text(&value, add->before);
    buf_add(&value, secret_reveal(secret));
    buf_add_text(&value, add->after);
    return secret_new_unlocked(buf_span(&value));
}

bool apply_as_token(const struct secret_spec *spec, const struct secret_value *value,
                    const struct auth_slot *slot, struct auth *auth)
{
    const struct added_header *add = &spec->credential->add;

    /* P2: the secret goes only where the token stood, or in the credential's own header. */
    if (slot && (slot->shape == SLOT_TOKEN || slot->shape == SLOT_BASIC))
        *auth = (struct auth){AUTH_SWAP, secret_ref(value->secret), .place = slot->kind,
                              .name = slot->name, .token = slot->token};
    else if (!slot && add->name)
        *auth = (struct auth){AUTH_HEADER, format_added_header(add, value->secret),
                              .name = span_of(add->name)};
    else
        return false;
    auth->scrub_id = value->scrub_id;
    return true;
}
