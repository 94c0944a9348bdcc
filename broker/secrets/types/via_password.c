/* The password of the company's proxy, `network.via`. It goes in Basic (RFC 7617). */
#include "broker/secrets/types/type.h"

static bool apply(const struct secret_spec *spec, const struct secret_value *value,
                  const struct auth_slot *slot, struct auth *auth)
{
    REQUIRE(!slot);
    AUTO_FREE char *user = mem_format("%s:", spec->via->user);
    AUTO_SECRET struct secret *pair = secret_concat(user, value->secret, "");
    AUTO_SECRET struct secret *encoded = secret_base64(pair);
    *auth = (struct auth){AUTH_PROXY, secret_concat("Basic ", encoded, "")};
    return true;
}

const struct credential_type credential_type_via = {.inputs = {{SOURCE_FOR_HEADER}},
                                                    .apply = apply};
