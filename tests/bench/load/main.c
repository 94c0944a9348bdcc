/*
 * The benchmark's client. It opens the plan's connections to a port on loopback. Then each line on
 * standard input is a number of requests to make, and it answers with a line about their delays.
 * Between runs its connections stay open and idle.
 *
 * It fails unless every response has the right status and every byte of the right body, so a
 * refusal never counts as a fast request.
 */
#include <nghttp2/nghttp2.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "tests/bench/load/load.h"

static struct plan plan;
static struct connection *connections;
static size_t dialled;

/* Connections wait here for their turn, once for each stream that they have free. */
static struct {
    struct connection **ring;
    size_t size, taken, put;
} turns;

static void queue(struct connection *connection)
{
    turns.ring[turns.put++ % turns.size] = connection;
}

static void dial(struct connection *connection)
{
    connection->route = &plan.routes[dialled++ % plan.route_count];
    link_open(connection);
}

static void open_all(void)
{
    size_t count = (size_t)plan.connections;
    connections = mem_array(count, sizeof *connections);
    size_t busy = count - (size_t)plan.idle;
    turns.size = busy * (size_t)plan.streams;
    turns.ring = mem_array(turns.size, sizeof(struct connection *));
    for (size_t i = 0; i < count; i++) {
        connections[i].plan = &plan;
        if (!plan.reconnects)
            dial(&connections[i]);
    }
    for (size_t i = 0; i < turns.size; i++)
        queue(&connections[i % busy]);
}

static void close_all(void)
{
    for (int i = 0; i < plan.connections; i++) {
        nghttp2_session_del(connections[i].http2);
        link_close(&connections[i].link);
        link_close(&connections[i].mint_link);
        buf_free(&connections[i].text);
    }
}

static void ask_next(void)
{
    struct connection *connection = turns.ring[turns.taken++ % turns.size];
    if (plan.reconnects)
        dial(connection);
    plan.protocol->ask(connection);
}

static size_t take_answers(void)
{
    struct epoll_event events[64];
    size_t total = 0;
    int ready = epoll_wait(plan.poller, events, COUNT_OF(events), TIMEOUT_SECONDS * 1000);
    require(ready > 0, "wait any longer for a response");
    for (int i = 0; i < ready; i++) {
        struct connection *connection = events[i].data.ptr;
        size_t answers = plan.protocol->receive(connection);
        if (answers && plan.reconnects)
            link_close(&connection->link);
        for (total += answers; answers; answers--)
            queue(connection);
    }
    return total;
}

static void run(uint64_t count)
{
    size_t in_flight = MIN((size_t)plan.in_flight, turns.size);
    for (uint64_t asked = 0, answered = 0; answered < count; answered += take_answers()) {
        for (; asked < count && asked - answered < in_flight; asked++)
            ask_next();
        for (int i = 0; plan.protocol->flush && i < plan.connections; i++)
            plan.protocol->flush(&connections[i]);
    }
}

int main(int argc, char **argv)
{
    fatal_init("load", 1);
    if (argc != 2)
        log_fatal("usage: load PLAN_FILE");
    require(signal(SIGPIPE, SIG_IGN) != SIG_ERR, "ignore SIGPIPE");
    plan_read(&plan, argv[1]);
    open_all();

    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        struct span text = span_of(line);
        uint64_t count;
        require(span_to_number(span_take_until(&text, '\n'), UINT32_MAX, &count), "read a count");
        run(count);
        delays_report();
    }
    close_all();
    return 0;
}
