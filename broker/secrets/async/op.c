#include "broker/secrets/async/op.h"

void errand_end(struct errand *errand, enum errand_outcome outcome)
{
    if (outcome == ERRAND_OK && errand->refine && !errand->refine(errand))
        outcome = ERRAND_FAILED;
    errand->outcome = outcome;
    errand->cancel = NULL;
    errand->doing = NULL;
    if (errand->done)
        errand->done(errand);
}

void errand_give(struct errand *errand, struct span bytes)
{
    buf_add(&errand->bytes, bytes);
    errand_end(errand, ERRAND_OK);
}

void errand_drop(struct errand *errand)
{
    if (errand->cancel)
        errand->cancel(errand);
    buf_free(&errand->bytes);
    mem_free(errand->refining);
    *errand = (struct errand){.done = errand->done};
}
