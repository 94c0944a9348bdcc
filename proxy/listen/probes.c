#include "proxy/listen/probes.h"

#include "common/clock.h"
#include "proxy/codec/protocol.h"

/* More than a listener accepts in one turn, so a flood cannot evict a request that has arrived. */
#define PROBES_MAX 64
#define PROBE_TIMEOUT (5 * CLOCK_SECOND)
#define HEARTBEAT_TIMEOUT (3 * CLOCK_SECOND)

#define TYPE_METRICS "text/plain; version=0.0.4; charset=utf-8"
#define TYPE_TEXT "text/plain; charset=utf-8"

struct probe_conn {
    struct task task;
    struct transport *transport;
    struct codec *codec;
    TAILQ_ENTRY(probe_conn) in_all;
};

struct probe_answer {
    unsigned status;
    struct span body;
    const char *type;
};

static TAILQ_HEAD(, probe_conn) probes = TAILQ_HEAD_INITIALIZER(probes); /* oldest first */
static size_t probe_count;

static struct {
    struct buf unhealthy, unready, metrics;
    struct buf ok; /* with the warning, if there is one */
    int64_t received_at;
} latest;

static void set_line(struct buf *kept, struct span text)
{
    buf_clear(kept);
    buf_add(kept, text);
    if (text.len && !span_ends_with(text, SPAN("\n")))
        buf_add_byte(kept, '\n');
}

void probes_set_status(const struct message_heartbeat *heartbeat)
{
    set_line(&latest.unhealthy, heartbeat->unhealthy);
    set_line(&latest.unready, heartbeat->unready);
    set_line(&latest.metrics, heartbeat->metrics);
    set_line(&latest.ok, SPAN("ok"));
    if (heartbeat->warning.len)
        buf_printf(&latest.ok, "%.*s\n", SPAN_ARGS(heartbeat->warning));
    latest.received_at = clock_steady();
}

static struct probe_answer choose_answer(const struct part *first)
{
    if (first->kind != PART_HEAD)
        return (struct probe_answer){400, SPAN("the request is malformed\n")};
    struct span target = first->head->target;
    struct span path = span_take_until(&target, '?');
    const struct buf *fault = span_equal(path, SPAN("/healthz"))  ? &latest.unhealthy
                              : span_equal(path, SPAN("/readyz")) ? &latest.unready
                                                                  : NULL;

    if (!fault && !span_equal(path, SPAN("/metrics")))
        return (struct probe_answer){404, SPAN("this port has /healthz, /readyz and /metrics\n")};
    if (!head_is_method(first->head, "GET") && !head_is_method(first->head, "HEAD"))
        return (struct probe_answer){405, SPAN("use GET\n")};
    if (clock_steady() - latest.received_at > HEARTBEAT_TIMEOUT)
        return (struct probe_answer){503, SPAN("the broker does not answer\n")};
    if (!fault)
        return (struct probe_answer){200, buf_span(&latest.metrics), TYPE_METRICS};
    if (buf_len(fault))
        return (struct probe_answer){503, buf_span(fault)};
    return (struct probe_answer){200, buf_span(&latest.ok)};
}

static void send_answer(struct stream *stream, struct probe_answer answer)
{
    AUTO(head_free_at) struct head *head = head_new_response(answer.status);
    head->closes_connection = true;
    head_add(head, SPAN("Content-Type"), span_of(answer.type ?: TYPE_TEXT));
    if (answer.status == 405)
        head_add(head, SPAN("Allow"), SPAN("GET, HEAD"));
    stream_respond(stream, head, answer.body);
    stream_close(stream);
}

static void free_probe(struct probe_conn *probe)
{
    TAILQ_REMOVE(&probes, probe, in_all);
    probe_count--;
    probe->codec->ops->free(probe->codec);
    transport_free(probe->transport);
    task_end(&probe->task);
    mem_free(probe);
}

static void run(struct task *task)
{
    struct probe_conn *probe = CONTAINER_OF(task, struct probe_conn, task);
    struct codec *codec = probe->codec;
    struct part first;

    struct stream *stream = codec->ops->accept(codec, &first);
    if (stream) {
        send_answer(stream, choose_answer(&first));
        head_free(first.head);
    }
    if (task_is_late(task) || (codec->state != CODEC_OPEN && transport_shut(probe->transport)))
        free_probe(probe);
}

void probes_serve(int fd)
{
    /* No task is running now, and nothing else points to a probe. */
    if (probe_count == PROBES_MAX)
        free_probe(TAILQ_FIRST(&probes));

    struct probe_conn *probe = NEW(struct probe_conn);
    task_init(&probe->task, run);
    probe->transport = transport_new(fd, &probe->task);
    probe->codec = codec_new(PROTOCOL_HTTP1, probe->transport, CODEC_SERVER);
    TAILQ_INSERT_TAIL(&probes, probe, in_all);
    probe_count++;
    task_set_deadline(&probe->task, PROBE_TIMEOUT);
    task_wake(&probe->task);
}
