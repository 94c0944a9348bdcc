#include "proxy/io/broker_rpc.h"

#include "common/log.h"
#include "common/table.h"
#include "proxy/io/task.h"

/* Waking the broker for reports alone would double its turns under load. */
#define SOON_MS 1

static struct channel *channel;
static bool (*obey)(const struct message *, struct error *);
static struct table questions;
static uint64_t last_id;
static bool is_open, has_news, is_urgent;
static struct task reminder;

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
    (void)context;
    uint64_t id = answered_id(message);
    if (!id)
        return obey(message, err);

    struct pending_rpc *question = table_get(&questions, TABLE_KEY(id));
    if (question)
        question->on_answer(question, message);
    return true;
}

static void on_close(void *context, const char *why)
{
    (void)context;
    if (why)
        log_fatal("the channel to the broker failed: %s", why);
    is_open = false;
}

/* It only ends a turn of the loop. */
static void remind(struct task *task)
{
    (void)task;
}

void rpc_start(int fd, bool (*on_order)(const struct message *, struct error *))
{
    static const struct channel_owner owner = {PROCESS_PROXY, PROCESS_BROKER, on_message, on_close};
    obey = on_order;
    channel = channel_new(task_loop(), fd, &owner);
    task_init(&reminder, remind);
    is_open = true;
}

bool rpc_is_connected(void)
{
    return is_open;
}

bool rpc_has_room(void)
{
    return !channel_is_congested(channel);
}

uint64_t rpc_unused_id(void)
{
    return ++last_id;
}

uint64_t rpc_begin(struct pending_rpc *question)
{
    question->id = rpc_unused_id();
    table_put(&questions, TABLE_KEY(question->id), question);
    return question->id;
}

void rpc_end(struct pending_rpc *question)
{
    if (question->id)
        table_remove(&questions, TABLE_KEY(question->id));
    question->id = 0;
}

void rpc_send(const struct message *message)
{
    channel_send(channel, message);
    is_urgent = true;
}

void rpc_send_batched(const struct message *message)
{
    channel_send(channel, message);
    has_news = true;
}

void rpc_flush(void)
{
    if (has_news && !is_urgent && questions.count && !task_is_late(&reminder) && rpc_has_room()) {
        if (!reminder.deadline)
            task_set_deadline(&reminder, SOON_MS);
        return;
    }
    has_news = is_urgent = false;
    task_clear_deadline(&reminder);
    channel_flush(channel);
}
