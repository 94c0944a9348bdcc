#include "proxy/listen/connect_request.h"

#include "proxy/listen/tls_server.h"

static void on_answer(struct pending_rpc *rpc, const struct message *answer)
{
    struct connect_request *request = CONTAINER_OF(rpc, struct connect_request, rpc);

    if (answer->type == MESSAGE_OPENED) {
        request->session = answer->opened.session;
        request->is_opaque = answer->opened.opaque;
        if (!request->leaf && !request->is_opaque)
            request->leaf = leaf_cache_add(&request->host, answer->opened.leaf, request->session);
    } else if (answer->type == MESSAGE_REFUSE) {
        failure_adopt(&request->failure, &answer->refuse);
    }
    if (!request->session || (!request->leaf && !request->is_opaque))
        failure_set(&request->failure, REFUSAL_UNAVAILABLE, "no certificate could be made");
    request->is_answered = true;
    rpc_end(rpc);
    task_wake(request->task);
}

struct connect_request *connect_request_start(const struct caller *caller, const struct host *host,
                                              uint16_t port, struct task *task)
{
    struct connect_request *request = NEW(struct connect_request);
    *request = (struct connect_request){{.on_answer = on_answer}, task, *host, port};
    request->leaf = leaf_cache_find(host);
    rpc_send(&(struct message){
        .type = MESSAGE_OPEN,
        .open = {rpc_begin(&request->rpc), *caller, span_of(host->name), port,
                 request->leaf == NULL},
    });
    return request;
}

void connect_request_free(struct connect_request *request)
{
    if (!request)
        return;
    rpc_end(&request->rpc);
    failure_free(&request->failure);
    X509_free(request->leaf);
    mem_free(request);
}
