/* A credential with `from`. */
#include "broker/secrets/types/type.h"

static void renew(struct renewal *renewal)
{
    renewal_succeed(renewal, span_of(renewal->inputs[0]), ERRAND_FOREVER);
}

const struct kind_driver kind_plain = {.inputs = {{SOURCE_FOR_HEADER}}, .renew = renew};
