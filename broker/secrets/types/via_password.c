/* The password of the company's proxy, `network.via`. It goes in Basic (RFC 7617). */
#include "broker/secrets/types/type.h"
#include "common/encode.h"

static bool apply(const struct secret_spec *spec, const struct secret_value *value,
                  const struct auth_slot *slot, struct auth *auth)
{
    AUTO_BUF struct buf pair = {0};
    AUTO_BUF struct buf header = {0};

    REQUIRE(!slot);
    buf_printf(&pair, "%s:", spec->via->user);
    buf_add(&pair, secret_reveal(value->secret));
    buf_add_text(&header, "Basic ");
    base64_encode(&header, buf_span(&pair));
    *auth = (struct auth){AUTH_PROXY, secret_new_unlocked(buf_span(&header))};
    return true;
}

const struct credential_type credential_type_via = {.inputs = {{SOURCE_FOR_HEADER}},
                                                    .apply = apply};
