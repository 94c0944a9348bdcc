#include "broker/secrets/types/table.h"

#include "broker/secrets/types/aws.h"

const struct kind_driver *kind_of(const struct credential *credential)
{
    static const struct kind_driver *const kinds[CREDENTIAL_KIND_COUNT] = {
        [CREDENTIAL_STATIC] = &kind_plain,  [CREDENTIAL_OAUTH2] = &kind_oauth2,
        [CREDENTIAL_AWS] = &kind_aws,       [CREDENTIAL_GITHUB_APP] = &kind_github_app,
        [CREDENTIAL_GOOGLE] = &kind_google,
    };
    return kinds[credential->type_config.kind];
}
