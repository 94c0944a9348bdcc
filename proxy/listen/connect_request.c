#include "proxy/listen/connect_request.h"

#include "proxy/listen/leaf_cache.h"

static void on_answer(struct pending_rpc *question, const struct message *answer)
{
    struct opening *opening = CONTAINER_OF(question, struct opening, question);

    if (answer->type == MESSAGE_OPENED) {
        opening->session = answer->opened.session;
        opening->is_opaque = answer->opened.opaque;
        if (!opening->leaf && !opening->is_opaque)
            opening->leaf = leaves_add(&opening->host, answer->opened.leaf, opening->session);
    } else if (answer->type == MESSAGE_REFUSE) {
        failure_adopt(&opening->failure, &answer->refuse);
    }
    if (!opening->session || (!opening->leaf && !opening->is_opaque))
        failure_set(&opening->failure, REFUSAL_UNAVAILABLE, "no certificate could be made");
    opening->is_answered = true;
    rpc_end(question);
    task_wake(opening->task);
}

struct opening *opening_start(const struct caller *caller, const struct host *host, uint16_t port,
                              struct task *task)
{
    struct opening *opening = NEW(struct opening);
    *opening = (struct opening){{.on_answer = on_answer}, task, *host, port};
    opening->leaf = leaves_find(host);
    rpc_send(&(struct message){
        .type = MESSAGE_OPEN,
        .open = {rpc_begin(&opening->question), *caller, span_of(host->name), port,
                 opening->leaf == NULL},
    });
    return opening;
}

void opening_free(struct opening *opening)
{
    if (!opening)
        return;
    rpc_end(&opening->question);
    failure_free(&opening->failure);
    X509_free(opening->leaf);
    mem_free(opening);
}
