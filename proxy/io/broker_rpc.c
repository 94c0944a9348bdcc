#include "proxy/io/broker_rpc.h"

#include "common/log.h"
#include "common/table.h"
#include "proxy/io/task.h"

/* Waking the broker for reports alone would double its turns under load. */
#define BATCH_MS 1

static struct channel *channel;
static rpc_command_fn *command_handler;
static struct table pending; /* of struct pending_rpc, by id */
static uint64_t last_id;
static bool is_connected, has_batched, has_urgent;
static struct task batch_timer;

static uint64_t answered_id(const struct message *message)
{
    switch (message->type) {
    case MESSAGE_OPENED:
        return message->opened.id;
    case MESSAGE_PEEK:
        return message->preview.id;
    case MESSAGE_LEASE:
        return message->lease.id;
    case MESSAGE_INSPECTED:
        return message->inspected.id;
    case MESSAGE_RECORDED:
        return message->resend.id;
    case MESSAGE_REFUSE:
    case MESSAGE_ABORT:
        return message->refuse.id;
    case MESSAGE_REPLY:
        return message->reply.id;
    default:
        return 0;
    }
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    uint64_t id = answered_id(message);
    if (!id)
        return command_handler(context, message, err);

    struct pending_rpc *rpc = table_get(&pending, TABLE_KEY(id));
    if (rpc)
        rpc->on_answer(rpc, message);
    return true;
}

static void on_close(void *context, const char *why)
{
    (void)context;
    if (why)
        log_fatal("the channel to the broker failed: %s", why);
    is_connected = false;
}

/* Running at all ends the loop's turn, after which rpc_flush is called. */
static void on_batch_timer(struct task *task)
{
    (void)task;
}

void rpc_start(int fd, rpc_command_fn *on_command, void *context)
{
    struct channel_owner owner = {PROCESS_PROXY, PROCESS_BROKER, on_message, on_close, context};
    command_handler = on_command;
    channel = channel_new(task_loop(), fd, &owner);
    task_init(&batch_timer, on_batch_timer);
    is_connected = true;
}

bool rpc_is_connected(void)
{
    return is_connected;
}

bool rpc_has_room(void)
{
    return !channel_is_congested(channel);
}

uint64_t rpc_unused_id(void)
{
    return ++last_id;
}

uint64_t rpc_begin(struct pending_rpc *rpc)
{
    rpc->id = rpc_unused_id();
    table_put(&pending, TABLE_KEY(rpc->id), rpc);
    return rpc->id;
}

void rpc_end(struct pending_rpc *rpc)
{
    if (rpc->id)
        table_remove(&pending, TABLE_KEY(rpc->id));
    rpc->id = 0;
}

void rpc_send(const struct message *message)
{
    channel_send(channel, message);
    has_urgent = true;
}

void rpc_send_batched(const struct message *message)
{
    channel_send(channel, message);
    has_batched = true;
}

void rpc_flush(void)
{
    if (has_batched && !has_urgent && pending.count && !task_is_late(&batch_timer) &&
        rpc_has_room()) {
        if (!batch_timer.deadline)
            task_set_deadline(&batch_timer, BATCH_MS);
        return;
    }
    has_batched = has_urgent = false;
    task_clear_deadline(&batch_timer);
    channel_flush(channel);
}
