/* env:NAME, a variable of the environment that Postern was started with. */
#include <stdlib.h>

#include "broker/secrets/sources/source.h"

void source_env(struct sources *sources, const struct source *source, struct errand *errand)
{
    (void)sources;
    const char *value = getenv(source->where);
    if (!value) {
        error_format(&errand->err, "the variable %s is not set; export it before Postern starts",
                     source->where);
        errand_end(errand, ERRAND_REFUSED);
        return;
    }
    errand->fresh_for = errand->valid_for = ERRAND_FOREVER;
    errand_give(errand, span_of(value));
}
