/* Checks a request that an agent has signed for AWS, with a token as its key id. */
#include "broker/authz/judge.h"
#include "broker/secrets/types/aws.h"

static bool check(const struct access_request *request, const struct credential *credential,
                  const struct auth_slot *slot, struct decision *decision)
{
    struct error err;
    if (slot->shape != SLOT_SIGNED) {
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                        "this form of AWS request cannot be signed again; presigned URLs and "
                        "signatures of version 2 or 4A are such forms");
        return decision_hint(decision, "sign with Signature Version 4 in the Authorization header");
    }
    /* The date is judged as of the request's arrival, however long it has waited since. */
    if (!aws_check_scope(slot->companion, clock_wall() - (clock_steady() - request->time), &err))
        return decision_refuse(decision, REFUSAL_BAD_REQUEST, "%s", err.text);

    const char *denied = aws_denied_service(&credential->type_config, slot->companion);
    if (denied) /* P2 */
        return decision_refuse(decision, REFUSAL_DENIED,
                               "the deny_services of credential %s include %s", credential->name,
                               denied);
    for (size_t i = 0; i < request->use_count; i++) {
        if (request->uses[i].slot.shape == SLOT_SIGNED)
            return decision_refuse(decision, REFUSAL_BAD_REQUEST, "the request has two signatures");
    }
    return true;
}

static void describe(struct buf *out, const struct credential *credential)
{
    const struct strlist *denied = &credential->type_config.scopes;
    for (size_t i = 0; i < denied->count; i++)
        buf_printf(out, "deny %s\n", denied->items[i]);
}

const struct signer signer_aws = {aws_is_place, check, describe};
