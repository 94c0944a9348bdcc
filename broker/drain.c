#include "broker/drain.h"

#include "broker/authz/lease.h"
#include "broker/broker.h"
#include "common/file.h"
#include "common/quantity.h"
#include "common/timer.h"

#define CUT_TIMEOUT CLOCK_SECOND

static void on_late(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct broker *broker = context;
    if (broker->drain.stage == DRAIN_WAITING)
        drain_cut(broker);
    else
        drain_note_end(broker);
}

/* While we hold a socket, its clients wait in the kernel's queue rather than being refused. */
static void close_listeners(struct broker *broker)
{
    struct table_cursor cursor = {0};
    for (struct session *session; (session = table_next(&broker->sessions.by_id, &cursor));) {
        file_close(&session->directory.socket);
        file_close(&session->port.fd);
    }
    file_close(&broker->shared_port.fd);
}

static void announce(size_t open, int64_t timeout)
{
    AUTO_BUF struct buf time = {0};
    quantity_format_duration(&time, timeout);
    log_line("stopping: open requests (%zu) have %s to finish; a second signal cuts them", open,
             buf_text(&time));
}

static void turn_away_work(struct broker *broker)
{
    struct drain *drain = &broker->drain;
    if (drain->stage != DRAIN_NONE)
        return;
    drain->stage = broker->proxy.is_ready ? DRAIN_WAITING : DRAIN_OVER;
    drain->timer = mem_check(evtimer_new(broker->loop, on_late, broker));
    close_listeners(broker);
    health_publish(broker);
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_DRAIN});
}

void drain_begin(struct broker *broker)
{
    int64_t timeout = (int64_t)broker->policy->limits.items[LIMIT_DRAIN_TIMEOUT];
    if (broker->drain.stage != DRAIN_NONE)
        return;
    turn_away_work(broker);
    timer_set(broker->drain.timer, timeout);
    if (broker->ledger.by_id.count)
        announce(broker->ledger.by_id.count, timeout);
}

void drain_cut(struct broker *broker)
{
    struct table_cursor cursor = {0};
    turn_away_work(broker);
    if (broker->drain.stage != DRAIN_WAITING)
        return;
    broker->drain.stage = DRAIN_CUTTING;
    timer_set(broker->drain.timer, CUT_TIMEOUT);

    broker_settle(broker);
    if (broker->ledger.by_id.count)
        log_line("stopping: cutting the requests that are still open (%zu)",
                 broker->ledger.by_id.count);
    for (struct session *session; (session = table_next(&broker->sessions.by_id, &cursor));)
        lease_abort_all(broker, session, REFUSAL_UNAVAILABLE, DRAIN_NOTICE);
}

/* A cut waits for the proxy's reports, and not for clients to take their leave. */
bool drain_is_over(const struct broker *broker)
{
    return broker->drain.stage == DRAIN_OVER ||
           (broker->drain.stage == DRAIN_CUTTING && !broker->ledger.by_id.count);
}

void drain_note_end(struct broker *broker)
{
    if (broker->drain.stage != DRAIN_NONE)
        broker->drain.stage = DRAIN_OVER;
}
