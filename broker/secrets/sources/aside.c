/* Reads a file source on a thread, since a server that does not answer would stop the loop. */
#include <sys/queue.h>

#include "broker/secrets/sources/source.h"
#include "common/work.h"

struct aside {
    struct source source;
    enum source_use use;
    struct errand read;    /* the thread's, until it has ended */
    struct errand *errand; /* NULL once it has been dropped */
    struct work *work;
    LIST_ENTRY(aside) link;
};

/* A read cannot be interrupted, so one that nobody wants any more stays here until it ends. */
static LIST_HEAD(, aside) under_way;

static void read_source(void *context)
{
    struct aside *aside = context;
    sources_fetch(NULL, &aside->source, aside->use, &aside->read);
}

static void free_aside(struct aside *aside)
{
    LIST_REMOVE(aside, link);
    errand_drop(&aside->read);
    source_free(&aside->source);
    mem_free(aside);
}

static void on_read(void *context)
{
    struct aside *aside = context;
    struct errand *errand = aside->errand;
    if (errand) {
        aside->read.done = errand->done;
        aside->read.refine = NULL;
        *errand = aside->read;
        aside->read = (struct errand){0};
    }
    free_aside(aside);
    if (errand)
        errand_end(errand, errand->outcome);
}

static void cancel(struct errand *errand)
{
    ((struct aside *)errand->doing)->errand = NULL;
}

void sources_fetch_aside(struct sources *sources, const struct source *source, enum source_use use,
                         struct errand *errand)
{
    struct aside *aside = NEW(struct aside);
    source_copy(&aside->source, source);
    aside->use = use;
    aside->errand = errand;
    LIST_INSERT_HEAD(&under_way, aside, link);

    aside->work = work_start(sources->loop, read_source, on_read, aside, &errand->err);
    if (!aside->work) {
        free_aside(aside);
        errand_end(errand, ERRAND_FAILED);
        return;
    }
    errand->cancel = cancel;
    errand->doing = aside;
}
